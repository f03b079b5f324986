package commit

import (
	"context"
	"time"

	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
)

// Reading is what a term knows of the log that it reads.
type Reading interface {
	// HasLost reports whether retention has removed any of some positions.
	HasLost([]*ledger.Admitted) bool
	// End is the sum of the partitions' end offsets.
	End() int64
}

// embeddedPerRetention bounds the bytes of checkpoints that a term adds to the ledger as
// a precaution, in one period of retention.
const embeddedPerRetention = 16 << 20

// aging keeps old records from tying new rounds to them.
type aging struct {
	// overtaken is as of the newest round, or of the claim.
	overtaken history.Offsets
	// embedded counts the bytes of precautions since a time.
	embedded int
	since    time.Time
}

// Overtaken reports whether a record has waited too long to count in the open round.
func (c *Committer) Overtaken(at ledger.Position) bool {
	return at.Earliest() < c.aging.overtaken[at.Partition.Value()]
}

func (c *Committer) noteReading(entry *ledger.Entry, at time.Time, end int64) {
	c.History.Timeline = c.History.Timeline.With(entry, at, end, c.saver.retention.period())
}

func (c *Committer) findOvertaken() {
	c.aging.overtaken = c.History.Timeline.Overtaken(c.Env.Now(), c.saver.retention.period())
}

// embedIfNeeded puts the history after a round into its entry, if a recovery might not find
// the round's updates. A checkpoint in a store would come too late for a crash in between.
func (c *Committer) embedIfNeeded(entry *ledger.Entry, reading Reading) {
	var snapshot history.Snapshot
	switch {
	case reading.HasLost(entry.Admitted):
		c.Env.Logger.Warn("retention removed an update before its round closed, so the ledger keeps the whole state; raise retention", "round", entry.Round)
		snapshot = c.History.Snapshot()
	case c.needsPrecaution(entry):
		snapshot = c.History.Snapshot()
		c.aging.embedded += c.sizeOf(snapshot)
		if c.aging.embedded > embeddedPerRetention {
			return
		}
	default:
		return
	}
	c.writes.add(func(context.Context) error { return snapshot.PutIn(entry, c.outputs.state()) })
}

// needsPrecaution reports whether a recovery would need a record that an outage of half the
// retention could outlast: one of this round, or of those that slow saves have yet to cover.
func (c *Committer) needsPrecaution(entry *ledger.Entry) bool {
	a, period := &c.aging, c.saver.retention.period()
	if entry.Time.Sub(a.since) >= period {
		a.embedded, a.since = 0, entry.Time
	}
	if period <= 0 || a.embedded > embeddedPerRetention {
		return false
	}
	return c.saver.lag(entry.Time) > period/10 || c.History.Timeline.ReadBefore(entry.Time.Add(-period/3)).Covers(entry.Admitted)
}
