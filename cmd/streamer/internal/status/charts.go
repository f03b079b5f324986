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

	"github.com/fedstreamer/streamer/internal/system/atomicfile"
	"github.com/fedstreamer/streamer/schemas"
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
}

type chartData struct {
	Version int                `json:"version"`
	Round   int64              `json:"round"`
	Series  map[string]*series `json:"series"`
}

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

func (c *charts) Release(_ context.Context, value, key any) error {
	round, _ := key.(int64)
	tree, _ := value.(map[string]any)
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.data.Series == nil || round == 1 {
		c.data = chartData{Version: chartsVersion, Series: map[string]*series{}}
	}
	if round <= c.data.Round {
		return nil
	}
	c.data.Round = round
	c.dirty.Store(true)
	// Stats come first, so that devices cannot crowd them out with metrics.
	for _, part := range []string{"stats", "metrics"} {
		for _, leaf := range schemas.Flatten(tree[part]) {
			name := part + "/" + leaf.Path.String()
			if number, ok := asNumber(leaf.Value); ok && !strings.HasPrefix(name, "stats/rejected/") && len(name) <= maxName {
				c.add(name, round, number)
			}
		}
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

func (c *charts) add(name string, round int64, value float64) {
	s := c.data.Series[name]
	if s == nil {
		if len(c.data.Series) == maxSeries {
			return
		}
		s = &series{Width: 1}
		c.data.Series[name] = s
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

// snapshot shares nothing with the charts.
func (c *charts) snapshot() chartData {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	data := c.data
	data.Series = maps.Clone(data.Series)
	for name, s := range data.Series {
		data.Series[name] = &series{Width: s.Width, Points: slices.Clone(s.Points), Latest: s.Latest}
	}
	return data
}

// load starts empty if the file will not do, since it only saves the charts' past.
func (c *charts) load(path string) {
	var data chartData
	text, err := os.ReadFile(path)
	if err != nil || json.Unmarshal(text, &data) != nil || data.Version != chartsVersion {
		return
	}
	maps.DeleteFunc(data.Series, func(_ string, s *series) bool { return s == nil || s.Width < 1 })
	c.data = data
}

func (c *charts) save(path string) error {
	if !c.dirty.Swap(false) {
		return nil
	}
	return atomicfile.Write(path, func(w io.Writer) error { return json.NewEncoder(w).Encode(c.snapshot()) })
}
