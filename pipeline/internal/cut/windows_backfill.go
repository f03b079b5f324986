package cut

import (
	"time"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
)

const (
	// longestHold is how long backfill waits for a history that has yet to reach it.
	longestHold = 24 * time.Hour
	// steadyRows is how many rows in a row must keep a device's lag for its clock to be slow.
	steadyRows = 3
	// maxLags is how many devices' lags are remembered.
	maxLags = 10_000
)

// backfill follows the rows for windows that devices had passed before they opened:
// those of a history that is loaded later, and of slow clocks. The watermark says
// nothing of such windows, so each closes by the clock.
type backfill struct {
	devices *quorum
	lags    map[uint64]lag
	// nextSweep is when the windows are next looked at.
	nextSweep time.Time
	// mark is set while the windows that were idle at markedAt wait for the log to be read.
	mark     Mark
	markedAt time.Time
}

// lag is how long after its time a device's row arrived.
type lag struct {
	behind, arrived int64
	steady          int
}

func newBackfill(saved ledger.Recent) backfill {
	return backfill{devices: newQuorum(1, saved), lags: map[uint64]lag{}}
}

var errSlowClock = schemas.Reject(schemas.ReasonLate, "this device's rows keep the same distance behind the others'; check its clock")

// isSlow notes a row, and reports whether its device stays behind by the same time, within
// a tolerance. A history catches up, since it is loaded faster than it was made.
func (b *backfill) isSlow(device uint64, t, arrived, tolerance int64) bool {
	last, known := b.lags[device]
	if !known && len(b.lags) == maxLags {
		clear(b.lags)
	}
	switch behind := arrived - t; {
	case !known || max(behind-last.behind, last.behind-behind) > tolerance/2:
		last = lag{behind: behind, arrived: arrived}
	case arrived-last.arrived >= tolerance:
		last.arrived, last.steady = arrived, last.steady+1
	}
	b.lags[device] = last
	return last.steady >= steadyRows
}

// closeBackfill closes the idle windows that their history has reached, once all that
// had arrived when they fell idle has been read.
func (w *windows) closeBackfill(progress Progress) (moved bool) {
	b := &w.backfill
	if b.mark == 0 {
		if len(w.open.backfill) == 0 || w.now.Before(b.nextSweep) || w.markedFor != never {
			return false
		}
		b.nextSweep = w.now.Add(w.rules.Idle / 4)
		if len(w.dueBackfill(w.now)) > 0 {
			w.mark++
			b.mark, b.markedAt = w.mark, w.now
		}
		return false
	}
	// A later mark serves as well.
	if !allCaughtUp(progress, w.mark) {
		return false
	}
	due := w.dueBackfill(b.markedAt)
	for _, window := range due {
		w.open.closeAlone(window)
	}
	b.mark = 0
	if len(w.open.backfill) == 0 {
		b.devices = newQuorum(1, ledger.Recent{})
	}
	return len(due) > 0
}

func (w *windows) dueBackfill(now time.Time) (due []*openWindow) {
	for start, window := range w.open.backfill {
		afterOpen := len(w.open.starts) > 0 && w.open.starts[0] < start
		held := (afterOpen || w.isAhead(w.backfill.devices, start)) && now.Sub(window.at) < longestHold
		if !held && w.open.isPast(window, now) && w.open.isIdle(window.activity, now) {
			due = append(due, window)
		}
	}
	return due
}
