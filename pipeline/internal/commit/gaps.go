package commit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/rounds"
)

// crossGaps goes on from a later entry that holds the state, if catching up stopped for lack
// of updates. With SkipDeleted it writes such an entry if there is none.
func (c *Committer) crossGaps(ctx context.Context, stopped error) error {
	refolder := history.Refolder{Env: c.Env, OnLoad: c.outputs.restoreOperators}
	defer refolder.Close()
	for errors.Is(stopped, rounds.ErrUpdatesGone) {
		first := c.History.Tip.Round + 1
		crossed, err := refolder.CrossGap(ctx, c.History, math.MaxInt64)
		switch {
		case crossed:
			stopped = c.goOnAfterGap(ctx, first, stopped)
		case c.Env.SkipDeleted && (err == nil || errors.Is(err, history.ErrParticipantsUnknown)):
			err := c.giveUpRounds(ctx, &refolder, stopped)
			if _, lost := errors.AsType[*ledger.SupersededError](err); err != nil && !lost {
				return err
			}
		default:
			return c.explainRecovery(cmp.Or(err, stopped))
		}
	}
	return c.explainRecovery(stopped)
}

func (c *Committer) goOnAfterGap(ctx context.Context, first int64, cause error) error {
	c.tip = c.History.Tip
	next := c.tip.Round
	if !c.History.Server.HasModel() {
		next++
	}
	c.Env.Logger.Warn("going on from a state in the ledger; a sink that lacks the rounds before it will have a gap",
		"from", first, "goes_on_at", next, "cause", cause)
	c.outputs.afterGap = true
	if err := c.release(ctx, c.History.Facts, c.History.Server); err != nil {
		return err
	}
	return c.catchUp(ctx)
}

// giveUpRounds appends the entry that ends a gap. It first makes a claim's checks, since
// updates also seem gone on a topic that was re-created.
func (c *Committer) giveUpRounds(ctx context.Context, refolder *history.Refolder, cause error) error {
	loss, err := refolder.FindLoss(ctx, c.History)
	if err != nil {
		return err
	}
	tip := loss.History.Tip
	if _, _, err := c.prepareClaim(ctx, loss.History); err != nil {
		return err
	}
	now := c.Env.Now()
	entry, err := refolder.GiveUp(loss, c.outputs.state(), now)
	if err != nil {
		return err
	}
	if err := c.lease.Confirm(ctx); err != nil {
		return fmt.Errorf("%w: %w", ErrLeaseLost, err)
	}
	if _, err := c.chain.Propose(ctx, tip, entry, c.writer, now); err != nil {
		return err
	}
	c.Env.Logger.Warn("giving up rounds that cannot be computed again, since source.skip_deleted is set",
		"from", loss.First, "to", tip.Round, "cause", cause)
	return nil
}
