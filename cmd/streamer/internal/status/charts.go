package status

import (
	"context"
	"encoding/json"
	"io"
	"maps"
	"math"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fedstreamer/streamer/executor/analytics"
	"github.com/fedstreamer/streamer/internal/system/atomicfile"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
)

// The page's size follows these, and not the number of rounds.
const (
	maxSeries = 32
	maxPoints = 400
	maxName   = 200

	chartsVersion = 1
)

// charts is a release manager that keeps each metric's course over the rounds.
type charts struct {
	mutex sync.Mutex
	data  chartData
	// dirty is set while there is something to save.
	dirty atomic.Bool
	// revision counts the changes, and marked the marks of each kind, since the process started.
	revision atomic.Int64
	marked   map[string]int64
	queries  []analytics.Query
}

type chartData struct {
	Version int       `json:"version"`
	Round   int64     `json:"round"`
	Series  seriesSet `json:"series"`
	// Began is when round 1 closed, which tells one run from another.
	Began time.Time `json:"began,omitzero"`
	// Shares has the share of each round's updates that was wasted.
	Shares seriesSet `json:"shares,omitempty"`
	// Evaluations has each metric by release, up to the release Evaluated.
	Evaluations seriesSet         `json:"evaluations,omitempty"`
	Evaluated   int64             `json:"evaluated,omitempty"`
	Marks       map[string][]mark `json:"marks,omitempty"`
	Results     results           `json:"results,omitzero"`
}

type seriesSet map[string]*series

// series has a point for each Width rounds.
type series struct {
	Width  int64   `json:"width"`
	Points []point `json:"points"`
	Latest float64 `json:"latest"`
}

// point keeps the extremes beside the mean, so that no spike is averaged away.
type point struct {
	Round int64   `json:"round"`
	Count int64   `json:"count"`
	Mean  float64 `json:"mean"`
	Min   float64 `json:"min"`
	Max   float64 `json:"max"`
}

func newChartData() chartData {
	return chartData{Version: chartsVersion, Series: seriesSet{}, Evaluations: seriesSet{}, Shares: seriesSet{}, Marks: map[string][]mark{}}
}

func newCharts() *charts { return &charts{data: newChartData(), marked: map[string]int64{}} }

func (c *charts) Release(ctx context.Context, value, key any) error {
	round, _ := key.(int64)
	tree, _ := value.(map[string]any)
	occasion, _ := sinks.OccasionOf(ctx)
	c.mutex.Lock()
	defer c.mutex.Unlock()
	// A recovery may tell of the same round 1 again, and would not repeat the evaluations.
	if round == 1 && !occasion.Time.Equal(c.data.Began) {
		c.data = newChartData()
		c.data.Began = occasion.Time
	}
	if round <= c.data.Round {
		return nil
	}
	c.data.Round = round
	c.noteChange()
	c.data.Results = c.data.Results.with(tree, c.queries)
	var wasted float64
	// Stats come first, so that devices cannot crowd them out with metrics.
	for _, part := range []string{"stats", "metrics"} {
		for _, leaf := range schemas.Flatten(tree[part]) {
			name := part + "/" + leaf.Path.String()
			number, ok := asNumber(leaf.Value)
			reason, isRejection := strings.CutPrefix(name, "stats/rejected/")
			if ok && !isRejection {
				c.data.Series.add(name, round, number)
			} else if ok && isWaste(schemas.Reason(reason)) {
				wasted += number
			}
		}
	}
	stats, _ := tree["stats"].(map[string]any)
	if counted, ok := asNumber(stats["clients"]); ok && counted > 0 {
		c.data.Shares.add("wasted", round, wasted/(wasted+counted))
	}
	if to, is := stats["rolled_back_to"].(int64); is {
		c.addMark(rolledBack, mark{Round: round, To: to})
	}
	return nil
}

func (c *charts) noteChange() {
	c.revision.Add(1)
	c.dirty.Store(true)
}

func (c *charts) markedSoFar() map[string]int64 {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return maps.Clone(c.marked)
}

// newestWindow is nil if none has been released, or if the file was of a run that got past the open round.
func (c *charts) newestWindow(open int64) *windowResult {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if windows := c.data.Results.Windows; len(windows) > 0 && c.data.Round <= open {
		return &windows[len(windows)-1]
	}
	return nil
}

func asNumber(leaf any) (number float64, ok bool) {
	switch value := leaf.(type) {
	case float64:
		number = value
	case int64:
		number = float64(value)
	default:
		return 0, false
	}
	return number, !math.IsNaN(number) && !math.IsInf(number, 0)
}

func (set seriesSet) add(name string, round int64, value float64) {
	s := set[name]
	if s == nil {
		if len(set) >= maxSeries || len(name) > maxName {
			return
		}
		s = &series{Width: 1}
		set[name] = s
	}
	s.Latest = value
	s.push(point{round, 1, value, value, value})
	for len(s.Points) > maxPoints {
		points := s.Points
		s.Width, s.Points = 2*s.Width, nil
		for _, p := range points {
			s.push(p)
		}
	}
}

func (s *series) push(p point) {
	if n := len(s.Points); n > 0 && s.Points[n-1].Round/s.Width == p.Round/s.Width {
		last := &s.Points[n-1]
		share := float64(p.Count) / float64(last.Count+p.Count)
		*last = point{p.Round, last.Count + p.Count, last.Mean*(1-share) + p.Mean*share, min(last.Min, p.Min), max(last.Max, p.Max)}
		return
	}
	s.Points = append(s.Points, p)
}

// clone leaves out what only a damaged file could hold.
func (set seriesSet) clone() seriesSet {
	cloned := seriesSet{}
	for name, s := range set {
		if s != nil && s.Width > 0 && len(s.Points) > 0 {
			cloned[name] = &series{Width: s.Width, Points: slices.Clone(s.Points), Latest: s.Latest}
		}
	}
	return cloned
}

// clone gives data with no nil map.
func (d chartData) clone() chartData {
	marks := map[string][]mark{}
	for _, kind := range []string{promoted, failed, rolledBack} {
		if len(d.Marks[kind]) > 0 {
			marks[kind] = d.Marks[kind]
		}
	}
	d.Series, d.Shares, d.Evaluations, d.Marks = d.Series.clone(), d.Shares.clone(), d.Evaluations.clone(), marks
	return d
}

// snapshot shares nothing that changes with the charts.
func (c *charts) snapshot() chartData {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return c.data.clone()
}

// load starts empty if the file will not do, since it only saves the charts' past.
func (c *charts) load(path string) {
	var data chartData
	text, err := os.ReadFile(path)
	if err != nil || json.Unmarshal(text, &data) != nil || data.Version != chartsVersion {
		return
	}
	c.data = data.clone()
}

func (c *charts) save(path string) error {
	if !c.dirty.Swap(false) {
		return nil
	}
	return atomicfile.Write(path, func(w io.Writer) error { return json.NewEncoder(w).Encode(c.snapshot()) })
}
