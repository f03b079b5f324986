package pipeline_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
	"github.com/fedstreamer/streamer/sources"
	"github.com/fedstreamer/streamer/sources/convert"
)

// These tests hold the Go API to what the command does.

func TestATrialCutsRoundsOfAnySizeBesideProduction(t *testing.T) {
	config := withStores(pipeline.Config{Rounds: pipeline.Rounds{Goal: 3, Min: 2}})
	fill(t, config.Source.(*sources.Memory), 0, update("a", 0, 1), update("b", 0, 2), update("c", 0, 3), update("d", 0, 4), update("e", 0, 6))
	_, released := runToEnd(t, config)
	require.Equal(t, [][]float64{{2}, {5}}, models(released))

	tried := replay(t, config, pipeline.Selection{}, pipeline.Trial{Rounds: &pipeline.Rounds{Goal: 3, Min: 2, Deadline: 30 * time.Second}})
	assert.False(t, tried.rounds[0].Recut, "the deadline alters no round")
	assert.Equal(t, models(released), models(tried.memory.Values()))
}

func TestPipelinesMayShareAFactory(t *testing.T) {
	config := withStores(goal(2))
	config.Factory = executor.NewFactory(executor.FactoryOptions{Logger: quietLogger})
	d := drive(t, config)
	send(t, d, update("a", 0, 1), update("b", 0, 3), update("a", 0, 5))

	status, err := pipeline.Inspect(t.Context(), config)
	require.NoError(t, err)
	assert.Equal(t, 1, status.Admitted)
	replay(t, config, pipeline.Selection{}, pipeline.Trial{})
	drive(t, withStores(config)).Close()

	send(t, d, update("b", 0, 7))
	assert.Equal(t, [][]float64{{2}, {6}}, models(d.Releases()))
}

func TestARuleThatCannotWorkInTheRoundsIsRefused(t *testing.T) {
	for key, config := range map[string]pipeline.Config{
		"aggregate.byzantine": {Rounds: pipeline.Rounds{Goal: 2}, Rule: ruleOf(t, training.Settings{Aggregate: training.Aggregate{Method: "krum", Byzantine: 5}})},
		"model.updates":       {Rounds: pipeline.Rounds{Goal: 2, Mode: "async"}},
		"rounds.goal":         {Rounds: pipeline.Rounds{Goal: 2}, Rule: privateRule(t, 1, 10, 0), Secret: secretOf(t, secretText)},
	} {
		config = withStores(config)
		config.UntilEnd = true
		_, runErr := pipeline.Run(t.Context(), config)
		_, driverErr := pipeline.NewDriver(config)
		replayErr := pipeline.Replay(t.Context(), config, pipeline.ReplayOptions{SpendPrivacy: true})
		for _, err := range []error{runErr, driverErr, replayErr} {
			var bad *schemas.SettingError
			require.ErrorAs(t, err, &bad)
			assert.Equal(t, key, bad.Key)
		}
		assert.NoError(t, config.Ledger.Read(t.Context(), 0, func([]byte, int64) error { return errors.New("it wrote to the ledger") }))
	}
}

func jsonRecord(text string) sources.Record { return sources.Record{Value: []byte(text)} }

func TestJSONUpdatesCount(t *testing.T) {
	d := drive(t, goal(2))
	require.NoError(t, d.SendRecord(0, jsonRecord(`{"client_id": "a", "w": [1]}`)))
	send(t, d, update("b", 0, 3))
	assert.Equal(t, [][]float64{{2}}, models(d.Releases()))
}

func TestTheLedgerKeepsTheMappingOfColumns(t *testing.T) {
	config := withStores(goal(2))
	config.Columns = convert.Columns{ClientID: "device", Weight: "n"}
	first := drive(t, config)
	require.NoError(t, first.SendRecord(0, jsonRecord(`[{"device": "a", "n": 1, "w": [0]}, {"device": "b", "n": 3, "w": [4]}]`)))
	first.Close()

	config.Columns = convert.Columns{}
	standby := drive(t, config)
	require.NoError(t, standby.SendRecord(0, jsonRecord(`[{"device": "a", "n": 4, "w": [0]}, {"device": "b", "n": 1, "w": [5]}]`)))
	want := [][]float64{{3}, {1}}
	assert.Equal(t, want, models(standby.Releases()))
	assert.Equal(t, want, models(replay(t, config, pipeline.Selection{}, pipeline.Trial{}).memory.Values()))
	recut := replay(t, config, pipeline.Selection{}, pipeline.Trial{Rounds: &pipeline.Rounds{Goal: 1}})
	assert.Equal(t, [][]float64{{0}, {4}, {0}, {5}}, models(recut.memory.Values()))
	assert.Equal(t, want, models(replayRecorded(t, config, 0)))

	config.Columns = convert.Columns{ClientID: "device"}
	_, err := pipeline.NewDriver(config)
	var bad *schemas.SettingError
	require.ErrorAs(t, err, &bad)
	assert.Equal(t, "source.columns", bad.Key)
}

func TestWorkersTakeTheCoordinatorsMappingOfColumns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCrew(t, pipeline.Config{Rounds: pipeline.Rounds{Goal: 2}, Model: modelOf(0), Columns: convert.Columns{ClientID: "device", Weight: "n"}}, 1, 0)
		c.addWorker()
		c.append(0, jsonRecord(`{"device": "a", "n": 1, "w": [0.5]}`))
		c.append(1, jsonRecord(`{"device": "b", "n": 3, "w": [4.5]}`))
		assert.Empty(t, c.runToEnd().Rejected)
		assert.Equal(t, [][]float64{{3.5}}, models(c.released.Values()))
	})
}

// replayRecorded records every round, and replays the file with a zero Config.
func replayRecorded(t *testing.T, config pipeline.Config, from int64) []sinks.KeyedValue {
	var file bytes.Buffer
	_, _, err := pipeline.Record(t.Context(), config, pipeline.Selection{From: from}, &file)
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "rounds.recording")
	require.NoError(t, os.WriteFile(path, file.Bytes(), 0o644))
	recording, err := pipeline.OpenRecording(path)
	require.NoError(t, err)
	defer recording.Close()
	r := new(replayed)
	require.NoError(t, recording.Replay(t.Context(), pipeline.Config{}, r.options(pipeline.Selection{}, pipeline.Trial{})))
	return r.memory.Values()
}

func TestARecordingOfWindowsReplaysWithAZeroConfig(t *testing.T) {
	config := hourly(t, 0)
	load(t, config, 0, reading("a", 5, 1), reading("b", 6, 2), reading("a", 70, 10))
	runToEnd(t, config)
	assert.Equal(t, map[int]float64{0: 3, 1: 10}, sums(t, replayRecorded(t, config, 0)))
}

func TestAClosedSinkStopsThePipeline(t *testing.T) {
	files, err := sinks.NewSafetensors(t.TempDir())
	require.NoError(t, err)
	config := goal(1)
	config.Outputs = []pipeline.Output{{Name: "files", Manager: files}}
	d := drive(t, config)
	require.NoError(t, files.Close())
	assert.ErrorIs(t, d.Send(0, update("a", 0, 1)), sinks.ErrClosed)
}

func TestValuesThatEmbedAPartitionPrintWhole(t *testing.T) {
	assert.Contains(t, fmt.Sprint(pipeline.Difference{ClientID: "a", Trial: "clipped"}), "clipped")
	assert.Contains(t, fmt.Sprint(pipeline.PartitionStatus{Next: 12, End: 34}), "12 of 34")
}
