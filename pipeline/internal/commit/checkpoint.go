package commit

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
)

// largeModel is the number of elements from which memory has no room for the state
// of a third round.
const largeModel = 16 << 20

// Rounds may be quicker than saves, and never wait for one. So a snapshot of up to
// smallSnapshot bytes may wait behind others, maxQueued in all.
const (
	smallSnapshot = 1 << 20
	maxQueued     = 32
)

// savesPerRetention keeps checkpoints close together on a topic with a short retention.
const savesPerRetention = 100

// saver saves checkpoints beside the later rounds and their writes.
type saver struct {
	stored *history.Checkpoints
	// ctx outlives the failure of a write, so that a checkpoint can follow one.
	ctx context.Context
	// saving is the newest save, and savingRound the round that it holds.
	saving      write
	savingRound int64

	// queued lists the saves that may not have ended, oldest first.
	queued []queuedSave
	// deferred starts the saves of snapshots that wait for a backlog to be read, oldest first.
	deferred []func()
	// behind is set if the log held another round's records when the newest round closed.
	behind bool
	// lastCall is set when the term ends or falls idle.
	lastCall atomic.Pointer[lastCall]
	// small is set if the newest snapshot was.
	small     bool
	retention retention
	// earliest is the lowest offsets that the rounds since the newest save have counted.
	earliest history.Offsets

	// A save sets these, so they may be read only while none is pending.
	saved int64
	// next is when a save is due by time, and rested when one is allowed.
	next, rested time.Time
}

type queuedSave struct {
	write
	since time.Time
}

// lastCall is the time from which no round before one is saved any more.
type lastCall struct {
	round int64
	at    time.Time
}

// queuePatience leaves most of a stop's grace to the checkpoint that a restart needs.
const queuePatience = 2 * time.Second

// lag is how long the oldest save that has not ended has taken.
func (s *saver) lag(now time.Time) time.Duration {
	for _, queued := range s.queued {
		if queued.pending() {
			return now.Sub(queued.since)
		}
	}
	return 0
}

// noteRound is given the sum of the log's end offsets.
func (s *saver) noteRound(entry *ledger.Entry, end int64) {
	s.behind = end-sumOf(entry.Resume.Cursors) >= int64(entry.Count())
	if s.earliest == nil {
		s.earliest = history.Offsets{}
	}
	for _, admitted := range entry.Admitted {
		if offset, noted := s.earliest[admitted.Partition]; !noted || admitted.Earliest() < offset {
			s.earliest[admitted.Partition] = admitted.Earliest()
		}
	}
}

// checkpointIfDue saves by time, and also after a tenth of the rounds that are retained,
// because a replay can start only at a checkpoint. For that reason, and for a recovery,
// one also follows a round that has an old record.
func (c *Committer) checkpointIfDue() {
	s, now := &c.saver, c.Env.Now()
	manyRounds := c.History.Tip.Round-s.savingRound >= max(1, c.retainedRounds(now)/10)
	switch {
	case c.unsaved():
		allowed := s.small || !now.Before(s.rested)
		if !now.Before(s.next) || (allowed && s.retention.hasOldRecord(s.earliest, c.History.Book.Cursors())) {
			c.startCheckpoint()
		} else if allowed && manyRounds {
			c.takeSnapshot()
		}
	case manyRounds && s.small && s.saving.pending() && s.hasRoom():
		c.takeSnapshot()
	}
	if !s.mayDefer() {
		s.startDeferred()
	}
}

// mayDefer lets a backlog go before saves that only replay needs, unless the log is
// losing records.
func (s *saver) mayDefer() bool {
	return s.behind && s.small && len(s.deferred) < maxQueued && s.retention.estimate.Load() == 0
}

// retainedRounds errs on the low side, since old updates take some rounds away early.
func (c *Committer) retainedRounds(now time.Time) int64 {
	s := &c.saver
	rounds := s.retention.rounds(s.savingRound)
	if period := s.retention.period(); period > 0 {
		return min(rounds, s.savingRound-c.History.Timeline.RoundBefore(now.Add(-period/3*2)))
	}
	return rounds
}

func (s *saver) hasRoom() bool {
	return len(s.queued)+len(s.deferred) < maxQueued || (len(s.queued) > 0 && !s.queued[0].pending())
}

