package commit

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/sources"
)

// retention follows how long the source keeps updates, in time and in rounds.
type retention struct {
	// kept is 0 if the source names no time, and estimate until something has been deleted.
	kept, estimate atomic.Int64
	// asking is the newest question about the time, and askAt when the next is due.
	asking write
	askAt  time.Time
	off    bool
	// Each save makes a measurement. These are the last two.
	last, earlier measurement
}

type measurement struct {
	round   int64
	cursors history.Offsets
	// These are the sums of the cursors and of the log's end offsets.
	read, end int64
}

func (r *retention) period() time.Duration { return time.Duration(r.kept.Load()) }

// rounds gives the estimate for a pipeline that has made so many rounds.
func (r *retention) rounds(made int64) int64 {
	if estimate := r.estimate.Load(); estimate > 0 {
		return min(made, estimate)
	}
	return made
}

// askAfterRefusal keeps a pipeline that may not read a topic's settings out of the broker's log.
const askAfterRefusal = 10 * time.Minute

// askRetentionIfDue follows changes to the source's retention, beside the loop.
func (c *Committer) askRetentionIfDue() {
	r := &c.saver.retention
	source, expires := c.Env.Source.(sources.Expiring)
	if !expires || r.off || r.asking.pending() || c.Env.Now().Before(r.askAt) {
		return
	}
	r.asking = c.writes.start(nil, func() {
		period, err := source.Retention(c.writes.ctx)
		pause := min(max(c.Env.CheckpointEvery, time.Second/2), time.Minute)
		switch {
		case err == nil:
			r.kept.Store(int64(period))
		case !errors.Is(err, sources.ErrUnavailable):
			pause = askAfterRefusal
		}
		r.askAt = c.Env.Now().Add(pause)
	})
}

// measure divides the records that are read and retained by those of a recent round.
func (r *retention) measure(ctx context.Context, source sources.Source, saved history.Snapshot) {
	bounds, err := source.Bounds(ctx)
	if err != nil {
		return
	}
	now, deleted := measurement{round: saved.Tip.Round, cursors: history.Offsets{}}, int64(0)
	for _, cursor := range saved.Book.Resume.Cursors {
		now.cursors[cursor.Partition] = cursor.Offset
		now.read += cursor.Offset
		now.end += max(cursor.Offset, bounds[cursor.Partition].End)
		deleted += min(cursor.Offset, bounds[cursor.Partition].Start)
	}
	if deleted > 0 && now.read > r.last.read {
		perRound := float64(now.read-r.last.read) / float64(max(1, now.round-r.last.round))
		r.estimate.Store(max(1, int64(float64(now.read-deleted)/perRound)))
	}
	r.earlier, r.last = r.last, now
}

// hasOldRecord reports whether some offsets include a record that was read two saves ago,
// although newer records have arrived and been read since. Retention will take it first.
func (r *retention) hasOldRecord(earliest history.Offsets, cursors []ledger.Cursor) bool {
	read := sumOf(cursors)
	for partition, offset := range earliest {
		if offset < r.earlier.cursors[partition] && read > r.earlier.end {
			return true
		}
	}
	return false
}

func sumOf(cursors []ledger.Cursor) (sum int64) {
	for _, cursor := range cursors {
		sum += cursor.Offset
	}
	return sum
}
