package cut

import (
	"fmt"
	"iter"
	"time"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/schemas"
)

// windows cuts windows of event time. Each row is offered twice: when it arrives,
// to note which window it lies in, and when that window has closed, to be folded.
//
// Times that are numbers are Unix milliseconds.
type windows struct {
	rules  rounds.Settings
	hasher *hasher
	checks Checks
	now    time.Time
	finite bool

	open      *openWindows
	watermark watermark
	// cause is why windows last closed.
	cause ledger.Cause
	// markedFor is the time that was due when the mark was set, or never.
	markedFor int64
	mark      Mark
	finished  bool
	// liveUntil is the end of the newest window that got a row in its own time. Later
	// windows hold history, or rows from fast clocks.
	liveUntil int64
	// held is the end of a window that has been kept from closing since the last row.
	held int64

	// closing is the closed window whose rows are being folded, or nil.
	closing *closedWindow
}

func newWindows(rules rounds.Settings, book *Book, hasher *hasher, now time.Time) (Cutter, error) {
	if size := book.windows.size; size != 0 && size != rules.Window.Milliseconds() {
		return nil, fmt.Errorf("rounds.window is %v, but windows of %v have been released: put that back, or start afresh under another name",
			rules.Window, time.Duration(size)*time.Millisecond)
	}
	return &windows{
		rules: rules, hasher: hasher, now: now, open: newOpenWindows(rules, &book.windows, now),
		watermark: newWatermark(rules.Min), cause: ledger.Watermark, markedFor: never, liveUntil: never, held: never,
	}, nil
}

func (w *windows) Open(checks Checks) { w.checks = checks }

func (w *windows) Judge(at *ledger.Position, end int, rows Rows) Verdict {
	if w.closing != nil {
		return w.closing.judge(at, end, rows)
	}
	times := rows.Times(at.Row, end)
	first, err := rows.Row(at.Row)
	if times[0] == schemas.NoTime {
		return reject(first, err)
	}
	start, device, arrival := w.open.startOf(times[0]), w.device(first), rows.Arrival()
	arrived := w.now.UnixMilli()
	if arrival.ByBroker {
		arrived = arrival.Time
	}
	if err := w.open.check(start, device, arrived, w.finite); err != nil {
		return reject(first, err)
	}
	// The rows after the first that share its window are noted with it.
	times = times[:countWithin(times, start, start+w.open.size)]
	window := w.open.add(start, *at, len(times), device, w.now)
	for i := 1; i < len(times) && window.Device != 0; i++ {
		if u, err := rows.Row(at.Row + i); err == nil {
			w.open.noteDevice(window, w.device(u), w.now)
		}
	}
	if !arrival.ByBroker && !w.open.isTooFarAhead(start, arrival.Time) {
		// A producer's timestamp that fits its rows can only make windows close later.
		arrived = min(arrived, arrival.Time)
	}
	if end := start + w.open.size; arrived >= start && arrived < end+w.open.grace+w.rules.Idle.Milliseconds() {
		w.liveUntil = max(w.liveUntil, end)
	}
	w.held = never
	w.noteClocks(at, times, rows, arrived)
	return Verdict{Rows: len(times)}
}

func (w *windows) device(u *schemas.Update) uint64 { return max(w.hasher.device(u.ClientID).Lo, 1) }

// countWithin counts the times at the front that lie from start to before end.
func countWithin(times []int64, start, end int64) int {
	for i, t := range times {
		if t < start || t >= end {
			return i
		}
	}
	return len(times)
}

// clockSamples is how many of a long run's rows are read for the watermark.
const clockSamples = 64

// noteClocks tells the watermark how far the rows' devices have got. No row gets
// further than the time when it arrived, so a fast clock closes nothing early.
func (w *windows) noteClocks(at *ledger.Position, times []int64, rows Rows, arrived int64) {
	step := 1 + len(times)/(2*clockSamples)
	for i := (len(times) - 1) % step; i < len(times); i += step {
		if u, err := rows.Row(at.Row + i); err == nil {
			w.watermark.note(at.Partition, w.device(u), w.open.startOf(min(times[i], arrived)-w.open.grace))
		}
	}
}

