package cut

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
)

// windowIndex is the open windows as the ledger has them. Its shape is zero until the first release.
type windowIndex struct {
	shape  ledger.Shape
	closed int64
	open   map[int64]ledger.PackedWindow
	packer ledger.Packer
	// late has the times for which no window may open.
	late                periods
	recent, backfilling ledger.Recent
	// kept is in order. Its panes are replaced, and never changed in part.
	kept []ledger.Pane
}

func (x *windowIndex) apply(changes *ledger.Windows) error {
	if changes == nil {
		return nil
	}
	if x.open == nil {
		x.open = map[int64]ledger.PackedWindow{}
	}
	x.shape, x.closed = changes.Shape, changes.Closed
	x.recent, x.backfilling = changes.Recent, changes.Backfilling
	if !changes.Sparse {
		x.late.add(ledger.Period{Start: never, End: changes.Closed})
	}
	for _, period := range changes.Late {
		x.late.add(period)
	}
	for _, start := range changes.Done {
		delete(x.open, start)
		if x.shape.Zone == "" {
			x.late.add(ledger.Period{Start: start, End: start + x.shape.Size})
		}
	}
	if err := x.applyKept(changes); err != nil {
		return err
	}
	var damaged error
	err := changes.Each(func(window ledger.Window) {
		if isDamaged(window.Parts) {
			damaged = errDamagedIndex(window.Start)
			return
		}
		if !changes.Sparse {
			window = underOlderLimits(window)
		}
		x.open[window.Start] = x.packer.Pack(window)
	})
	return cmp.Or(err, damaged)
}

func isDamaged(parts []ledger.Part) bool {
	return slices.ContainsFunc(parts, func(part ledger.Part) bool { return len(part.Spans) == 0 })
}

func errDamagedIndex(start int64) error {
	return fmt.Errorf("the index of the window from %s is damaged", timeText(start))
}

func (x *windowIndex) applyKept(changes *ledger.Windows) error {
	if len(changes.Forgotten) > 0 {
		x.kept = slices.DeleteFunc(x.kept, func(pane ledger.Pane) bool { return changes.Forgets(pane.Start) })
	}
	for _, pane := range changes.Kept {
		if isDamaged(pane.Parts) {
			return errDamagedIndex(pane.Start)
		}
		i, found := ledger.FindPane(x.kept, pane.Start)
		if !found {
			x.kept = slices.Insert(x.kept, i, pane)
			continue
		}
		if pane.Parts == nil {
			pane.Parts = x.kept[i].Parts
		}
		if pane.Round == x.kept[i].Round {
			pane.Admitted = x.kept[i].Admitted
		}
		x.kept[i] = pane
	}
	return nil
}

// noteRows keeps the rows that a round admitted, if later windows hold them too.
func (x *windowIndex) noteRows(entry *ledger.Entry) {
	release := entry.Released()
	if release == nil || release.Overlap == nil {
		return
	}
	if i, found := ledger.FindPane(x.kept, release.Overlap.Last); found && x.kept[i].Round == entry.Round {
		x.kept[i].Admitted = entry.Admitted
	}
}

// bounds lists those of the local days that have had rows.
func (x *windowIndex) bounds() (all []int64) {
	for _, period := range x.late {
		all = append(all, period.Start, period.End)
	}
	for _, pane := range x.kept {
		all = append(all, pane.Start)
	}
	for window := range x.all {
		all = append(all, window.Start, window.End)
	}
	return all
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
	if x.shape.Size == 0 {
		return nil
	}
	saved := &ledger.Windows{
		Shape: x.shape, Closed: x.closed, Sparse: true, Late: slices.Clone(x.late), Recent: x.recent, Backfilling: x.backfilling, Kept: slices.Clone(x.kept),
	}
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
