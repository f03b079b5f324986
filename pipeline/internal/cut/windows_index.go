package cut

import (
	"fmt"
	"maps"
	"slices"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
)

// windowIndex is the open windows as the ledger has them. Its size is 0 until the first release.
type windowIndex struct {
	size, closed int64
	open         map[int64]ledger.Window
}

func (x *windowIndex) apply(changes *ledger.Windows) error {
	if changes == nil {
		return nil
	}
	if x.open == nil {
		x.open = map[int64]ledger.Window{}
	}
	x.size, x.closed = changes.Size, changes.Closed
	for _, start := range changes.Done {
		delete(x.open, start)
	}
	for _, window := range changes.Open {
		if slices.ContainsFunc(window.Parts, func(part ledger.Part) bool { return len(part.Spans) == 0 }) {
			return fmt.Errorf("the index of the window from %s is damaged", timeText(window.Start))
		}
		x.open[window.Start] = window
	}
	return nil
}

func (x *windowIndex) save() *ledger.Windows {
	if x.size == 0 {
		return nil
	}
	saved := &ledger.Windows{Size: x.size, Closed: x.closed}
	for _, start := range slices.Sorted(maps.Keys(x.open)) {
		saved.Open = append(saved.Open, x.open[start])
	}
	return saved
}
