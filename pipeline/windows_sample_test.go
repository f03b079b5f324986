package pipeline_test

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/testkit/rowtest"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/sinks"
)

var newSlidingSample = flag.String("new-sliding-sample", "", "write testdata/sliding/NAME")

// slidingSample gives the last two of Berlin's days each day, and amends them for a week.
func slidingSample(t *testing.T, state string) pipeline.Config {
	const day = 24 * time.Hour
	config := hourly(t, 0)
	config.Rounds = pipeline.Rounds{Mode: "window", Window: 2 * day, Slide: day, Zone: "Europe/Berlin", AmendFor: 7 * day, Idle: time.Hour}
	config.Rule, config.Checkpoints = queryOf(t, 2*day, "count", "sum(v)"), fileState(t, state)
	return config
}

// loadDay has two devices send a value on a day of March 1999. Clocks went forward on the 28th.
func loadDay(t *testing.T, config pipeline.Config, day int, v float64) {
	noon := time.Date(1999, 3, day, 12, 0, 0, 0, time.UTC)
	load(t, config, 0, rowtest.Row{"client_id": "a", "time": noon, "v": v}, rowtest.Row{"client_id": "b", "time": noon, "v": 0.0})
}

// A ledger holds only the positions of these, so the test of a sample sends them again.
// The last two are late. The sample has amended one, and the other waits.
var slidingDays = []struct {
	day int
	v   float64
}{{27, 1}, {28, 10}, {29, 100}, {27, 2}, {28, 20}}

func TestWriteNewSlidingSample(t *testing.T) {
	dir := t.TempDir()
	if *newSlidingSample != "" {
		dir = filepath.Join("testdata", "sliding", *newSlidingSample)
		require.NoDirExists(t, dir, "a stored sample never changes")
	}
	config := slidingSample(t, filepath.Join(dir, "state"))
	d := drive(t, config)
	for i, sent := range slidingDays {
		loadDay(t, config, sent.day, sent.v)
		require.NoError(t, d.Advance(time.Second))
		if i == 3 {
			require.NoError(t, d.Advance(time.Hour))
		}
	}
	require.NoError(t, d.Advance(10*time.Minute))
	d.Close()
	var entries bytes.Buffer
	require.NoError(t, config.Ledger.Read(t.Context(), 0, func(entry []byte, _ int64) error {
		entries.Write(entry)
		return entries.WriteByte('\n')
	}))
	require.Contains(t, entries.String(), `"stale":true,"late":2`)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "ledger.jsonl"), entries.Bytes(), 0o644))
	checkSlidingSample(t, dir)
}

func TestStoredSlidingSamplesGoOn(t *testing.T) {
	samples, err := filepath.Glob("testdata/sliding/*")
	require.NoError(t, err)
	require.NotEmpty(t, samples)
	for _, dir := range samples {
		checkSlidingSample(t, dir)
	}
}

func checkSlidingSample(t *testing.T, dir string) {
	want := []string{
		"25T23 27T23 r0 1", "26T23 28T22 r0 11", "25T23 27T23 r1 3", "27T23 29T22 r0 110", "26T23 28T22 r1 13",
		"26T23 28T22 r2 33", "27T23 29T22 r1 130", "28T22 30T22 r0 1100", "29T22 31T22 r0 1000",
	}
	for _, withCheckpoints := range []bool{true, false} {
		state := t.TempDir()
		if withCheckpoints {
			require.NoError(t, os.CopyFS(state, os.DirFS(filepath.Join(dir, "state"))))
		}
		config := slidingSample(t, state)
		entries, err := os.ReadFile(filepath.Join(dir, "ledger.jsonl"))
		require.NoError(t, err)
		for entry := range bytes.Lines(entries) {
			require.NoError(t, config.Ledger.Append(t.Context(), bytes.TrimSpace(entry)))
		}
		for _, sent := range slidingDays {
			loadDay(t, config, sent.day, sent.v)
		}
		loadDay(t, config, 30, 1000)
		_, released := runToEnd(t, config)
		assert.Equal(t, want[5:], toldDays(t, released[len(released)-4:]))
		assert.Equal(t, want, toldDays(t, replay(t, config, pipeline.Selection{}, pipeline.Trial{}).memory.Values()))
		for from := range want {
			assert.Equal(t, want[from:], toldDays(t, replayRecorded(t, config, int64(from+1))))
		}
	}
}

// toldDays describes each release by its bounds, its revision and its sum.
func toldDays(t *testing.T, releases []sinks.KeyedValue) (all []string) {
	for _, release := range releases {
		cells := rowtest.Cells(t, release.Value, "window_start", "window_end", "revision", "v_sum")[0]
		all = append(all, fmt.Sprintf("%s %s r%v %v", cells[0].(time.Time).Format("02T15"), cells[1].(time.Time).Format("02T15"), cells[2], cells[3]))
	}
	return all
}
