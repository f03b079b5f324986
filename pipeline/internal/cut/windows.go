package cut

import (
	"iter"
	"math"
	"time"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/schemas"
)

// windows cuts windows of event time. Each row is offered twice: when it arrives,
// to note which window it lies in, and when that window has closed, to be folded.
// If windows slide, that holds for their panes, which the types here then call windows.
//
// Times that are numbers are Unix milliseconds.
type windows struct {
	rules  rounds.Settings
	book   *Book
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
	held     int64
	backfill backfill
	passing  passing
	// clocks and rowsRead serve only the status.
	clocks   clockWatch
	rowsRead int64

	kept       *keptPanes
	amendments *amendments
	trailing   *trailing

	// closing is the closed window whose rows are being folded, or nil.
	closing *closedWindow
	index   rowIndex
	// unrecorded is set from when one makes no round until the next entry.
	unrecorded bool
}

func newWindows(rules rounds.Settings, book *Book, hasher *hasher, now time.Time) (Cutter, error) {
	layout, err := newLayout(rules, &book.windows)
	if err != nil {
		return nil, err
	}
	open := newOpenWindows(rules, layout, &book.windows, now)
	kept := newKeptPanes(open, book.windows.kept)
	return &windows{
		rules: rules, book: book, hasher: hasher, now: now, open: open, index: rowIndex{open: open, records: map[record]*indexedRecord{}},
		watermark: newWatermark(rules.Min, book.windows.resume(false)), cause: ledger.Watermark, markedFor: never, liveUntil: never, held: never,
		backfill: newBackfill(book.windows.resume(true)), passing: newPassing(book.windows.recent),
		kept: kept, amendments: newAmendments(kept, now), trailing: newTrailing(kept, now),
	}, nil
}

func (w *windows) Open(checks Checks) { w.checks = checks }

func (w *windows) Counts([]byte) bool { return false }

func (w *windows) Judge(at *ledger.Position, end int, rows Rows) Verdict {
	if w.closing != nil {
		return w.closing.judge(at, end, rows)
	}
	verdict := w.judgeArrival(at, end, rows)
	w.rowsRead += int64(verdict.Rows)
	return verdict
}

func (w *windows) judgeArrival(at *ledger.Position, end int, rows Rows) Verdict {
	times := rows.Times(at.Row, end)
	first, err := rows.Row(at.Row)
	if times[0] == schemas.NoTime {
		return reject(first, err)
	}
	start, paneEnd := w.open.grid.Around(times[0])
	device, arrival := w.device(first), rows.Arrival()
	arrived := w.now.UnixMilli()
	if arrival.ByBroker {
		arrived = arrival.Time
	}
	w.watchClock(first.ClientID, device, times[0], arrived)
	// The rows after the first that share its window are noted with it.
	times = times[:countWithin(times, start, paneEnd)]
	sent := arrived
	if !arrival.ByBroker && !w.open.isTooFarAhead(start, arrival.Time) {
		// A producer's timestamp that fits its rows can only make windows close later.
		sent = min(arrived, arrival.Time)
	}
	if !w.open.isTooFarAhead(start, arrived) && w.noteLate(start, *at, len(times), sent) {
		return Verdict{Rows: len(times)}
	}
	if err := w.open.check(start, device, arrived, w.finite); err != nil {
		if w.finite && w.open.lacksRoom(start, device) && w.open.drain() {
			// Deferring must cost a history no row, so this one is offered again.
			return Verdict{}
		}
		return reject(first, err)
	}
	live := arrived >= start && arrived < paneEnd+w.open.grace
	window, err := w.windowFor(start, device, times[0], arrived)
	if err != nil {
		return reject(first, err)
	}
	window.Live = window.Live || live
	w.passing.noteRow(window, at, paneEnd+w.amendments.period)
	w.open.add(window, *at, len(times), device, w.now)
	for i := 1; i < len(times) && window.Device != 0; i++ {
		if u, err := rows.Row(at.Row + i); err == nil {
			w.open.noteDevice(window, w.device(u), w.now)
		}
	}
	if w.isLive(start, sent) {
		w.liveUntil = max(w.liveUntil, paneEnd)
	}
	w.held = never
	w.noteClocks(at, times, rows, sent, sighting{live: live, backfill: window.Backfill})
	return Verdict{Rows: len(times)}
}

