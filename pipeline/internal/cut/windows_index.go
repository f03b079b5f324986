package cut

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
)

// windowIndex is the open windows as the ledger has them. Its size is 0 until the first release.
type windowIndex struct {
	size, closed int64
	open         map[int64]ledger.PackedWindow
	packer       ledger.Packer
	// late has the times for which no window may open.
	late                periods
	recent, backfilling ledger.Recent
}

func (x *windowIndex) apply(changes *ledger.Windows) error {
	if changes == nil {
		return nil
	}
	if x.open == nil {
		x.open = map[int64]ledger.PackedWindow{}
	}
	x.size, x.closed = changes.Size, changes.Closed
	x.recent, x.backfilling = changes.Recent, changes.Backfilling
	if !changes.Sparse {
		x.late.add(ledger.Period{Start: never, End: changes.Closed})
	}
	for _, period := range changes.Late {
		x.late.add(period)
	}
	for _, start := range changes.Done {
		delete(x.open, start)
		x.late.add(ledger.Period{Start: start, End: start + x.size})
	}
	var damaged error
	err := changes.Each(func(window ledger.Window) {
		if slices.ContainsFunc(window.Parts, func(part ledger.Part) bool { return len(part.Spans) == 0 }) {
			damaged = fmt.Errorf("the index of the window from %s is damaged", timeText(window.Start))
			return
		}
		if !changes.Sparse {
			window = underOlderLimits(window)
		}
		x.open[window.Start] = x.packer.Pack(window)
	})
	return cmp.Or(err, damaged)
}

// all yields a copy of each open window, in no order.
func (x *windowIndex) all(yield func(ledger.Window) bool) {
	for start, packed := range x.open {
		if !yield(x.packer.Unpack(start, packed)) {
			return
		}
	}
}

func underOlderLimits(window ledger.Window) ledger.Window {
	window = window.Clone()
	for i, part := range window.Parts {
		window.Parts[i].OlderLimits = part.Spans[len(part.Spans)-1].Last + 1
	}
	return window
}

func (x *windowIndex) save() *ledger.Windows {
	if x.size == 0 {
		return nil
	}
	saved := &ledger.Windows{Size: x.size, Closed: x.closed, Sparse: true, Late: slices.Clone(x.late), Recent: x.recent, Backfilling: x.backfilling}
	for _, start := range slices.Sorted(maps.Keys(x.open)) {
		saved.Add(x.packer.Unpack(start, x.open[start]))
	}
	return saved
}

// resume gives what is known of the devices of backfill, or else of all. Their step is kept
// only while it holds a window back, since the devices may have changed their pace.
func (x *windowIndex) resume(backfill bool) ledger.Recent {
	recent := x.recent
	if backfill {
		recent = x.backfilling
	}
	for window := range x.all {
		if window.Backfill == backfill && window.Start > recent.Edge {
			return recent
		}
	}
	recent.Step = 0
	return recent
}
