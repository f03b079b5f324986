package replay

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
)

// Window holds its start but not its end.
type Window struct{ Start, End time.Time }

// windowIn reads the bounds in a round's stats. It is zero in training.
func windowIn(stats map[string]any) Window {
	bound := func(name string) time.Time {
		text, _ := stats[name].(string)
		at, _ := time.Parse(time.RFC3339Nano, text)
		return at.UTC()
	}
	return Window{bound("window_start"), bound("window_end")}
}

func windowOf(period ledger.Period) Window {
	return Window{time.UnixMilli(period.Start).UTC(), time.UnixMilli(period.End).UTC()}
}

func (w Window) period() ledger.Period {
	return ledger.Period{Start: w.Start.UnixMilli(), End: w.End.UnixMilli()}
}

func (w Window) overlaps(periods ...ledger.Period) bool {
	own := w.period()
	return slices.ContainsFunc(periods, func(p ledger.Period) bool { return p.Start < own.End && own.Start < p.End })
}

func (w Window) compare(other Window) int {
	return cmp.Or(w.Start.Compare(other.Start), w.End.Compare(other.End))
}

// releasedWindow is a round of the ledger that holds a window.
type releasedWindow struct {
	round int64
	Window
}

// selectedWindows lists the rounds from first to last, if they are windows.
func (s span) selectedWindows() []releasedWindow {
	return slices.DeleteFunc(slices.Clone(s.windows), func(w releasedWindow) bool { return w.round < s.first || w.round > s.last })
}

// selectedPeriods gives the times that those windows cover, in order.
func (s span) selectedPeriods() (periods []ledger.Period) {
	for _, window := range slices.SortedFunc(maps.Keys(s.lastRevisions()), Window.compare) {
		period := window.period()
		if last := len(periods) - 1; last >= 0 && period.Start <= periods[last].End {
			periods[last].End = max(periods[last].End, period.End)
		} else {
			periods = append(periods, period)
		}
	}
	return periods
}

// lastRevisions gives the last selected round of each window.
func (s span) lastRevisions() map[Window]int64 {
	last := map[Window]int64{}
	for _, released := range s.selectedWindows() {
		last[released.Window] = released.round
	}
	return last
}

// extent runs from the start of the earliest selected window to the end of the latest.
func (s span) extent() ledger.Period {
	extent := ledger.Period{Start: math.MaxInt64, End: math.MinInt64}
	for _, released := range s.selectedWindows() {
		period := released.period()
		extent.Start, extent.End = min(extent.Start, period.Start), max(extent.End, period.End)
	}
	return extent
}

// unfinishedNow gives the event times whose rows a log that is read to its end may still lack.
func (s span) unfinishedNow() []ledger.Period {
	return []ledger.Period{{Start: max(s.extent().End, s.now().UnixMilli()), End: math.MaxInt64}}
}

// unfinishedAtLast gives the event times whose rows may lie after what the last selected round had read.
func (s span) unfinishedAtLast() []ledger.Period {
	end := s.extent().End
	unfinished := []ledger.Period{{Start: end, End: math.MaxInt64}}
	revised := s.lastRevisions()
	for _, later := range s.windows {
		// A window that is only amended later was whole at the time.
		if later.round > s.last && later.period().End <= end && revised[later.Window] == 0 {
			unfinished = append(unfinished, later.period())
		}
	}
	return unfinished
}
