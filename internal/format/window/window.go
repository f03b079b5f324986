// Package window is what a pipeline and its queries share of windows of event time: where
// they lie, and how overlapping ones are merged from panes.
//
// A pane is the stretch from one window's end to the next one's. It is the whole window
// unless windows overlap. Times that are numbers are Unix milliseconds.
package window

import "iter"

// Window is what a round releases.
type Window struct {
	Start, End int64
	// Revision counts its earlier releases. Results show it if windows may be amended.
	Revision     int64
	ShowRevision bool
	// Widen, unless nil, is given the summary of the round's own rows. It gives that of
	// the whole window, and the number of its devices.
	Widen func(form Form, own any) (whole any, devices int)
}

// Form is an executor.Form that is told its window. A summary is a merged accumulator.
type Form interface {
	// SetWindow is called before the fold is finished.
	SetWindow(Window)
	Zero() (summary any)
	// Absorb adds the rows of a later summary, which it neither changes nor keeps. It
	// leaves out the devices.
	Absorb(earlier, later any)
	// Prepend gives a new summary of a pane and those after it, as Absorb would.
	Prepend(pane, later any) any
	Devices(summary any) iter.Seq[uint64]
	// NewRunning gives nil unless windows are to be kept up as panes come and go, and not merged.
	NewRunning() Running
}

// Running is a window whose result does not depend on the order in which panes enter and leave.
type Running interface {
	Enter(start int64, summary any)
	Leave(start int64, summary any)
	Summary() any
}
