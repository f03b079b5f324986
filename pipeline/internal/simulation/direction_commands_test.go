package simulation

import (
	"context"
	"strings"

	"github.com/fedstreamer/streamer/pipeline/replay"
)

// commands is the operator who blocks, unblocks and promotes, beside the owner or with none.
type commands struct{ *world }

func (c commands) moves() []move {
	if c.calm || c.ledger.round() < 0 {
		return nil
	}
	moves := []move{
		{0.03, func() { c.setBlocked("block command", replay.Block, c.suspect()) }},
		{0.03, func() { c.setBlocked("unblock command", replay.Unblock, c.suspect()) }},
		{0.015, c.promote},
	}
	for _, m := range c.machines {
		// The most follows from a verdict, and a kill at a random time would seldom come before that.
		if !m.idle() && m.user.proposal != nil && m.user.proposal.Evaluated != nil && m.user.proposal.won && m.user.proposal.plans == nil {
			moves = append(moves, move{0.5, func() { c.note("%s is killed after a verdict", m.user.name); m.user.crash() }})
		}
	}
	return moves
}

func (c commands) suspect() string { return pick(c.world, abuser, abuser, "c0", "c3") }

func (c commands) setBlocked(kind string, act func(context.Context, replay.Config, string) (bool, error), client string) {
	c.launch(kind, c.operator.settings, interrupted, func(p *process) func(context.Context) error {
		config := p.config().ForReplay()
		return func(ctx context.Context) error {
			_, err := act(ctx, config, client)
			return err
		}
	})
}

func (c commands) promote() {
	release := max(0, c.ledger.round()-pick[int64](c.world, 0, 0, 1, 3))
	overtaken := func(err error) bool {
		return strings.Contains(err.Error(), "only moves forward") && c.ledger.hasPromotedAfter(release)
	}
	c.launch("promote command", c.operator.settings, overtaken, func(p *process) func(context.Context) error {
		config := p.config(c.stateTopic).ForReplay()
		p.target = &release
		return func(ctx context.Context) error {
			_, err := replay.Promote(ctx, config, release)
			return err
		}
	})
}
