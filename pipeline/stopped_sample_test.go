package pipeline_test

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor/analytics"
	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/internal/testkit/rowtest"
	"github.com/fedstreamer/streamer/pipeline"
	past "github.com/fedstreamer/streamer/pipeline/replay"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
	"github.com/fedstreamer/streamer/sources"
)

var newStoppedSample = flag.String("new-stopped-sample", "", "write testdata/SAMPLE/NAME for each sample that -run selects")

// stoppedSample is a pipeline whose next releases depend on what its checkpoints keep.
type stoppedSample struct {
	config func(*testing.T) pipeline.Config
	// steps each send some input. A ledger holds only its positions, so a sample's test sends it again.
	steps []func(*testing.T, pipeline.Config)
	// between, unless nil, follows the second step as a sample is written.
	between func(*testing.T, *pipeline.Driver, pipeline.Config)
	// further is the input that a stored sample has not read.
	further func(*testing.T, pipeline.Config)
	// check is given all the releases.
	check func(*testing.T, []sinks.KeyedValue)
}

var stoppedSamples = map[string]stoppedSample{
	"correlated": correlatedSample, "periods": periodsSample(renewing(3 * time.Hour)), "laplace": periodsSample(renewingLaplace),
	"lora": loraSample, "partial": partialSample,
}

func sendUpdates(round int64, clients ...string) func(*testing.T, pipeline.Config) {
	return func(t *testing.T, config pipeline.Config) {
		for i, client := range clients {
			appendValues(config, encode(t, update(client, round, float64(i), 0.25, -0.5)))
		}
	}
}

// correlatedSample stops after a rollback and one more round, with a at its cap and b still resting.
var correlatedSample = stoppedSample{
	config: func(t *testing.T) pipeline.Config {
		config := correlatedConfig(t)
		config.Model = modelOf(0, 0, 0)
		return config
	},
	steps: []func(*testing.T, pipeline.Config){sendUpdates(1, "a"), sendUpdates(2, "c"), sendUpdates(4, "a"), sendUpdates(5, "b")},
	between: func(t *testing.T, d *pipeline.Driver, config pipeline.Config) {
		_, err := pipeline.Rollback(t.Context(), config, 1)
		require.NoError(t, errors.Join(err, d.Restart()))
	},
	further: func(t *testing.T, config pipeline.Config) {
		sendUpdates(6, "a", "b", "d")(t, config)
		sendUpdates(7, "b")(t, config)
	},
	check: func(t *testing.T, releases []sinks.KeyedValue) {
		require.Len(t, releases, 7)
		assert.InDelta(t, halving(1).Cost(6).Epsilon(1e-5), leaf(releases[6], "stats/epsilon"), 1e-9)
	},
}

func sendHour(hour int) func(*testing.T, pipeline.Config) {
	return func(t *testing.T, config pipeline.Config) {
		var rows []rowtest.Row
		for device := range fleetSize {
			row := reading(fmt.Sprint(device), 60*hour, float64(device))
			row["region"] = []string{"north", "south"}[device%2]
			rows = append(rows, row)
		}
		load(t, config, 0, rows...)
	}
}

// periodsSample stops with one period spent, and with half of the next one left.
func periodsSample(settings privacy.Settings) stoppedSample {
	return stoppedSample{
		config: func(t *testing.T) pipeline.Config {
			rule, err := analytics.New(analytics.Settings{Window: time.Hour, Privacy: &settings, Queries: []analytics.Query{{
				Name: "q", Select: []string{"count", "sum(v)", "p50(v)"}, Clamp: []analytics.Range{{Column: "v", Max: fleetSize}},
				GroupBy: []string{"region"}, Keys: [][]string{{"north"}, {"south"}, {"west"}}, StandardErrors: true,
			}}})
			require.NoError(t, err)
			config := hourly(t, 0)
			config.Rule, config.Secret = rule, secretOf(t, secretText)
			return config
		},
		steps: []func(*testing.T, pipeline.Config){sendHour(0), sendHour(1), sendHour(2), sendHour(3), sendHour(4)},
		further: func(t *testing.T, config pipeline.Config) {
			sendHour(5)(t, config)
			sendHour(6)(t, config)
		},
		check: func(t *testing.T, releases []sinks.KeyedValue) {
			require.Equal(t, "xx-xx-x", shown(t, releases))
			rows := rowtest.Cells(t, releases[6].Value, "region", "privacy_unit", "v_p50", "v_p50_stderr")
			require.Len(t, rows, 3)
			assert.Equal(t, []any{"north", "device per 3h"}, rows[0][:2])
			assert.NotContains(t, rows[0], nil)
		},
	}
}

var renewingLaplace = privacy.Settings{Laplace: true, NoiseMultiplier: 0.5, Epsilon: 5, Delta: 1e-5, Period: 3 * time.Hour}

