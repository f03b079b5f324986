package pipeline_test

import (
	"bytes"
	"flag"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/pipeline/internal/recording"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

var newSample = flag.String("new-sample", "", "write a sample of today's stored formats into this new folder of testdata/stored")

// sampleModels is what the rounds of eventful release, and then round 6.
var sampleModels = [][]float64{{1.5}, {6.75}, {11.875}, {6.75}, {10.375}, {13.1875}}

func TestWriteNewSample(t *testing.T) {
	dir := t.TempDir()
	if *newSample != "" {
		dir = filepath.Join("testdata", "stored", *newSample)
		require.NoDirExists(t, dir, "a stored sample never changes")
	}
	config := withStores(goal(2))
	config.Rule, config.Checkpoints = momentum(t), fileState(t, filepath.Join(dir, "state"))
	eventful(t, config)
	var entries, rounds bytes.Buffer
	require.NoError(t, config.Ledger.Read(t.Context(), 0, func(entry []byte, _ int64) error {
		entries.Write(entry)
		return entries.WriteByte('\n')
	}))
	_, _, err := pipeline.Record(t.Context(), config, pipeline.Selection{}, &rounds)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "ledger.jsonl"), entries.Bytes(), 0o644))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "rounds.recording"), rounds.Bytes(), 0o644))
	checkSample(t, dir)
}

func TestStoredSamplesOpen(t *testing.T) {
	samples, err := filepath.Glob("testdata/stored/*")
	require.NoError(t, err)
	require.NotEmpty(t, samples)
	for _, dir := range samples {
		t.Run(filepath.Base(dir), func(t *testing.T) { checkSample(t, dir) })
	}
}

func checkSample(t *testing.T, dir string) {
	path := filepath.Join(dir, "rounds.recording")
	recorded, err := pipeline.OpenRecording(path)
	require.NoError(t, err)
	defer recorded.Close()
	r := new(replayed)
	require.NoError(t, recorded.Replay(t.Context(), pipeline.Config{Logger: quietLogger}, r.options(pipeline.Selection{}, pipeline.Trial{})))
	assert.Equal(t, sampleModels[:5], models(r.memory.Values()))

	state := t.TempDir()
	require.NoError(t, os.CopyFS(state, os.DirFS(filepath.Join(dir, "state"))))
	config := pipeline.Config{Source: recordsOf(t, path), Rounds: pipeline.Rounds{Goal: 2}, Rule: momentum(t)}
	config.Ledger, config.Checkpoints = new(pipeline.MemoryLedger), fileState(t, state)
	entries, err := os.ReadFile(filepath.Join(dir, "ledger.jsonl"))
	require.NoError(t, err)
	for entry := range bytes.Lines(entries) {
		require.NoError(t, config.Ledger.Append(t.Context(), bytes.TrimSpace(entry)))
	}
	// The first checkpoint has a waiting update, an unfinished one and an id.
	for later := int64(2); later <= 5; later++ {
		require.NoError(t, config.Checkpoints[0].Remove(t.Context(), later))
	}
	d := drive(t, config)
	send(t, d, named(update("a", 0, 99), "x"), update("d", 6, 1))
	assert.Equal(t, sampleModels, models(d.Releases()))
	assert.Equal(t, []schemas.Reason{schemas.ReasonDuplicate}, reasons(d.Rejected()))
}

func recordsOf(t *testing.T, path string) *sources.Memory {
	file, err := recording.Open(path)
	require.NoError(t, err)
	defer file.Close()
	source := sources.NewMemory(1)
	for _, part := range file.Partitions {
		batch, err := file.Read(t.Context(), sources.Request{Partition: part.Partition})
		require.NoError(t, err)
		for _, record := range batch.Records {
			source.Append(part.Index, record)
		}
	}
	return source
}
