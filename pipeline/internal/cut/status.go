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
	// Windows is zero in other modes.
	Windows WindowsStatus
}

// WindowsStatus is how far event time has got. A time that is not known is zero.
type WindowsStatus struct {
	// Watermark is the end of the newest window that is due or has closed.
	Watermark time.Time
	// FreshUntil is when the watermark should have moved on, if rows keep coming in their own time.
	FreshUntil time.Time
	// Open counts the windows that hold rows, and Backfill those of them that devices had passed.
	Open, Backfill int
	// Next is the oldest of the others.
	Next NextWindow
	// Accepted counts the rows that have been noted for a window in this term.
	Accepted int64
	Clocks   Clocks
}

// NextWindow is an open window. Devices close it from Due on, and the clock at Deadline
// unless more of them send rows for it.
type NextWindow struct {
	Start, End, Due, Deadline time.Time
}

// Status is asked for whenever the loop waits, so its cost does not follow the number of windows.
func (w *windows) Status() Status {
	status := Status{Waiting: w.open.rows, Windows: WindowsStatus{
		Open: len(w.open.byStart), Backfill: len(w.open.backfill), Accepted: w.accepted, Clocks: w.clocks.summary(w.now),
	}}
	if w.closing != nil {
		status.Admitted = w.closing.rows
	}
	if watermark := max(w.watermark.overall.reached, w.open.closed); watermark != never {
		status.Windows.Watermark = utc(watermark)
		_, nextEnd := w.firstToClose(watermark)
		status.Windows.FreshUntil = utc(nextEnd).Add(w.rules.Grace + w.rules.Idle)
	}
	if len(w.open.starts) > 0 {
		status.Windows.Next = w.describe(w.open.byStart[w.open.starts[0]])
	}
	return status
}

func (w *windows) describe(window *openWindow) NextWindow {
	start, end := w.firstToClose(window.Start)
	due := utc(end).Add(w.rules.Grace)
	deadline := window.at.Add(w.rules.Idle).UTC()
	if deadline.Before(due) {
		deadline = due
	}
	return NextWindow{Start: utc(start), End: utc(end), Due: due, Deadline: deadline}
}

// firstToClose gives the bounds of the first window to close of those that hold a time.
func (w *windows) firstToClose(t int64) (start, end int64) {
	start = w.open.startOf(t)
	return start, start + w.open.size
}

func utc(t int64) time.Time { return time.UnixMilli(t).UTC() }
