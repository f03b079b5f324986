package pipeline_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/internal/format/masking"
	"github.com/fedstreamer/streamer/pipeline"
	past "github.com/fedstreamer/streamer/pipeline/replay"
	"github.com/fedstreamer/streamer/sources"
)

var newSecureSample = flag.String("new-secure-sample", "", "write testdata/secure/NAME")

func secureSample(t *testing.T, state string) *secureJob {
	j := newSecureJob(t, pipeline.Rounds{Mode: "async", Goal: 2, MaxStaleness: 1, Staleness: "none"}, nil)
	j.config.Checkpoints, j.config.CheckpointEvery = fileState(t, state), time.Nanosecond
	return j
}

// secureTopics is what a sample has beside its ledger. Masks are random, so its test cannot make them again.
type secureTopics struct {
	Updates, Answers [][]byte
	// Stale is an update for round 3 that the sample's pipeline has not read.
	Stale []byte
}

func TestWriteNewSecureSample(t *testing.T) {
	dir := t.TempDir()
	if *newSecureSample != "" {
		dir = filepath.Join("testdata", "secure", *newSecureSample)
		require.NoDirExists(t, dir, "a stored sample never changes")
	}
	j := secureSample(t, filepath.Join(dir, "state")).start()
	var topics secureTopics
	// Round 3 has an update of round 2.
	for i, round := range []int64{1, 1, 2, 2, 2, 3} {
		value := encode(t, j.masked(string(rune('a'+i)), round, float64(i)))
		topics.Updates = append(topics.Updates, value)
		appendValues(j.config, value)
		require.NoError(t, j.d.Advance(time.Second))
	}
	topics.Stale = encode(t, j.masked("slow", 3, 1))
	j.d.Close()

	var entries, recording bytes.Buffer
	require.NoError(t, j.config.Ledger.Read(t.Context(), 0, func(entry []byte, _ int64) error {
		entries.Write(entry)
		return entries.WriteByte('\n')
	}))
	require.Contains(t, entries.String(), `"kind":"intent"`)
	require.NoError(t, j.config.Answers.Read(t.Context(), 0, func(answer []byte, _ int64) error {
		topics.Answers = append(topics.Answers, bytes.Clone(answer))
		return nil
	}))
	_, _, err := past.Record(t.Context(), j.config.ForReplay(), past.Selection{}, &recording)
	require.NoError(t, err)
	stored, err := json.MarshalIndent(topics, "", "  ")
	require.NoError(t, err)
	for name, data := range map[string][]byte{
		"ledger.jsonl": entries.Bytes(), "rounds.recording": recording.Bytes(), "topics.json": stored, "task.json": j.config.Rule.(*training.Rule).Secure(),
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), data, 0o644))
	}
	checkSecureSample(t, dir)
}

func appendValues(config pipeline.Config, values ...[]byte) {
	for _, value := range values {
		config.Source.(*sources.Memory).Append(0, sources.Record{Value: value})
	}
}

func TestStoredSecureSamplesGoOn(t *testing.T) {
	samples, err := filepath.Glob("testdata/secure/*")
	require.NoError(t, err)
	require.NotEmpty(t, samples)
	for _, dir := range samples {
		checkSecureSample(t, dir)
	}
}

func checkSecureSample(t *testing.T, dir string) {
	want := [][]float64{{10.5}, {13}, {17.5}}
	recording, err := past.OpenRecording(filepath.Join(dir, "rounds.recording"))
	require.NoError(t, err)
	defer recording.Close()
	recorded := new(replayed)
	require.NoError(t, recording.Replay(t.Context(), past.Config{}, recorded.options(pipeline.Selection{}, pipeline.Trial{})))
	assert.Equal(t, want, models(recorded.memory.Values()))

	for _, withCheckpoints := range []bool{true, false} {
		state := t.TempDir()
		if withCheckpoints {
			require.NoError(t, os.CopyFS(state, os.DirFS(filepath.Join(dir, "state"))))
		}
		j, topics := openSecureSample(t, dir, state)
		var asked masking.Request
		j.Intercept = func(request *http.Request, _ func() *http.Response) (*http.Response, error) {
			require.NoError(t, json.NewDecoder(request.Body).Decode(&asked))
			return nil, errors.New("the sample has no helper")
		}
		assert.Equal(t, recorded.memory.Values(), replay(t, j.config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())
		if withCheckpoints {
			expireAll(j.config)
		}
		assert.Equal(t, want[2], lastModel(j.start().d.Releases()))
		assert.Empty(t, asked.Reports)

		// Only a leader that knows an earlier model's digest goes on to ask about this seal.
		appendValues(j.config, topics.Stale)
		require.ErrorContains(t, j.d.Advance(time.Second), "cannot ask the helper")
		assert.Equal(t, []int64{4, 3}, []int64{asked.Round, asked.Answered})
		assert.Empty(t, j.d.Rejected())
	}
}

func openSecureSample(t *testing.T, dir, state string) (j *secureJob, topics secureTopics) {
	read := func(name string) []byte {
		data, err := os.ReadFile(filepath.Join(dir, name))
		require.NoError(t, err)
		return data
	}
	j = secureSample(t, state)
	j.settings.Secure = read("task.json")
	j.config.Rule = ruleOf(t, j.settings)
	for entry := range bytes.Lines(read("ledger.jsonl")) {
		require.NoError(t, j.config.Ledger.Append(t.Context(), bytes.TrimSpace(entry)))
	}
	require.NoError(t, json.Unmarshal(read("topics.json"), &topics))
	appendValues(j.config, topics.Updates...)
	for _, answer := range topics.Answers {
		require.NoError(t, j.config.Answers.Append(t.Context(), answer))
	}
	return j, topics
}
