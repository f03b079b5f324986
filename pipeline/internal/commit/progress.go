package commit

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
)

// longestProgressPause bounds the ledger's growth while a round stays open under
// steady traffic, to about an entry a minute.
const longestProgressPause = time.Minute

// longestPause is shorter where records do not last ten times as long.
func (c *Committer) longestPause() time.Duration {
	if horizon := c.horizon(); horizon > 0 {
		return min(longestProgressPause, horizon/10)
	}
	return longestProgressPause
}

// progress paces the entries that record what has been read since the last round.
// The pause doubles with each one that follows another.
type progress struct {
	last  time.Time
	pause time.Duration
}

// idleAfter is the longest that a pipeline with nothing to do keeps anything to itself.
const idleAfter = 3 * time.Second

// activity is how far a term had got when it was last seen to move.
type activity struct {
	seen    time.Time
	round   int64
	cursors []ledger.Cursor
	// saved is set once this idle spell has had its checkpoint.
	saved bool
}

// ProgressDue reports whether the last entry is old enough for Progress, or reading has
// stood at those cursors for a while. Then it also saves the newest round, since a long
// outage may follow.
func (c *Committer) ProgressDue(cursors []ledger.Cursor) bool {
	a, now := &c.activity, c.Env.Now()
	if a.round != c.History.Tip.Round || !slices.Equal(a.cursors, cursors) {
		*a = activity{seen: now, round: c.History.Tip.Round, cursors: cursors}
	} else {
		c.saver.startDeferred()
	}
	idle := now.Sub(a.seen) >= idleAfter
	due := !c.writes.unseen.pending() && (idle || now.Sub(c.progress.last) >= c.progress.pause)
	if idle && !a.saved {
		a.saved = true
		c.saveNewestWithin(0)
	}
	return due
}

// ResetProgress has the next record that is read recorded promptly.
func (c *Committer) ResetProgress() {
	c.progress = progress{c.Env.Now(), min(c.Env.CheckpointEvery, c.longestPause())}
}

// Progress records how far the log has been read, with no round. Retention may then
// delete what has been settled, and a restart does not miss it.
func (c *Committer) Progress(entry *ledger.Entry, reading Reading) error {
	if c.unsaved() {
		// A trial starts from the state that a round left, so that is what is saved.
		c.startCheckpoint()
	}
	now := c.Env.Now()
	c.progress = progress{now, min(2*c.progress.pause, c.longestPause())}
	entry.Kind, entry.Round = ledger.Progress, c.History.Tip.Round
	entry.Rejected, entry.ReadWith = maps.Clone(c.rejects.counts), readWith(c.Env)
	entry.RecordSchemas = c.unrecordedSchemas()
	if err := c.History.AddProgress(entry); err != nil {
		return err
	}
	c.noteReading(entry, now, reading)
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
