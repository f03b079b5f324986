package pipeline_test

import (
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/pipeline/internal/recording"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
	"github.com/fedstreamer/streamer/sources"
)

func replayFile(t *testing.T, path string, trial pipeline.Trial) []sinks.KeyedValue {
	t.Helper()
	recorded, err := pipeline.OpenRecording(path)
	require.NoError(t, err)
	defer recorded.Close()
	r := new(replayed)
	require.NoError(t, recorded.Replay(t.Context(), pipeline.Config{Logger: quietLogger}, r.options(pipeline.Selection{}, trial)))
	return r.memory.Values()
}

func lastModel(releases []sinks.KeyedValue) []float64 { return models(releases)[len(releases)-1] }

// The samples of version 1 were written by the release 38c5fec.
func TestEachArithmeticVersionReplaysAsItWas(t *testing.T) {
	for version := 1; version <= executor.ArithmeticVersion; version++ {
		path := arithmeticSample(version, "half")
		releases := replayFile(t, path, pipeline.Trial{})
		require.Len(t, releases, 10)
		assert.Equal(t, version == 1, leaf(releases[0], "stats/skipped") != nil)
		assert.Equal(t, version == 1, lastModel(releases)[1] == 1)
		assert.Equal(t, releases, replayFile(t, path, pipeline.Trial{Rule: halfPrecision(t).Rule}))
		recut := replayFile(t, path, pipeline.Trial{Rule: halfPrecision(t).Rule, Rounds: &pipeline.Rounds{Goal: 2, Deadline: time.Hour}})
		assert.Equal(t, models(releases), models(recut))

		window := replayFile(t, arithmeticSample(version, "windows"), pipeline.Trial{})[0]
		assert.Equal(t, version == 1, leaf(window, "stats/queries/groups/groups").(int64) < 16)
	}
}

func TestAPipelineOfVersionOneGoesOnWithSmallSteps(t *testing.T) {
	config, path := halfPrecision(t), arithmeticSample(1, "half")
	config.Source = recordsOf(t, path)
	file, err := recording.Open(path)
	require.NoError(t, err)
	defer file.Close()
	require.NoError(t, file.Entries(func(entry []byte) error { return config.Ledger.Append(t.Context(), entry) }))

	d := drive(t, config)
	send(t, d, smallStep("c", 1))
	sendSmallSteps(t, d, 49)
	assert.InDeltaSlice(t, []float64{0.95, 1.1}, lastModel(d.Releases()), 0.005)
	assert.Equal(t, d.Releases(), replay(t, config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())
}

func TestTheWiderCopySurvivesRestartsAndRollback(t *testing.T) {
	config := halfPrecision(t)
	config.Checkpoints = fileState(t, t.TempDir())
	for range 6 {
		d := drive(t, config)
		require.NoError(t, d.Advance(time.Minute))
		sendSmallSteps(t, d, 1)
		d.Close()
	}
	_, err := pipeline.Rollback(t.Context(), config, 1)
	require.NoError(t, err)
	sendSmallSteps(t, drive(t, config), 5)
	all := models(replay(t, config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())
	assert.InDeltaSlice(t, []float64{0.994, 1.012}, all[5], 0.004)
	assert.Equal(t, all[:6], all[6:])
}

func TestWorkersRejectTheOutsizedUpdateAndAddUpSmallSteps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCrew(t, halfPrecision(t), 0, 0)
		for range 10 {
			for partition, u := range []schemas.ClientUpdate{smallStep("a", 1), smallStep("outsized", math.MaxInt64), smallStep("b", 2)} {
				c.append(int32(partition), sources.Record{Value: encode(t, u)})
			}
		}
		c.addWorker()
		c.runToEnd()
		releases := c.released.Values()
		assert.InDeltaSlice(t, []float64{0.99, 1.02}, lastModel(releases), 0.004)
		assert.Equal(t, schemas.NewTensor([]int64{3}), leaf(releases[9], "model/n"))
		assert.Equal(t, int64(1), leaf(releases[9], "stats/rejected/non_finite"))
	})
}

func TestTheOutsizedUpdateIsNamed(t *testing.T) {
	d := drive(t, halfPrecision(t))
	send(t, d, smallStep("outsized", math.MaxInt64), smallStep("a", 1), smallStep("b", 2))
	require.Len(t, d.Rejected(), 1)
	assert.Equal(t, "outsized", d.Rejected()[0].ClientID)
	assert.Equal(t, schemas.NewTensor([]int64{3}), leaf(d.Releases()[0], "model/n"))
}
