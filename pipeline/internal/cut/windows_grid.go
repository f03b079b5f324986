package cut

import (
	"fmt"
	"time"

	"github.com/fedstreamer/streamer/internal/format/window"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/rounds"
)

// layout says where panes and windows lie. Rows are noted by pane, and a pane that closes
// has the window released that ends with it. Unless windows slide, the two are the same.
type layout struct {
	grid  *window.Grid
	shape ledger.Shape
	// overlap is the number of panes in a window.
	overlap int64
}

func newLayout(rules rounds.Settings, committed *windowIndex) (layout, error) {
	size := rules.Window
	l := layout{overlap: 1}
	if rules.Slide != 0 {
		size, l.overlap, l.shape.Length = rules.Slide, int64(rules.Window/rules.Slide), rules.Window.Milliseconds()
	}
	l.shape.Size = size.Milliseconds()
	if rules.Zone != "UTC" || size%window.Week == 0 {
		// Otherwise the zone moves no bound.
		l.shape.Zone = rules.Zone
	}
	if was := committed.shape; was.Size != 0 && was != l.shape {
		return l, fmt.Errorf("rounds.window is %s, but windows of %s have been released: put that back, or start afresh under another name",
			describeShape(l.shape), describeShape(was))
	}
	var err error
	if l.grid, err = window.NewGrid(size, l.shape.Zone); err != nil || l.shape.Zone == "" {
		return l, err
	}
	for _, bound := range committed.bounds() {
		l.grid.Pin(bound)
	}
	return l, nil
}

func describeShape(shape ledger.Shape) string {
	text := (time.Duration(shape.Size) * time.Millisecond).String()
	if shape.Length != 0 {
		text = fmt.Sprintf("%v with a slide of %s", time.Duration(shape.Length)*time.Millisecond, text)
	}
	if shape.Zone != "" {
		text += " in the zone " + shape.Zone
	}
	return text
}

// startOf and endOf give the bounds of the pane that holds a time.
func (l *layout) startOf(t int64) int64 {
	start, _ := l.grid.Around(t)
	return start
}

func (l *layout) endOf(t int64) int64 {
	_, end := l.grid.Around(t)
	return end
}

// windowStart gives that of the window that ends with a pane.
func (l *layout) windowStart(pane int64) int64 {
	return l.grid.Start(l.grid.Number(pane) + 1 - l.overlap)
}

// reach gives the end of the last window that holds a pane.
func (l *layout) reach(pane int64) int64 { return l.grid.Start(l.grid.Number(pane) + l.overlap) }
