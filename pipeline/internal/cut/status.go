package cut

import "time"

// Status describes the open round.
type Status struct {
	// Admitted counts its rows, and Waiting those that were read for later rounds.
	Admitted, Waiting int
	// Deadline is zero unless the clock alone may close the round.
	Deadline time.Time
	// MustWait says that the round cannot be abandoned, whatever the settings are.
	MustWait bool
	// Unrecorded says that rows have had their fates with no round, so progress is due even if nothing new was read.
	Unrecorded bool
	// Windows is zero in other modes.
	Windows WindowsStatus
}

// WindowsStatus is how far event time has got. A time that is not known is zero.
type WindowsStatus struct {
	// Watermark is the end of the newest window that is due or has closed.
	Watermark time.Time
	// FreshUntil is when another window should have closed, if rows keep coming in their own time.
	FreshUntil time.Time
	// Open counts the windows that hold rows, and Backfill those of them that devices had passed.
	Open, Backfill int
	// Next is the oldest of the others.
	Next NextWindow
	// RowsRead counts the rows that have arrived in this term, whatever became of them.
	RowsRead int64
	Clocks   Clocks
}

// NextWindow is an open window. Devices close it from Due on, and the clock at Deadline
// unless more of them send rows for it.
type NextWindow struct {
	Start, End, Due, Deadline time.Time
}

// Status is asked for whenever the loop waits, so its cost does not follow the number of windows.
func (w *windows) Status() Status {
	status := Status{Waiting: w.open.rows + w.amendments.rows, Windows: WindowsStatus{
		Open: len(w.open.byStart), Backfill: len(w.open.backfill), RowsRead: w.rowsRead, Clocks: w.clocks.summary(w.now),
	}}
	status.Unrecorded = w.unrecorded
	if w.closing != nil {
		status.Admitted = w.closing.rows
	}
	if watermark := max(w.watermark.overall.reached, w.open.closed); watermark != never {
		status.Windows.Watermark = utc(watermark)
	}
	if from := w.awaitedFrom(); from != never {
		_, end := w.firstToClose(from)
		status.Windows.FreshUntil = utc(end + (w.rules.Grace + w.rules.Idle).Milliseconds())
	}
	if len(w.open.starts) > 0 {
		status.Windows.Next = w.describe(w.open.byStart[w.open.starts[0]])
	}
	return status
}

// awaitedFrom is the time from which results are still to come, or never. Windows that one
// device has alone have no say, so that a wrong clock makes nothing look stale or fresh.
func (w *windows) awaitedFrom() int64 {
	if len(w.open.shared) == 0 {
		return w.open.closed
	}
	oldest := w.open.byStart[w.open.shared[0]]
	if oldest.Live || w.open.closed == never {
		return oldest.Start
	}
	return min(oldest.Start, w.open.closed)
}

func (w *windows) describe(window *openWindow) NextWindow {
	start, end := w.firstToClose(window.Start)
	due := utc(end + w.rules.Grace.Milliseconds())
	deadline := window.at.Add(w.rules.Idle).UTC()
	if deadline.Before(due) {
		deadline = due
	}
	return NextWindow{Start: utc(start), End: utc(end), Due: due, Deadline: deadline}
}

// firstToClose gives the bounds of the first window to close of those that hold a time.
func (w *windows) firstToClose(t int64) (start, end int64) {
	return w.open.windowStart(t), w.open.endOf(t)
}

// utc keeps to the years that JSON can spell, which the window of a wrong clock may pass.
func utc(t int64) time.Time {
	const year1, year10000 = -62_135_596_800_000, 253_402_300_800_000
	return time.UnixMilli(min(max(t, year1+1), year10000-1)).UTC()
}
