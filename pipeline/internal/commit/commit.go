// Package commit takes closed rounds to the ledger, the sinks and the checkpoints.
//
// A round's writes run beside the reading and folding of the next round, which
// starts from a state that the ledger does not hold yet. That is safe because every
// write waits for those before it, and none follows a failure.
package commit

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/pipeline/internal/copies"
	"github.com/fedstreamer/streamer/pipeline/internal/cut"
	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/schemas"
)

// ErrLeaseLost ends the term of a process that another has replaced.
var ErrLeaseLost = errors.New("this process is no longer the owner")

// Totals counts what a process has done, over all its terms. It has the fields of
// pipeline.Summary. Writes set Round, Committed and Admitted, so those may be read only
// while nothing is Committing.
type Totals struct {
	Round, Committed, Admitted int64
	Rejected                   map[schemas.Reason]int64
	Open, Waiting, Unfinished  int
}

// chain is a ledger.Log, or nothing in a rehearsal.
type chain interface {
	Follow(ctx context.Context, tip ledger.Tip, visit func(*ledger.Entry, ledger.Tip) error) error
	Propose(ctx context.Context, tip ledger.Tip, entry *ledger.Entry, writer string, now time.Time) (ledger.Tip, error)
}

// Committer commits the rounds of one term. One goroutine drives it, and it must be closed.
type Committer struct {
	// Env has the ledger's mapping of columns.
	Env *setup.Env
	// History is as of the newest round that has closed, and Round plans the next.
	History *history.History
	Round   *history.Round

	totals  *Totals
	writes  *writes
	rejects rejects
	saver   saver
	aging   aging
	copier  copier
	intents intents
	// directing is the newest write that directs devices.
	directing write
	// These are the newest round's entry and its release, and the newest look at the ledger.
	appending, committing, checking write
	// releasedBefore is the newest round that an earlier term of this process released.
	releasedBefore int64
	progress       progress
	activity       activity
	absences       history.Absences
	// noticed is set while the newest entry that recovery has read is a notice.
	noticed bool
	// proposed counts the entries that History has been moved on by.
	proposed int

	// Once rounds have begun, only writes use these.
	chain    chain
	lease    store.Lease
	writer   string
	tip      ledger.Tip
	outputs  *Outputs
	channels channels
	plans    plans
	logged   time.Time
	// appended counts the proposed entries that the ledger holds.
	appended int
}

func newCommitter(ctx context.Context, env *setup.Env, lease store.Lease, totals *Totals) *Committer {
	return &Committer{
		Env: env, totals: totals, writes: newWrites(ctx, env), chain: env.Chain(), lease: lease, writer: rand.Text(),
		rejects: rejects{counts: map[schemas.Reason]int64{}, warned: map[schemas.Reason]time.Time{}},
		saver:   saver{ctx: ctx, saved: -1, next: env.Now().Add(env.CheckpointEvery)},
	}
}

// Context ends with the failure of any write, which is its cause.
func (c *Committer) Context() context.Context { return c.writes.ctx }

// Await waits for the writes so far. It must come before a round's fold is finished,
// so that at most one round is in flight and memory follows one model.
func (c *Committer) Await() error {
	c.awaitLargeCheckpoint()
	return c.writes.await()
}

// AwaitEntry waits until the ledger holds the newest round that has closed.
func (c *Committer) AwaitEntry() error {
	c.appending.wait()
	return c.writes.err()
}

// Commit charges a closed round to the budget, plans the next, and starts the
// round's writes. They end by calling released.
func (c *Committer) Commit(round cut.Round, result executor.Result, reading Reading, released func()) error {
	entry := round.Entry
	c.describe(entry, c.rejects.takeCounts())
	next, err := c.Round.Conclude(result, entry)
	if err != nil {
		// The next start may have other settings, so spare it the old rounds.
		c.Checkpoint()
		return fmt.Errorf("round %d was not released: %w", entry.Round, err)
	}
	if err := c.History.Advance(round, c.Env.Rounds, next); err != nil {
		return err
	}
	c.intents.open = nil
	c.Round = c.History.NewRound(c.Env.Rule, next.State, c.Env.Secret, c.Env.ArithmeticVersion, c.Env.Rounds)
	c.warnIfSpent(next)
	c.absences.Note(c.Env.Logger, result)

	// The order is the guarantee: the rejections are stored before the entry that moves
	// past them, and nothing is released before the ledger holds it.
	c.storeRejections()
	c.proposed++
	c.embedIfNeeded(entry, reading)
	c.noteReading(entry, entry.Time, reading)
	c.findOvertaken()
	c.saver.noteRound(entry, reading.End())
	c.ResetProgress()
	facts := c.History.Facts
	c.appending = c.writes.add(func(ctx context.Context) error {
		next.Describe(entry)
		if err := c.appendProposed(ctx, entry, entry.Time); err != nil {
			return err
		}
		c.totals.Round = entry.Round
		c.totals.Committed++
		c.totals.Admitted += int64(max(entry.Count()-round.Recounted, 0))
		return nil
	})
	c.committing = c.writes.add(func(ctx context.Context) error {
		if err := c.release(ctx, facts, next); err != nil {
			c.Env.Logger.Warn("a committed round has not reached every sink; the next owner completes it", "round", entry.Round)
			return err
		}
		c.logRound(entry)
		released()
		return nil
	})
	return c.Poll()
}

