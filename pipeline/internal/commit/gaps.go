package commit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
)

// crossGaps goes on from a later entry that holds the state, if catching up stopped for lack
// of updates. It writes such an entry if there is none.
func (c *Committer) crossGaps(ctx context.Context, stopped error) error {
	refolder := history.Refolder{Env: c.Env, OnLoad: c.outputs.restoreOperators, OnDirection: c.channels.releaseStable}
	defer refolder.Close()
	for errors.Is(stopped, rounds.ErrUpdatesGone) {
		first := c.History.Tip.Round + 1
		crossed, err := refolder.CrossGap(ctx, c.History, math.MaxInt64)
		switch {
		case crossed:
			stopped = c.goOnAfterGap(ctx, first, stopped)
		case err == nil, c.Env.SkipDeleted && errors.Is(err, history.ErrParticipantsUnknown):
			err := c.endGap(ctx, &refolder, stopped)
			if _, lost := errors.AsType[*ledger.SupersededError](err); err != nil && !lost {
				return err
			}
		default:
			return err
		}
	}
	return explainMismatch(stopped)
}

func (c *Committer) goOnAfterGap(ctx context.Context, first int64, cause error) error {
	c.tip, c.intents.open = c.History.Tip, nil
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

// endGap appends the entry that ends a gap. It first makes a claim's checks, since
// updates also seem gone on a topic that was re-created.
func (c *Committer) endGap(ctx context.Context, refolder *history.Refolder, cause error) error {
	// The sinks are read before the ledger, which then has all of their rounds.
	released, err := c.newestModels(ctx)
	if err != nil {
		return err
	}
	loss, err := refolder.FindLoss(ctx, c.History)
	if err != nil {
		return err
	}
	tip := loss.History.Tip
	if _, _, err := c.prepareClaim(ctx, loss.History); err != nil {
		return err
	}
	if c.Env.Rounds.Mode != rounds.Window && !c.adoptNewest(loss, released) && !c.Env.SkipDeleted {
		return fmt.Errorf("%w. No checkpoint is as new, and no sink gives the model back. Restore the state folder or the updates topic, "+
			"or go on from the newest released model with `streamer rollback CONFIG --model FILE`, "+
			"or set source.skip_deleted to go on from round %d's", cause, loss.StateOf)
	}
	now := c.Env.Now()
	entry, err := refolder.GoOn(loss, c.outputs.state(), now)
	if err != nil {
		return err
	}
	if err := c.lease.Confirm(ctx); err != nil {
		return fmt.Errorf("%w: %w", ErrLeaseLost, err)
	}
	if _, err := c.chain.Propose(ctx, tip, entry, c.writer, now); err != nil {
		return err
	}
	if c.Env.Rounds.Mode != rounds.Window {
		c.Env.Logger.Warn("some rounds cannot be computed again; the optimizer goes on as it was before them",
			"from", loss.First, "to", tip.Round, "model_of", loss.StateOf, "cause", cause)
	}
	return nil
}

// heldRelease is a sink's newest.
type heldRelease struct {
	schemas.Release
	// thinned says that the sink gets only some rounds.
	thinned bool
}

// newestModels reads the newest release of each sink that can give it back, the highest round first.
func (c *Committer) newestModels(ctx context.Context) (released []heldRelease, err error) {
	if c.Env.Rounds.Mode == rounds.Window {
		return nil, nil
	}
	for _, out := range c.outputs.all {
		for _, g := range out.gates {
			sink, readable := g.sink.(sinks.Readable)
			if !readable {
				continue
			}
			var release schemas.Release
			err := c.Env.Retry(ctx, "read "+g.name, func() (err error) {
				release, err = sink.Newest(ctx)
				return err
			})
			switch {
			case err == nil:
				released = append(released, heldRelease{release, len(out.operators) > 0})
			case ctx.Err() != nil:
				return nil, err
			case !errors.Is(err, sinks.ErrReleasedValueNotFound):
				c.Env.Logger.Warn("a sink cannot give its newest model back", "sink", g.name, "error", err)
			}
		}
	}
	slices.SortStableFunc(released, func(a, b heldRelease) int { return cmp.Compare(b.Round, a.Round) })
	return released, nil
}

// adoptNewest reports whether the loss now has a model as new as one that was released.
// If it has not, going on would undo what devices have been given.
func (c *Committer) adoptNewest(loss *history.Loss, released []heldRelease) bool {
	for _, release := range released {
		if release.Round <= loss.StateOf {
			// A sink that lacks more than the round in flight may simply be new.
			if release.thinned || loss.StateOf+1 >= loss.History.Tip.Round {
				return true
			}
			continue
		}
		err := loss.Adopt(c.Env.Rule, release.Release)
		if err == nil {
			return true
		}
		c.Env.Logger.Warn("cannot go on from a released model", "round", release.Round, "error", err)
	}
	return false
}