// unsaved reports whether the newest round needs a save and none is pending. A pipeline
// with no model saves nothing, since it may still be given another origin.
func (c *Committer) unsaved() bool {
	return len(c.Env.Checkpoints) > 0 && !c.saver.saving.pending() && c.saver.saved != c.History.Tip.Round && c.History.Server.HasModel()
}

// Checkpoint saves the newest closed round, if it has been released, and waits for that.
func (c *Committer) Checkpoint() {
	c.saver.saving.wait()
	if c.unsaved() {
		c.startCheckpoint()
		c.saver.saving.wait()
	}
}

// StartLastCheckpoint is Checkpoint for a term that is ending. It does not wait, so that
// slow saves hold up nothing else that must be stored.
func (c *Committer) StartLastCheckpoint() { c.saveNewestWithin(queuePatience) }

// saveNewestWithin drops the older saves that have not begun by then.
func (c *Committer) saveNewestWithin(patience time.Duration) {
	s, round := &c.saver, c.History.Tip.Round
	s.lastCall.Store(&lastCall{round, c.Env.Now().Add(patience)})
	if c.unsaved() || (s.saving.pending() && s.savingRound != round) {
		c.takeSnapshot()
	}
	s.startDeferred()
}

func (c *Committer) startCheckpoint() {
	c.takeSnapshot()
	c.saver.startDeferred()
}

func (s *saver) startDeferred() {
	for _, start := range s.deferred {
		start()
	}
	s.deferred = nil
}

// takeSnapshot adds the newest round to the deferred saves.
func (c *Committer) takeSnapshot() {
	s := &c.saver
	if c.intents.open != nil || (len(s.deferred) > 0 && s.savingRound == c.History.Tip.Round) {
		return
	}
	snapshot, proposed, released := c.History.Snapshot(), c.proposed, false
	s.savingRound, s.small = c.History.Tip.Round, c.sizeOf(snapshot) <= smallSnapshot
	clear(s.earliest)
	// Only the writes know the round's place in the ledger, and what the sinks held.
	c.writes.unseen = c.writes.start(c.writes.unseen, func() {
		released = c.appended == proposed && c.outputs.released == snapshot.Tip.Round
		snapshot.Tip, snapshot.Outputs = c.tip, c.outputs.before
	})
	completed := c.writes.unseen
	s.deferred = append(s.deferred, func() {
		c.queueSave(completed, func() {
			last := s.lastCall.Load()
			tooLate := last != nil && snapshot.Tip.Round < last.round && !c.Env.Now().Before(last.at)
			if released && !tooLate {
				c.save(snapshot)
			}
		})
	})
}

// queueSave runs a save after a write and after the earlier saves.
func (c *Committer) queueSave(after write, save func()) {
	s, earlier := &c.saver, c.saver.saving
	s.saving = c.writes.start(after, func() {
		earlier.wait()
		save()
	})
	s.queued = append(slices.DeleteFunc(s.queued, func(q queuedSave) bool { return !q.pending() }), queuedSave{s.saving, c.Env.Now()})
}

// save only warns of a failure, since the ledger already holds the round.
func (c *Committer) save(snapshot history.Snapshot) {
	s, began := &c.saver, c.Env.Now()
	if err := s.stored.Save(s.ctx, snapshot); err == nil {
		s.saved = snapshot.Tip.Round
		s.retention.measure(s.ctx, c.Env.Source, snapshot)
	} else if s.ctx.Err() == nil {
		c.Env.Logger.Warn("cannot save a checkpoint; until one is saved, a restart needs the updates since the last",
			"round", snapshot.Tip.Round, "error", err)
	}
	// A large state must not spend most of the time being saved.
	ended := c.Env.Now()
	rest := 4 * ended.Sub(began)
	every := c.Env.CheckpointEvery
	if period := s.retention.period(); period > 0 {
		every = min(every, period/savesPerRetention)
	}
	s.rested, s.next = ended.Add(rest), ended.Add(max(every, rest))
}

// sizeOf estimates the bytes of a snapshot of the newest round.
func (c *Committer) sizeOf(snapshot history.Snapshot) int {
	return 8*c.History.Server.Elements()*(1+len(c.History.Kept)) + snapshot.Book.Size() + snapshot.Roster.Size()
}

// awaitLargeCheckpoint waits for a save that keeps an old, large state in memory.
func (c *Committer) awaitLargeCheckpoint() {
	if c.saver.saving.pending() && c.saver.savingRound != c.History.Tip.Round && c.History.Server.Elements() >= largeModel {
		c.saver.saving.wait()
	}
}
