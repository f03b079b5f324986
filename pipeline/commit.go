package pipeline

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/sources"
)

// commit closes the open round. The order is the guarantee: nothing is released
// before the ledger holds it, and nothing is checkpointed before it is released.
func (o *owner) commit(ctx context.Context) error {
	o.report()
	o.env.Monitor.setPhase(Committing)
	result, err := o.bench.fold.Finish()
	if err != nil {
		return fmt.Errorf("round %d: %w", o.history.Tip.Round+1, err)
	}
	o.bench.clear()
	entry := o.closeRound()
	next, err := o.charge(ctx, conclude(o.env.Rule, o.start, result, entry), entry)
	if err != nil {
		return err
	}
	next.describe(entry)
	if err := o.rejects.flush(ctx); err != nil {
		return err
	}
	tip, err := o.propose(ctx, entry)
	if err != nil {
		return err
	}
	if err := o.history.advance(entry, tip, o.rules, next, o.policy.Close()); err != nil {
		return err
	}
	o.summary.Committed++
	o.summary.Admitted += int64(o.open)
	o.start, o.open, o.closing, o.schemaFrom = next.state, 0, "", ""
	if err := o.release(ctx); err != nil {
		return err
	}
	o.logRound(entry)
	o.checkpointIfDue(ctx)
	o.showProgress()
	o.report()
	return nil
}

// closeRound gathers what only this process knows about the round.
func (o *owner) closeRound() *ledger.Entry {
	resume := ledger.Resume{Cursors: o.feed.Cursors()}
	admitted := slices.SortedFunc(maps.Values(o.admitted), func(a, b *ledger.Admitted) int { return a.Compare(b.Partition) })
	for _, partition := range admitted {
		partition.Pack()
	}
	clear(o.admitted)
	var windows *ledger.Windows
	if o.windows != nil {
		windows = o.windows.Changes()
	} else {
		o.feed.Unmark()
	}
	return &ledger.Entry{
		Kind: ledger.Round, Cause: o.closing, Admitted: admitted, Resume: resume, Waiting: o.queue.Close(resume.Cursors),
		Rejected: o.rejects.closeRound(), Rounds: o.recordedRules, SchemaFrom: o.schemaFrom, Windows: windows, Unfinished: o.chunkSets.Changes(),
	}
}

func (o *owner) propose(ctx context.Context, entry *ledger.Entry) (ledger.Tip, error) {
	if o.lease != nil {
		if err := o.lease.Confirm(ctx); err != nil {
			return ledger.Tip{}, fmt.Errorf("%w: %w", errLeaseLost, err)
		}
	}
	return o.env.propose(ctx, o.history.Tip, entry, o.writer)
}

func (o *owner) release(ctx context.Context) error {
	o.unsaved = false
	o.summary.Round = o.history.Tip.Round
	if err := o.outputs.release(ctx, o.history); err != nil {
		return err
	}
	// With no model there is nothing to save yet, and the origin may be replaced.
	o.unsaved = o.history.server.value() != nil
	return nil
}

func (o *owner) checkpointIfDue(ctx context.Context) {
	if o.unsaved && !o.env.now().Before(o.nextCheckpoint) {
		o.checkpoint(ctx)
	}
}

// checkpoint only warns of a failure, since the ledger already holds the round.
func (o *owner) checkpoint(ctx context.Context) {
	if !o.unsaved || len(o.env.Checkpoints) == 0 {
		return
	}
	began := o.env.now()
	if err := o.checkpoints.save(ctx, checkpoint{o.history, o.outputs.before}); err == nil {
		o.unsaved = false
	} else if ctx.Err() == nil {
		o.env.Logger.Warn("cannot save a checkpoint; until one is saved, a restart needs the updates since the last",
			"round", o.history.Tip.Round, "error", err)
	}
	// A large state must not spend most of the time being saved.
	ended := o.env.now()
	o.nextCheckpoint = ended.Add(max(o.env.CheckpointEvery, 4*ended.Sub(began)))
}

func (o *owner) showProgress() {
	if o.lease == nil {
		return
	}
	offsets := map[sources.Partition]int64{}
	for _, cursor := range o.history.book.Resume().Cursors {
		if _, read := o.feed.Lane(cursor.Partition); read {
			offsets[cursor.Partition] = cursor.Offset
		}
	}
	o.lease.ShowProgress(offsets)
}

// logRound tells of every skipped round, and of others once a second at most.
func (o *owner) logRound(entry *ledger.Entry) {
	skipped, _ := entry.Stats["skipped"].(string)
	if skipped != "" {
		o.env.Logger.Warn("skipped a round", "round", entry.Round, "clients", entry.Count(), "why", skipped)
	} else if entry.Time.Sub(o.logged) >= tickEvery {
		o.logged = entry.Time
		if o.windows != nil {
			o.env.Logger.Info("released a window", "round", entry.Round, "start", entry.Stats["window_start"], "closed_by", string(entry.Cause))
			return
		}
		o.env.Logger.Info("released a round", "round", entry.Round, "clients", entry.Count(), "closed_by", string(entry.Cause))
	}
}
