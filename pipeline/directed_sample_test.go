package pipeline_test

import (
	"bytes"
	"flag"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/pipeline/devices"
	past "github.com/fedstreamer/streamer/pipeline/replay"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

var newDirectedSample = flag.String("new-directed-sample", "", "write testdata/directed/NAME")

func directedSample(t *testing.T, state string) pipeline.Config {
	config := gated(devices.Rollback)
	config.Rounds.MinSeparation, config.Rule, config.Checkpoints = 3, momentum(t), fileState(t, state)
	config.Devices.Evaluation.Goal = 2
	return config
}

// A ledger holds only the positions of these, so the test of a sample sends them again.
var (
	directedUpdates = []schemas.ClientUpdate{update("a", 1, 1), update("b", 2, 1), update("c", 3, 1)}
	directedReports = []schemas.ClientUpdate{scored("x", 2, 1), scored("y", 2, 0.5), scored("x", 3, 0)}
)

func TestWriteNewDirectedSample(t *testing.T) {
	dir := t.TempDir()
	if *newDirectedSample != "" {
		dir = filepath.Join("testdata", "directed", *newDirectedSample)
		require.NoDirExists(t, dir, "a stored sample never changes")
	}
	config := directedSample(t, filepath.Join(dir, "state"))
	d := drive(t, config)
	told(t, d, "a")
	send(t, d, directedUpdates[0])
	_, err := past.Promote(t.Context(), config.ForReplay(), 1)
	require.NoError(t, err)
	block(t, config, d, "bad")
	send(t, d, directedUpdates[1])
	measure(t, d, directedReports[:2]...)
	send(t, d, directedUpdates[2])
	require.NoError(t, d.Advance(10*time.Second))
	measure(t, d, directedReports[2])
	require.Equal(t, []string{"evaluate 3", "blocked"}, told(t, d, "y", "bad"))
	var entries bytes.Buffer
	require.NoError(t, config.Ledger.Read(t.Context(), 0, func(entry []byte, _ int64) error {
		entries.Write(entry)
		return entries.WriteByte('\n')
	}))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "ledger.jsonl"), entries.Bytes(), 0o644))
	checkDirectedSample(t, dir)
}

func TestStoredDirectedSamplesGoOn(t *testing.T) {
	samples, err := filepath.Glob("testdata/directed/*")
	require.NoError(t, err)
	require.NotEmpty(t, samples)
	for _, dir := range samples {
		checkDirectedSample(t, dir)
	}
}

func checkDirectedSample(t *testing.T, dir string) {
	for _, withCheckpoints := range []bool{true, false} {
		state := t.TempDir()
		if withCheckpoints {
			require.NoError(t, os.CopyFS(state, os.DirFS(filepath.Join(dir, "state"))))
		}
		config := directedSample(t, state)
		entries, err := os.ReadFile(filepath.Join(dir, "ledger.jsonl"))
		require.NoError(t, err)
		for entry := range bytes.Lines(entries) {
			require.NoError(t, config.Ledger.Append(t.Context(), bytes.TrimSpace(entry)))
		}
		fill(t, config.Reports.(*sources.Memory), 0, directedReports...)
		// The ledger knows its source by the records' times too.
		began := time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC).UnixMilli()
		for i, u := range directedUpdates {
			config.Source.(*sources.Memory).Append(0, sources.Record{Value: encode(t, u), Timestamp: began + int64(min(i, 1))*1000})
		}
		if withCheckpoints {
			expireAll(config)
		}
		d := drive(t, config)
		assert.Equal(t, int64(2), checkIn(t, d, "y").ID)
		send(t, d, update("b", 4, 1), update("bad", 4, 1))
		assert.Equal(t, []schemas.Reason{"resting", "blocked"}, reasons(d.Rejected()))
		measure(t, d, scored("y", 3, 1))
		assert.Equal(t, map[int64]any{2: 0.75, 3: 0.5}, accuracies(d))
		assert.Equal(t, []float64{2.5}, lastModel(d.Promoted()))
		assert.Equal(t, []float64{2.5}, lastModel(d.Releases()), "release 3 fails, and is rolled back")
		if !withCheckpoints {
			replayed := replay(t, config, pipeline.Selection{}, pipeline.Trial{}).memory.Values()
			assert.Equal(t, []int64{1, 2, 3, 4}, keys(replayed))
			assert.Equal(t, []float64{2.5}, lastModel(replayed))
		}
	}
}
