package window

import (
	"errors"
	"time"
	_ "time/tzdata" // Containers seldom have the zones.
)

// Lengths that have names.
const (
	Day  = 24 * time.Hour
	Week = 7 * Day
)

// firstMonday is the number of 5 January 1970 among the days since the epoch.
const firstMonday = 4

// Grid cuts time into numbered panes. It is for one goroutine.
type Grid struct {
	size int64
	// zone is nil unless panes are local days. Pane 0 then starts on day first.
	zone        *time.Location
	days, first int64
	// pinned has the starts that differ from those of the zone's rules.
	pinned map[int64]int64
	// The last pane that was asked for is likely to be the next.
	lastNumber, lastStart, lastEnd int64
}

// NewGrid counts panes from the Unix epoch. With a zone their size must be whole days,
// and weeks start on Monday.
func NewGrid(size time.Duration, zone string) (*Grid, error) {
	g := &Grid{size: size.Milliseconds()}
	if zone == "" {
		return g, nil
	}
	if zone == "Local" {
		return nil, errors.New("the local zone differs from one machine to the next")
	}
	g.days, g.pinned = int64(size/Day), map[int64]int64{}
	if size%Week == 0 {
		g.first = firstMonday
	}
	var err error
	g.zone, err = time.LoadLocation(zone)
	return g, err
}

// Aligned reports whether, in a zone, each bound of a grid is one of a finer grid whose size divides its own.
func Aligned(finer, coarser time.Duration) bool {
	return coarser%Week != 0 || finer%Week == 0 || (firstMonday*Day)%finer == 0
}

// Around gives the bounds of the pane that holds a time.
func (g *Grid) Around(t int64) (start, end int64) {
	g.Number(t)
	return g.lastStart, g.lastEnd
}

// Number gives that of the pane that holds a time.
func (g *Grid) Number(t int64) int64 {
	if t >= g.lastStart && t < g.lastEnd {
		return g.lastNumber
	}
	n := FloorDivide(t-g.first*Day.Milliseconds(), g.size)
	for g.Start(n) > t {
		n--
	}
	for g.Start(n+1) <= t {
		n++
	}
	g.lastNumber, g.lastStart, g.lastEnd = n, g.Start(n), g.Start(n+1)
	return n
}

// Start gives that of a pane.
func (g *Grid) Start(number int64) int64 {
	if g.zone == nil {
		return number * g.size
	}
	if start, isPinned := g.pinned[number]; isPinned {
		return start
	}
	return g.startOfDay(g.first + number*g.days)
}

// startOfDay gives the first instant of a local day. Some zones skip midnight or have it
// twice, and time.Date does not say which instant it then takes.
func (g *Grid) startOfDay(day int64) int64 {
	midnight := day * Day.Milliseconds()
	// No zone is a day ahead of UTC.
	for from := time.UnixMilli(midnight).Add(-Day).In(g.zone); ; {
		_, offset := from.Zone()
		_, change := from.ZoneBounds()
		start := max(midnight-int64(offset)*1000, from.UnixMilli())
		if change.IsZero() || start < change.UnixMilli() || !change.After(from) {
			return start
		}
		from = change
	}
}

// Pin moves the nearest bound to one that has been used, since a zone's rules can change.
func (g *Grid) Pin(bound int64) {
	if g.zone == nil {
		return
	}
	if n := g.Number(bound + g.size/2); g.Start(n) != bound {
		g.pinned[n], g.lastEnd = bound, g.lastStart
	}
}

// FloorDivide rounds down, also before the epoch.
func FloorDivide(a, b int64) int64 { return (a - (a%b+b)%b) / b }