// describe fills in the parts of a round's entry that the term knows.
func (c *Committer) describe(entry *ledger.Entry, rejected map[schemas.Reason]int64) {
	entry.Kind, entry.Round, entry.Time = ledger.Round, c.History.Tip.Round+1, ledger.Stamp(c.Env.Now())
	entry.Rounds, entry.Columns = setup.JSON(c.Env.Rounds), setup.JSON(c.Env.Columns)
	entry.Rejected, entry.SchemaFrom = rejected, c.Round.SchemaFrom()
	entry.RecordSchemas = c.unrecordedSchemas()
}

// append fails with a *ledger.SupersededError if another writer's entry came first.
func (c *Committer) append(ctx context.Context, entry *ledger.Entry, now time.Time) (err error) {
	if err := c.lease.Confirm(ctx); err != nil {
		return fmt.Errorf("%w: %w", ErrLeaseLost, err)
	}
	c.tip, err = c.chain.Propose(ctx, c.tip, entry, c.writer, now)
	return err
}

func (c *Committer) appendProposed(ctx context.Context, entry *ledger.Entry, now time.Time) error {
	if err := c.append(ctx, entry, now); err != nil {
		return err
	}
	c.appended++
	return nil
}

func (c *Committer) release(ctx context.Context, facts history.Facts, server history.Server) error {
	c.totals.Round = facts.Tip.Round
	return c.outputs.Release(ctx, facts, server)
}

// logRound tells of every skipped round, and of others once a second at most.
func (c *Committer) logRound(entry *ledger.Entry) {
	if skipped, _ := entry.Stats["skipped"].(string); skipped != "" {
		c.Env.Logger.Warn("skipped a round", "round", entry.Round, "clients", entry.Count(), "why", skipped)
		return
	}
	if entry.Time.Sub(c.logged) < time.Second {
		return
	}
	c.logged = entry.Time
	if start, isWindow := entry.Stats["window_start"]; isWindow {
		c.Env.Logger.Info("released a window", "round", entry.Round, "start", start, "closed_by", string(entry.Cause))
	} else {
		c.Env.Logger.Info("released a round", "round", entry.Round, "clients", entry.Count(), "closed_by", string(entry.Cause))
	}
}

// Committing reports whether a closed round has yet to reach every sink.
func (c *Committer) Committing() bool { return c.committing.pending() || c.writes.err() != nil }

// Poll starts a checkpoint if one is due, and gives the failure of any write.
func (c *Committer) Poll() error {
	c.writes.poll()
	c.askRetentionIfDue()
	c.checkpointIfDue()
	return c.writes.err()
}

// Progressed is closed when the writes that Poll has not seen the end of are done.
func (c *Committer) Progressed() <-chan struct{} { return c.writes.unseen }

// Stalled reports whether a write has been slow since the last call, as in an outage.
func (c *Committer) Stalled() bool { return c.writes.stalled.Swap(false) }

// CheckLedger starts a look at the ledger, which fails if another writer has moved it on,
// and then at the sinks.
func (c *Committer) CheckLedger() {
	if c.checking.pending() {
		return
	}
	c.checking = c.writes.add(func(ctx context.Context) error {
		if err := c.checkTip(ctx); err != nil {
			return err
		}
		return cmp.Or(c.outputs.renew(ctx), c.channels.renew(ctx), c.plans.renew(ctx))
	})
}

// checkTip fails if another writer has moved the ledger on.
func (c *Committer) checkTip(ctx context.Context) error {
	return c.chain.Follow(ctx, c.tip, func(entry *ledger.Entry, _ ledger.Tip) error { return &ledger.SupersededError{By: entry} })
}

// Finish stores the last rejections and copies, and waits for every write and checkpoint.
func (c *Committer) Finish() error {
	c.storeRejections()
	c.copyAll(copies.Budget)
	defer c.copier.pass.wait()
	defer c.saver.saving.wait()
	return c.writes.await()
}

// Close lets the writes and the checkpoint that have been started end.
func (c *Committer) Close() {
	c.writes.unseen.wait()
	c.saver.saving.wait()
	c.writes.fail(nil)
	c.saver.retention.asking.wait()
	c.copier.pass.wait()
}