func TestWriteNewStoppedSamples(t *testing.T) {
	for name, sample := range stoppedSamples {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			if *newStoppedSample != "" {
				dir = filepath.Join("testdata", name, *newStoppedSample)
				require.NoDirExists(t, dir, "a stored sample never changes")
			}
			sample.write(t, dir)
			sample.goOn(t, dir)
		})
	}
}

func TestStoredStoppedSamplesGoOn(t *testing.T) {
	for name, sample := range stoppedSamples {
		t.Run(name, func(t *testing.T) {
			dirs, err := filepath.Glob(filepath.Join("testdata", name, "*"))
			require.NoError(t, err)
			require.NotEmpty(t, dirs)
			for _, dir := range dirs {
				sample.goOn(t, dir)
			}
		})
	}
}

func (s stoppedSample) write(t *testing.T, dir string) {
	config := s.config(t)
	config.Checkpoints, config.CheckpointEvery = fileState(t, filepath.Join(dir, "state")), time.Nanosecond
	d := drive(t, config)
	for i, send := range s.steps {
		send(t, config)
		require.NoError(t, d.Advance(time.Second))
		if i == 1 && s.between != nil {
			s.between(t, d, config)
		}
	}
	d.Close()

	var entries, recording bytes.Buffer
	require.NoError(t, config.Ledger.Read(t.Context(), 0, func(entry []byte, _ int64) error {
		entries.Write(entry)
		return entries.WriteByte('\n')
	}))
	_, _, err := past.Record(t.Context(), config.ForReplay(), past.Selection{}, &recording)
	require.NoError(t, err)
	// This run must leave the stored state alone.
	config.Checkpoints = nil
	s.further(t, config)
	runToEnd(t, config)
	releases := spelled(replay(t, config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())
	for name, data := range map[string][]byte{
		"ledger.jsonl": entries.Bytes(), "rounds.recording": recording.Bytes(), "releases.txt": []byte(strings.Join(releases, "")),
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), data, 0o644))
	}
}

// goOn demands the releases that the sample's writer had, before and after the stop.
func (s stoppedSample) goOn(t *testing.T, dir string) {
	read := func(name string) []byte {
		data, err := os.ReadFile(filepath.Join(dir, name))
		require.NoError(t, err)
		return data
	}
	want := slices.Collect(strings.Lines(string(read("releases.txt"))))
	recording, err := past.OpenRecording(filepath.Join(dir, "rounds.recording"))
	require.NoError(t, err)
	defer recording.Close()
	recorded := new(replayed)
	require.NoError(t, recording.Replay(t.Context(), past.Config{Secret: secretOf(t, secretText)}, recorded.options(pipeline.Selection{}, pipeline.Trial{})))
	stored := len(recorded.memory.Values())
	require.GreaterOrEqual(t, stored, 4)
	assert.Equal(t, want[:stored], spelled(recorded.memory.Values()))

	for _, withCheckpoints := range []bool{true, false} {
		config := s.config(t)
		for entry := range bytes.Lines(read("ledger.jsonl")) {
			require.NoError(t, config.Ledger.Append(t.Context(), bytes.TrimSpace(entry)))
		}
		for _, send := range s.steps {
			send(t, config)
		}
		s.further(t, config)
		if withCheckpoints {
			state := t.TempDir()
			require.NoError(t, os.CopyFS(state, os.DirFS(filepath.Join(dir, "state"))))
			config.Checkpoints = fileState(t, state)
			// With round 1's record gone, only a checkpoint can give the same releases.
			config.Source.(*sources.Memory).DeleteBefore(0, 1)
		}
		_, released := runToEnd(t, config)
		require.GreaterOrEqual(t, len(released), len(want)-stored)
		assert.Equal(t, want[len(want)-len(released):], spelled(released))
		if withCheckpoints {
			assert.Equal(t, want[stored:], spelled(replay(t, config, pipeline.Selection{From: int64(stored + 1)}, pipeline.Trial{}).memory.Values()))
			continue
		}
		all := replay(t, config, pipeline.Selection{}, pipeline.Trial{}).memory.Values()
		assert.Equal(t, want, spelled(all))
		s.check(t, all)
	}
}

// spelled gives a line for each release, with every digit of its noised values.
func spelled(releases []sinks.KeyedValue) (lines []string) {
	for _, release := range releases {
		line := fmt.Sprint(release.Key)
		for _, leaf := range schemas.Flatten(release.Value) {
			switch value := leaf.Value.(type) {
			case schemas.Tensor:
				line += fmt.Sprintf(" %v=%v", leaf.Path, value.Floats())
			case schemas.Table:
				for _, column := range value.Columns {
					line += fmt.Sprintf(" %v/%s=%v", leaf.Path, column.Name, column.Values)
				}
			default:
				line += fmt.Sprintf(" %v=%v", leaf.Path, value)
			}
		}
		lines = append(lines, line+"\n")
	}
	return lines
}
