package commit

import (
	"context"
	"maps"
	"time"

	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
)

// longestProgressPause bounds the ledger's growth while a round stays open under
// steady traffic, to about an entry a minute.
const longestProgressPause = time.Minute

// progress paces the entries that record what has been read since the last round.
// The pause doubles with each one that follows another.
type progress struct {
	last  time.Time
	pause time.Duration
}

// ProgressDue reports whether the last entry is old enough for Progress.
func (c *Committer) ProgressDue() bool {
	return !c.writes.unseen.pending() && c.Env.Now().Sub(c.progress.last) >= c.progress.pause
}

// ResetProgress has the next record that is read recorded promptly.
func (c *Committer) ResetProgress() {
	c.progress = progress{c.Env.Now(), min(c.Env.CheckpointEvery, longestProgressPause)}
}

// Progress records how far the log has been read, with no round. Retention may then
// delete what has been settled, and a restart does not miss it.
func (c *Committer) Progress(entry *ledger.Entry) error {
	if c.unsaved() {
		// A trial starts from the state that a round left, so that is what is saved.
		c.startCheckpoint()
	}
	now := c.Env.Now()
	c.progress = progress{now, min(2*c.progress.pause, longestProgressPause)}
	entry.Kind, entry.Round = ledger.Progress, c.History.Tip.Round
	entry.Rejected, entry.ReadWith = maps.Clone(c.rejects.counts), readWith(c.Env)
	entry.RecordSchemas = c.unrecordedSchemas()
	if err := c.History.AddProgress(entry); err != nil {
		return err
	}
	c.storeRejections()
	c.proposed++
	c.writes.add(func(ctx context.Context) error { return c.appendProposed(ctx, entry, now) })
	return nil
}

// readWith identifies the settings that decide what becomes of a record.
func readWith(env *setup.Env) string {
	settings := []any{env.Rounds, env.Columns, setup.RuleJSON(env.Rule)}
	if env.Registry != nil || env.Schema != nil {
		settings = append(settings, env.Schema)
	}
	return ledger.Hash(setup.JSON(settings))
}

// mustReadAgain reports whether a pipeline's settings were changed before its first
// round. They may have been wrong, so all that they rejected is judged again.
func mustReadAgain(env *setup.Env, h *history.History) bool {
	return h.Tip.Round == 0 && h.ReadWith != "" && h.ReadWith != readWith(env)
}