func (w *windows) Count(at *ledger.Position, verdict *Verdict) { w.closing.count(at, verdict) }

func (w *windows) Tick(tick *Tick) {
	w.now, w.finite = tick.Wall, tick.Progress.Finite()
	for w.closing == nil {
		moved := w.closeDue(tick.Progress)
		if window, closed := w.open.takeClosed(w.finite, tick.Progress.Idle()); closed {
			w.closing = newClosedWindow(window, w.open.size, w.hasher, w.checks)
			return
		}
		if moved {
			continue
		}
		if !tick.Progress.AtEnd() {
			return
		}
		if !w.open.closeOldest(w.now) {
			w.finished = true
			return
		}
		w.cause = ledger.End
	}
}

// closeDue closes the due windows that every partition has passed. A partition
// passes when enough of its own devices have, or when all is read that it held
// as the windows fell due. So an idle partition holds nothing up.
func (w *windows) closeDue(progress Progress) (moved bool) {
	due, cause := w.due(progress.Finite())
	if due < w.markedFor {
		w.markedFor = never
	}
	if due == never {
		return false
	}
	if w.markedFor == never || progress.Finite() {
		w.markedFor = due
		w.mark++
	}
	for i := range progress.Partitions() {
		partition, caughtUp := progress.CaughtUp(i, w.mark)
		passed := w.watermark.of(partition)
		if caughtUp {
			passed = max(passed, w.markedFor)
		}
		due = min(due, passed)
	}
	if due >= w.markedFor {
		w.markedFor = never
	}
	if cause == ledger.Deadline && w.isAheadOfHistory(due) {
		w.held, w.markedFor = due, never
		return false
	}
	if !w.open.closeUntil(due) {
		return false
	}
	w.cause = cause
	if cause == ledger.Deadline && due <= w.liveUntil {
		w.watermark.forgetBehind(due)
	}
	return true
}

// due is the time up to which windows close once the partitions have caught up.
func (w *windows) due(finite bool) (until int64, cause ledger.Cause) {
	if reached := w.watermark.overall.reached; reached > w.open.closed {
		return reached, ledger.Watermark
	}
	if finite {
		return never, ""
	}
	until = w.open.idleUntil(w.now)
	if until == w.held {
		return never, ""
	}
	return until, ledger.Deadline
}

// isAheadOfHistory reports whether a window lies past a gap that most devices have yet to
// cross. When the loading of a history pauses, the windows of fast clocks must stay open.
func (w *windows) isAheadOfHistory(end int64) bool {
	if end <= max(w.liveUntil, w.open.closed) {
		return false
	}
	start := end - w.open.size
	return start > w.open.closed && w.watermark.mostAreBehind(w.open.startOf(start-w.open.grace))
}

func (w *windows) Ready() Ready {
	ready := Ready{Finished: w.finished}
	if w.markedFor != never {
		ready.Mark = w.mark
	}
	switch {
	case w.closing == nil:
	case len(w.closing.spans) > 0:
		ready.Span = &w.closing.spans[0]
	default:
		ready.Closed = w.cause
	}
	return ready
}

func (w *windows) Upcoming() iter.Seq[ledger.Waiter] { return func(func(ledger.Waiter) bool) {} }

func (w *windows) Advance() {
	w.closing.spans = w.closing.spans[1:]
	if len(w.closing.spans) == 0 && w.closing.rows == 0 {
		// A window in which no row counts makes no round.
		w.closing = nil
	}
}

func (w *windows) Close(cursors []ledger.Cursor) Round {
	entry := &ledger.Entry{Cause: w.cause, Admitted: w.closing.admitted.Take(), Resume: ledger.Resume{Cursors: cursors}, Windows: w.open.changes()}
	w.closing = nil
	return Round{Entry: entry}
}

func (w *windows) Progress(cursors []ledger.Cursor) *ledger.Entry {
	if w.closing != nil {
		return nil
	}
	return &ledger.Entry{Resume: ledger.Resume{Cursors: cursors}, Windows: w.open.changes()}
}

func (w *windows) Status() Status {
	status := Status{Waiting: w.open.rows}
	if w.closing != nil {
		status.Admitted = w.closing.rows
	}
	return status
}
