// Package term runs a pipeline for as long as a process owns it. Its loop passes
// records from the feed to the cutter and the fold, and closed rounds to the
// committer. The kind of each is chosen when the term begins.
package term

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/internal/format/plan"
	"github.com/fedstreamer/streamer/pipeline/internal/commit"
	"github.com/fedstreamer/streamer/pipeline/internal/cut"
	"github.com/fedstreamer/streamer/pipeline/internal/direct"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/roster"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/schemas"
)

const (
	// stride is how many records are taken between looks at the clock.
	stride = 256
	// maintainEvery is the interval of the work that depends on time alone.
	maintainEvery = time.Second
)

// ErrFinished says that the last round or the end of the input has been reached.
var ErrFinished = direct.ErrFinished

// Term is one term of ownership. One goroutine drives it.
type Term struct {
	process *Process
	// stop asks the term to end cleanly.
	stop      context.Context
	env       *setup.Env
	lease     store.Lease
	clock     clock
	committer *commit.Committer
	selector  *roster.Selector
	director  director
	reading

	// tick holds the last look at the clock.
	tick            cut.Tick
	nextMaintenance time.Time
	// roundBegun is set once an update counts in the open round.
	roundBegun bool
	// closed describes the newest round that has closed, which has that number.
	closed      cut.Status
	closedRound int64
}

// Step does a bounded piece of work, and reports whether more is ready.
func (t *Term) Step() (busy bool, err error) {
	busy, err = t.step()
	// A write that fails ends the context, and then its error is the real cause.
	return busy, cmp.Or(context.Cause(t.ctx), err)
}

func (t *Term) step() (busy bool, err error) {
	if err := t.committer.Poll(); err != nil {
		return false, err
	}
	if t.env.LastRound > 0 && t.committer.History.Tip.Round >= t.env.LastRound {
		t.director.Publish()
		return false, ErrFinished
	}
	if err := t.readClock(); err != nil {
		return false, err
	}
	if err := t.maintain(); err != nil {
		return false, err
	}
	if err := t.feed.Poll(); err != nil {
		return false, err
	}
	directing, err := t.director.Step(t.tick.Now)
	if err != nil || t.director.Halted() {
		t.report()
		return directing, err
	}
	cutting, err := t.cutRounds()
	return directing || cutting, err
}

// cutRounds takes some records, up to the end of a round.
func (t *Term) cutRounds() (busy bool, err error) {
	for range stride {
		t.cutter.Tick(&t.tick)
		ready := t.cutter.Ready()
		switch {
		case ready.Settled:
			return true, t.settleSchema()
		case ready.Closed != "":
			return true, t.commit()
		case ready.Finished:
			return t.director.EndInput()
		case t.feed.Mark(ready.Mark):
			continue
		}
		took, err := t.take(&ready)
		if err != nil {
			return false, err
		}
		if !took {
			t.report()
			t.committer.FlushRejections()
			return t.director.Idle(), t.feed.Err()
		}
	}
	return true, nil
}

// readClock also verifies the source after a pause or an outage, in which a topic may
// have been deleted and filled again with no read to notice.
func (t *Term) readClock() error {
	before := t.tick.Wall
	t.tick.Committing = t.committer.Committing()
	t.tick.Now, t.tick.Wall = t.clock.read()
	if !t.committer.Stalled() && t.tick.Wall.Sub(before) <= commit.StallAfter {
		return nil
	}
	if err := t.env.VerifySource(t.ctx, t.committer.History.Book.Cursors()); err != nil {
		return err
	}
	t.tick.Now, t.tick.Wall = t.clock.read()
	return nil
}

