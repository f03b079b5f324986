package commit

import (
	"cmp"
	"context"
	"time"

	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/sources"
)

// Reading is what a term knows of the log that it reads.
type Reading interface {
	// HasLost reports whether retention has removed any of some positions.
	HasLost([]*ledger.Admitted) bool
	// End is the sum of the partitions' end offsets.
	End() int64
	// First is the newest first offset seen of a partition.
	First(sources.Partition) int64
}

// embeddedPerRetention bounds the bytes of checkpoints that a term adds to the ledger as
// a precaution, in one period of retention.
const embeddedPerRetention = 16 << 20

// alwaysEmbedded is how many rounds that have lost an update get one of any size in that time.
const alwaysEmbedded = 3

// aging keeps old records from tying new rounds to them.
type aging struct {
	// overtaken is as of the newest round, or of the claim.
	overtaken history.Offsets
	// embedded counts the bytes of precautions since a time, and lost the rounds that lacked an update.
	embedded, lost int
	since          time.Time
}

// Overtaken reports whether a record has waited too long to count in the open round.
func (c *Committer) Overtaken(at ledger.Position) bool {
	return at.Earliest() < c.aging.overtaken[at.Partition.Value()]
}

// horizon is how long records last, by the source's word or as has been seen, or 0.
func (c *Committer) horizon() time.Duration {
	return c.History.Timeline.Horizon(c.saver.retention.period())
}

// noteReading is given no reading for another term's entry.
func (c *Committer) noteReading(entry *ledger.Entry, at time.Time, reading Reading) {
	if c.saver.retention.off || c.Env.KeepsAll() {
		return
	}
	timeline := &c.History.Timeline
	if reading == nil {
		*timeline = timeline.With(entry, at, 0, c.horizon())
		return
	}
	*timeline = timeline.With(entry, at, reading.End(), c.horizon()).Observe(reading.First, at)
}

func (c *Committer) findOvertaken() {
	if !c.saver.retention.off {
		c.aging.overtaken = c.History.Timeline.Overtaken(c.Env.Now(), c.horizon())
	}
}

// embedIfNeeded puts the history after a round into its entry, if a recovery might not find
// the round's updates. A checkpoint in a store would come too late for a crash in between.
func (c *Committer) embedIfNeeded(entry *ledger.Entry, reading Reading) {
	a, lost := &c.aging, reading.HasLost(entry.Needs())
	if entry.Time.Sub(a.since) >= cmp.Or(c.horizon(), time.Hour) {
		a.embedded, a.lost, a.since = 0, 0, entry.Time
	}
	if lost {
		a.lost++
	}
	always := lost && a.lost <= alwaysEmbedded
	if !always && (a.embedded > embeddedPerRetention || (!lost && !c.needsPrecaution(entry))) {
		return
	}
	snapshot := c.History.Snapshot()
	if always {
		c.Env.Logger.Warn("retention removed an update before its round closed, so the ledger keeps the whole state; raise retention", "round", entry.Round)
	} else {
		a.embedded += c.sizeOf(snapshot)
		if a.embedded > embeddedPerRetention {
			return
		}
	}
	c.writes.add(func(context.Context) error { return snapshot.PutIn(entry, c.outputs.state()) })
}

// needsPrecaution reports whether a recovery would need a record that an outage of half the
// retention could outlast: one of this round, or of those that slow saves have yet to cover.
func (c *Committer) needsPrecaution(entry *ledger.Entry) bool {
	period := c.saver.retention.period()
	if period <= 0 {
		return false
	}
	return c.saver.lag(entry.Time) > period/10 || c.History.Timeline.ReadBefore(entry.Time.Add(-period/3)).Covers(entry.Needs())
}
