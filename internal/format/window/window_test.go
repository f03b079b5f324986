package window

import (
	"iter"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestALocalDayRunsFromItsFirstInstant(t *testing.T) {
	// These skip midnight, repeat it, skip a day, and shift by half an hour.
	for _, name := range []string{"Europe/Berlin", "America/Sao_Paulo", "America/Havana", "Pacific/Apia", "Australia/Lord_Howe", "Pacific/Kiritimati"} {
		zone, err := time.LoadLocation(name)
		require.NoError(t, err)
		days, err := NewGrid(Day, name)
		require.NoError(t, err)
		weeks, _ := NewGrid(Week, name)
		date := func(t int64) string { return time.UnixMilli(t).In(zone).Format(time.DateOnly) }
		for _, year := range []int{1969, 2011, 2040, 2041} {
			for at := time.Date(year, 1, 1, 0, 0, 0, 0, time.UTC); at.Year() == year; at = at.Add(7 * time.Hour) {
				now := at.UnixMilli()
				start, end := days.Around(now)
				require.Equal(t, []string{date(now), date(now)}, []string{date(start), date(end - 1)}, "%s at %v", name, at)
				require.True(t, date(start-1) < date(now) && date(now) < date(end), "%s at %v", name, at)
				start, end = weeks.Around(now)
				require.True(t, start <= now && now < end)
				require.Equal(t, time.Monday, time.UnixMilli(start).In(zone).Weekday())
			}
		}
	}
}

func TestABoundThatWasUsedOutlastsAChangeOfRules(t *testing.T) {
	grid, err := NewGrid(Day, "Europe/Berlin")
	require.NoError(t, err)
	start, end := grid.Around(0)
	used := end + time.Hour.Milliseconds()
	grid.Pin(used)
	first, second := grid.Around(end)
	assert.Equal(t, []int64{start, used}, []int64{first, second})
}

// trees is a form whose summaries show the order in which they were merged.
type trees struct{}

type tree struct {
	text    string
	devices []uint64
}

func (*trees) SetWindow(Window)    {}
func (*trees) NewRunning() Running { return nil }
func (*trees) Zero() any           { return new(tree) }

func (*trees) Absorb(earlier, later any) {
	earlier.(*tree).text += "(" + later.(*tree).text + ")"
}

func (*trees) Prepend(pane, later any) any {
	return &tree{text: pane.(*tree).text + "[" + later.(*tree).text + "]"}
}

func (*trees) Devices(summary any) iter.Seq[uint64] { return slices.Values(summary.(*tree).devices) }

func paneOf(round int64) *tree {
	return &tree{text: string(rune('a' + round)), devices: []uint64{0, uint64(round/2 + 1)}}
}

func TestAWindowIsTheSameWhateverWasMergedBefore(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	var used Panes
	for round := range int64(30) {
		used.Add(round, round, paneOf(round))
	}
	for range 500 {
		var fresh Panes
		var panes []int64
		first, earlier, devices := random.Int64N(15), 0, map[int64]bool{}
		for round := first; round < first+15; round++ {
			if random.IntN(20) > 0 {
				panes, devices[round/2] = append(panes, round), true
				fresh.Add(round, round, paneOf(round))
				if round < 15 {
					earlier++
				}
			}
		}
		want, _ := fresh.Merge(new(trees), panes, earlier)
		got, count := used.Merge(new(trees), panes, earlier)
		require.Equal(t, want, got)
		require.Equal(t, len(devices)+1, count)
	}
}

// counting is trees with no text, which would grow with the window.
type counting struct {
	trees
	merges int
}

func (f *counting) Absorb(_, _ any) { f.merges++ }

func (f *counting) Prepend(_, _ any) any {
	f.merges++
	return f.Zero()
}

func TestAWindowTakesAFewMergesHoweverManyOverlap(t *testing.T) {
	for _, overlap := range []int64{2, 10, 100, 1000} {
		var panes Panes
		var window []int64
		form := new(counting)
		for round := range 4 * overlap {
			panes.Add(round, round, paneOf(round))
			window = append(window[max(0, int64(len(window))+1-overlap):], round)
			panes.Merge(form, window, len(window)-1-int(round%overlap))
		}
		assert.LessOrEqual(t, form.merges, int(4*4*overlap), overlap)
	}
}
