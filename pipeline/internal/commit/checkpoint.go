package commit

import (
	"context"
	"time"

	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/schemas"
)

// largeModel is the number of elements from which memory has no room for the state
// of a third round.
const largeModel = 16 << 20

// saver saves checkpoints beside the later rounds and their writes.
type saver struct {
	stored *history.Checkpoints
	// ctx outlives the failure of a write, so that a checkpoint can follow one.
	ctx context.Context
	// saving is the newest save, and savingRound the round that it holds.
	saving      write
	savingRound int64

	// A save sets these, so they may be read only while none is pending.
	saved int64
	next  time.Time
}

func (c *Committer) checkpointIfDue() {
	if c.unsaved() && !c.Env.Now().Before(c.saver.next) {
		c.startCheckpoint()
	}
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

func (c *Committer) startCheckpoint() {
	snapshot, released := c.History.Snapshot(), false
	// Only the writes know the round's place in the ledger, and what the sinks held.
	c.writes.unseen = c.writes.start(c.writes.unseen, func() {
		released = c.outputs.released == snapshot.Tip.Round
		snapshot.Tip, snapshot.Outputs = c.tip, c.outputs.before
	})
	c.saver.savingRound = c.History.Tip.Round
	c.saver.saving = c.writes.start(c.writes.unseen, func() {
		if released {
			c.save(snapshot)
		}
	})
}

// save only warns of a failure, since the ledger already holds the round.
func (c *Committer) save(snapshot history.Snapshot) {
	s, began := &c.saver, c.Env.Now()
	if err := s.stored.Save(s.ctx, snapshot); err == nil {
		s.saved = snapshot.Tip.Round
	} else if s.ctx.Err() == nil {
		c.Env.Logger.Warn("cannot save a checkpoint; until one is saved, a restart needs the updates since the last",
			"round", snapshot.Tip.Round, "error", err)
	}
	// A large state must not spend most of the time being saved.
	ended := c.Env.Now()
	s.next = ended.Add(max(c.Env.CheckpointEvery, 4*ended.Sub(began)))
}

// awaitLargeCheckpoint waits for a save that keeps an old, large state in memory.
func (c *Committer) awaitLargeCheckpoint() {
	if !c.saver.saving.pending() || c.saver.savingRound == c.History.Tip.Round {
		return
	}
	elements := 0
	for _, spec := range c.Round.Specs() {
		elements += schemas.Tensor{Shape: spec.Shape}.Len()
	}
	if elements >= largeModel {
		c.saver.saving.wait()
	}
}