// maintain does what depends on time alone.
func (t *Term) maintain() error {
	if t.tick.Wall.Before(t.nextMaintenance) {
		return nil
	}
	t.nextMaintenance = t.tick.Wall.Add(maintainEvery)
	t.report()
	if err := t.expireChunks(); err != nil {
		return err
	}
	if t.committer.ProgressDue(t.feed.Cursors()) {
		if err := t.recordProgress(); err != nil {
			return err
		}
	}
	t.committer.CopyIfDue()
	t.committer.FlushRejections()
	// Devices wait for a rollback's release, so finding one cannot wait for a commit.
	t.committer.CheckLedger()
	return t.folder.Flush()
}

// recordProgress makes what has been read durable, if that is more than the ledger has.
func (t *Term) recordProgress() error {
	cursors := t.feed.Cursors()
	recorded := slices.Equal(cursors, t.committer.History.Book.Cursors()) && !t.cutter.Status().Unrecorded
	if t.env.KeepsAll() || recorded {
		t.committer.ResetProgress()
		return nil
	}
	return t.writeProgress(cursors)
}

func (t *Term) writeProgress(cursors []ledger.Cursor) error {
	entry := t.cutter.Progress(cursors)
	if entry == nil {
		return nil
	}
	entry.Unfinished = t.chunks.Changes()
	return t.committer.Progress(entry, t.feed)
}

// commit hands the closed round to the committer, and opens the next.
func (t *Term) commit() error {
	if err := t.committer.Await(); err != nil {
		return err
	}
	if t.stop.Err() != nil {
		return ErrFinished
	}
	if err := t.readClock(); err != nil {
		return err
	}
	t.process.Watcher.Report(t, true)
	t.closed, t.closedRound = t.cutter.Status(), t.committer.History.Tip.Round+1
	cursors := t.feed.Cursors()
	round := t.cutter.Close(cursors)
	round.Entry.Round, round.Entry.Unfinished = t.closedRound, t.chunks.Changes()
	t.selector.Close(round.Entry)
	t.director.Nominate(round.Entry)
	if err := t.unmasker.unmask(round.Entry); err != nil {
		return err
	}
	result, err := t.panes.Finish(t.folder, t.committer.Round, t.committer.History.Book, round.Entry)
	if err != nil {
		return fmt.Errorf("round %d: %w", t.closedRound, err)
	}
	offsets := t.offsets(cursors)
	err = t.committer.Commit(round, result, t.feed, func() { t.lease.ShowProgress(offsets) })
	t.openRound()
	return err
}

func (t *Term) openRound() {
	t.roundBegun = false
	t.cutter.Open(append(t.selector.Open(t.committer.History.Tip.Round+1), t.committer.Round.Checks()...))
	t.folder.Open(t.committer.Round, t.cutter, t.observer)
}

// observer is the term as a fold.Observer.
type observer struct{ *Term }

func (o observer) Counted(update *schemas.Update) {
	o.env.NoteIgnored(update.Columns.Ignored)
	if o.roundBegun {
		return
	}
	o.roundBegun = true
	// The deadline counts from now, and an outage may have held up the last reads.
	o.tick.Now, _ = o.clock.read()
}

func (o observer) Rejected(at ledger.Position, client []byte, round int64, why *schemas.Rejection) error {
	o.selector.Rejected(plan.Train, client, round, why)
	return o.committer.Rejected(at, client, round, why)
}

func (t *Term) stepOrWait() error {
	busy, err := t.Step()
	if err != nil || busy {
		return err
	}
	now, wall := t.clock.read()
	pause := t.nextMaintenance.Sub(wall)
	checkIns, reports, due := t.director.Awaits()
	for _, deadline := range []time.Time{t.cutter.Status().Deadline, due} {
		if deadline.After(t.tick.Now) {
			pause = min(pause, deadline.Sub(now))
		}
	}
	timer := time.NewTimer(pause)
	defer timer.Stop()
	select {
	case event := <-t.feed.Events():
		return event()
	case event := <-checkIns:
		return event()
	case event := <-reports:
		return event()
	case <-t.committer.Progressed():
	case <-timer.C:
	case <-t.stop.Done():
	case <-t.ctx.Done():
	}
	return nil
}
