package commit

import (
	"context"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/schemas"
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

// saver saves checkpoints beside the later rounds and their writes.
type saver struct {
	stored *history.Checkpoints
	// ctx outlives the failure of a write, so that a checkpoint can follow one.
	ctx context.Context
	// saving is the newest save, and savingRound the round that it holds.
	saving      write
	savingRound int64

	// queued lists the saves that may not have ended, oldest first.
	queued []write
	// small is set if the newest snapshot was.
	small     bool
	retention retention

	// A save sets these, so they may be read only while none is pending.
	saved int64
	// next is when a save is due by time, and rested when one is allowed.
	next, rested time.Time
}

// checkpointIfDue saves by time, and also after a tenth of the rounds that are retained,
// because a replay can start only at a checkpoint.
func (c *Committer) checkpointIfDue() {
	s, now := &c.saver, c.Env.Now()
	manyRounds := c.History.Tip.Round-s.savingRound >= max(1, s.retention.rounds(s.savingRound)/10)
	switch {
	case c.unsaved():
		if !now.Before(s.next) || (manyRounds && (s.small || !now.Before(s.rested))) {
			c.startCheckpoint()
		}
	case manyRounds && s.small && s.saving.pending() && s.hasRoom():
		c.startCheckpoint()
	}
}

func (s *saver) hasRoom() bool { return len(s.queued) < maxQueued || !s.queued[0].pending() }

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

func (c *Committer) startCheckpoint() {
	snapshot, proposed, released := c.History.Snapshot(), c.proposed, false
	// Only the writes know the round's place in the ledger, and what the sinks held.
	c.writes.unseen = c.writes.start(c.writes.unseen, func() {
		released = c.appended == proposed && c.outputs.released == snapshot.Tip.Round
		snapshot.Tip, snapshot.Outputs = c.tip, c.outputs.before
	})
	s, earlier := &c.saver, c.saver.saving
	s.savingRound, s.small = c.History.Tip.Round, 8*c.elements()+snapshot.Book.Size() <= smallSnapshot
	c.saver.saving = c.writes.start(c.writes.unseen, func() {
		earlier.wait()
		if released {
			c.save(snapshot)
		}
	})
	s.queued = append(slices.DeleteFunc(s.queued, func(w write) bool { return !w.pending() }), s.saving)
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
	s.rested, s.next = ended.Add(rest), ended.Add(max(c.Env.CheckpointEvery, rest))
}

// awaitLargeCheckpoint waits for a save that keeps an old, large state in memory.
func (c *Committer) awaitLargeCheckpoint() {
	if c.saver.saving.pending() && c.saver.savingRound != c.History.Tip.Round && c.elements() >= largeModel {
		c.saver.saving.wait()
	}
}

func (c *Committer) elements() (count int) {
	server := c.History.Server
	specs := server.Initial.Specs()
	if server.State != nil {
		specs = server.State.Specs()
	}
	for _, spec := range specs {
		count += schemas.Tensor{Shape: spec.Shape}.Len()
	}
	return count
}