// noteLate reports whether a closed window takes some rows.
func (w *windows) noteLate(start int64, at ledger.Position, rows int, arrived int64) bool {
	if pane := w.amendments.paneFor(start, arrived); pane != nil {
		w.amendments.add(pane, at, rows, w.now)
		return true
	}
	if w.amendments.period == 0 || !w.open.isClosed(start) {
		return false
	}
	deferred := w.open.byStart[start]
	if deferred == nil || w.open.closed >= w.open.endOf(start)+w.amendments.period {
		return false
	}
	// It stays in the queue of the device that had it alone.
	w.open.add(deferred, at, rows, deferred.Device, w.now)
	return true
}

// isLive reports whether a row for a window arrived in the window's own time, or soon after.
func (w *windows) isLive(start, arrived int64) bool {
	return arrived >= start && arrived < w.open.endOf(start)+w.open.grace+w.rules.Idle.Milliseconds()
}

// windowFor finds or opens the window of a row at time t.
func (w *windows) windowFor(start int64, device uint64, t, arrived int64) (*openWindow, error) {
	window := w.open.byStart[start]
	if window != nil && !window.Backfill {
		return window, nil
	}
	behind := window != nil || start < max(w.open.closed, w.passing.until)
	slow := behind && w.backfill.isSlow(device, t, arrived, w.rules.Idle.Milliseconds())
	switch {
	case window != nil:
		// Its spans may come to hold the row, so the row must not be rejected.
		return window, nil
	case slow:
		return nil, errSlowClock
	}
	// A device that goes back before its live rows is loading a history. One that goes on
	// from them was only delayed, and its windows keep their order.
	goesBack := start < arrived && !w.isLive(start, arrived) && w.watermark.wasLiveAfter(device, t)
	return w.open.begin(start, device, behind || goesBack, w.now), nil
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
func (w *windows) noteClocks(at *ledger.Position, times []int64, rows Rows, arrived int64, seen sighting) {
	step := 1 + len(times)/(2*clockSamples)
	for i := (len(times) - 1) % step; i < len(times); i += step {
		u, err := rows.Row(at.Row + i)
		if err != nil {
			continue
		}
		seen.device, seen.time, seen.passed = w.device(u), times[i], w.open.startOf(min(times[i], arrived)-w.open.grace)
		if w.watermark.note(at.Partition, seen) && w.passing.isRefutedBy(seen, w.open.closed) {
			w.open.endBackfill(w.open.closed)
		}
		if seen.backfill {
			w.backfill.devices.note(sighting{device: seen.device, time: seen.time, passed: never})
		}
	}
}

func (w *windows) Count(at *ledger.Position, verdict *Verdict) { w.closing.count(at, verdict) }

func (w *windows) Tick(tick *Tick) {
	w.now, w.finite = tick.Wall, tick.Progress.Finite()
	for w.closing == nil {
		if len(w.open.backfill) > 0 && tick.Progress.AtEnd() {
			w.open.endBackfill(never)
			w.cause = ledger.End
		}
		moved := w.closeDue(tick.Progress)
		if w.takeClosed(tick.Progress) {
			continue
		}
		if moved {
			continue
		}
		if !w.finite && w.closeBackfill(tick.Progress) {
			w.cause = ledger.Deadline
			continue
		}
		if pane := w.amendments.takeDue(w.now, tick.Progress); pane != nil {
			w.amend(pane)
			continue
		}
		if pane, found := w.trailing.takeOverdue(w.now, tick.Progress, &w.mark); found {
			w.closeEmpty(pane, ledger.Deadline)
			continue
		}
		if !tick.Progress.AtEnd() {
			return
		}
		if !w.closeAtEnd() {
			w.finished = true
			return
		}
	}
}

// takeClosed starts on the oldest window that has closed, and reports whether there is one.
func (w *windows) takeClosed(progress Progress) bool {
	if w.kept.mayPrune() {
		w.prune()
	}
	if pane, found := w.trailing.takePassed(progress); found {
		w.closeEmpty(pane, w.cause)
		return true
	}
	pane, closed := w.open.takeClosed(w.finite, progress.Idle())
	if closed {
		w.closePane(pane, w.cause, w.now)
	}
	return closed
}

func (w *windows) prune() {
	w.amendments.expire()
	w.kept.prune()
}

// closeAtEnd reports whether the end of the input has anything left to close.
func (w *windows) closeAtEnd() bool {
	if w.open.closeOldest(w.now) || w.open.drain() {
		w.cause = ledger.End
		return true
	}
	pane, found := w.trailing.takeBegun(w.now)
	if found {
		w.closeEmpty(pane, ledger.End)
	}
	return found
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
	allRead := w.markedFor
	for i := range progress.Partitions() {
		partition, caughtUp := progress.CaughtUp(i, w.mark)
		passed := w.watermark.of(partition)
		if caughtUp {
			passed = max(passed, w.markedFor)
		} else {
			allRead = never
		}
		due = min(due, passed)
	}
	if cause == ledger.Watermark {
		w.passing.raise(due, len(w.watermark.overall.devices))
		due = min(due, max(allRead, w.sureUntil()))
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

// sureUntil is the time up to which the devices heard so far may close windows, with
// more of the log unread. They cannot close a live window early, whoever they are.
func (w *windows) sureUntil() int64 {
	if len(w.open.starts) == 0 || w.watermark.isSettled() || w.open.isCrowded(w.finite) {
		return math.MaxInt64
	}
	if oldest := w.open.byStart[w.open.starts[0]]; oldest.Live {
		return w.open.endOf(oldest.Start)
	}
	return never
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

// isAheadOfHistory reports whether a window lies beyond where a history has got to.
func (w *windows) isAheadOfHistory(end int64) bool {
	if end <= max(w.liveUntil, w.open.closed) {
		return false
	}
	start := w.open.startOf(end - 1)
	if window := w.open.byStart[start]; window != nil && window.Live {
		// Its rows came before a restart.
		return false
	}
	return w.isAhead(w.watermark.overall, start)
}

func (w *windows) Ready() Ready {
	ready := Ready{Finished: w.finished}
	if w.markedFor != never || w.backfill.mark != 0 || w.trailing.mark != 0 {
		ready.Mark = w.mark
	}
	switch {
	case w.closing == nil:
	case len(w.closing.recalls) > 0:
		ready.Recall = &w.closing.recalls[0]
	case len(w.closing.spans) > 0:
		ready.Span = &w.closing.spans[0]
	default:
		ready.Closed = w.closing.cause
	}
	return ready
}

func (w *windows) Upcoming() iter.Seq[ledger.Waiter] { return func(func(ledger.Waiter) bool) {} }

func (w *windows) Progress(cursors []ledger.Cursor) *ledger.Entry {
	if w.closing != nil {
		return nil
	}
	w.prune()
	return &ledger.Entry{Resume: ledger.Resume{Cursors: cursors}, Windows: w.changes()}
}

func (w *windows) changes() *ledger.Windows {
	w.unrecorded = false
	changes := w.open.changes()
	w.kept.takeChanges(changes)
	if w.finite {
		// Nothing closes by the clock, so no edge has been worked out.
		changes.Recent = ledger.Recent{Devices: w.watermark.overall.size(), Edge: math.MaxInt64}
		return changes
	}
	changes.Recent, changes.Backfilling = w.summarize(w.watermark.overall), w.summarize(w.backfill.devices)
	return changes
}
