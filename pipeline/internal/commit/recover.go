package commit

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/rounds"
)

// recover brings the history and the sinks up to the ledger's tip, from the newest
// checkpoint that leaves no sink with a gap.
func (c *Committer) recover(ctx context.Context) (err error) {
	if c.saver.stored, err = history.ListCheckpoints(ctx, c.Env); err != nil {
		return err
	}
	if c.outputs, err = OpenOutputs(ctx, c.Env); err != nil {
		return err
	}
	if err := c.channels.open(ctx, c.Env); err != nil {
		return err
	}
	if err := c.plans.open(ctx, c.Env); err != nil {
		return err
	}
	newest, err := c.saver.stored.Newest(ctx, math.MaxInt64, nil)
	if err != nil {
		return err
	}
	if name, highest, found := c.outputs.behind(newest); found {
		c.Env.Logger.Info("a sink lacks earlier rounds; computing them again", "sink", name, "holds", highest)
		err := c.recoverBefore(ctx, newest.History.Tip)
		if !errors.Is(err, rounds.ErrUpdatesGone) && !errors.Is(err, history.ErrInitialModel) {
			return err
		}
		c.Env.Logger.Warn("a sink will have a gap", "sink", name, "holds", highest, "goes_on_at", newest.History.Tip.Round, "cause", err)
		if c.outputs, err = OpenOutputs(ctx, c.Env); err != nil {
			return err
		}
		c.outputs.afterGap = true
	}
	return c.crossGaps(ctx, c.recoverFrom(ctx, newest))
}

// recoverBefore starts from an older checkpoint, which no sink is behind.
func (c *Committer) recoverBefore(ctx context.Context, newest ledger.Tip) error {
	older, err := c.saver.stored.Newest(ctx, newest.Round-1, func(older history.Checkpoint) bool {
		_, _, behind := c.outputs.behind(older)
		return !behind && older.History.Tip.Pipeline == newest.Pipeline
	})
	if err != nil {
		return err
	}
	return c.recoverFrom(ctx, older)
}

func explainMismatch(err error) error {
	if _, mismatch := errors.AsType[*rounds.MismatchError](err); mismatch {
		return fmt.Errorf("%w. The updates topic was probably re-created or changed. Restore it, "+
			"or start afresh under another name with the newest released model as model.init", err)
	}
	return err
}

func (c *Committer) recoverFrom(ctx context.Context, from history.Checkpoint) error {
	c.outputs.assumeHeld(c.releasedBefore)
	c.History, c.tip, c.intents.open = from.History, from.History.Tip, nil
	if c.tip.Empty() {
		return c.catchUp(ctx)
	}
	// Nothing is released from a checkpoint whose entry the ledger lacks.
	if err := c.chain.Follow(ctx, c.tip, func(*ledger.Entry, ledger.Tip) error { return ledger.ErrStop }); err != nil {
		return err
	}
	if err := c.saver.stored.CheckOwn(ctx, c.tip); err != nil {
		return err
	}
	c.outputs.restore(from)
	if err := c.release(ctx, c.History.Facts, c.History.Server); err != nil {
		return err
	}
	return c.catchUp(ctx)
}

// catchUp adopts and releases the rounds that other terms committed.
func (c *Committer) catchUp(ctx context.Context) error {
	refolder := history.Refolder{Env: c.Env, OnLoad: c.outputs.restoreOperators}
	defer refolder.Close()
	return c.chain.Follow(ctx, c.tip, func(entry *ledger.Entry, tip ledger.Tip) error {
		if err := refolder.ApplyOrLoad(ctx, c.History, entry, tip); err != nil {
			return err
		}
		c.tip = tip
		c.noteReading(entry, entry.Time, nil)
		c.noticed, c.intents.open = entry.Kind == ledger.Notice, entry.Intended
		if entry.Kind.Directs() {
			return c.channels.releaseStable(ctx, c.History)
		}
		// A claim that ends a gap has put the operators back to before its round.
		if (entry.Kind == ledger.Claim && entry.LostFrom == 0) || entry.Kind == ledger.Progress || entry.Kind == ledger.Intent {
			return nil
		}
		if err := c.release(ctx, c.History.Facts, c.History.Server); err != nil {
			return err
		}
		c.checkpointIfDue()
		c.saver.saving.wait()
		return nil
	})
}
