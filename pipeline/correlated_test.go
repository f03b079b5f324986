package pipeline_test

import (
	"errors"
	"fmt"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/pipeline"
	past "github.com/fedstreamer/streamer/pipeline/replay"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
	"github.com/fedstreamer/streamer/sources"
)

// noiseWidth is enough elements to measure a correlation to within 0.08.
const noiseWidth = 8000

// halving takes half of each release's noise back in the next, and a quarter of it in the one after.
func halving(clients int) *training.Privacy {
	return &training.Privacy{Clients: clients, Settings: privacy.Settings{
		NoiseMultiplier: 1, Epsilon: 100, Delta: 1e-5, MaxParticipations: 2,
		BLT: &privacy.BLT{Decay: []float64{1}, Scale: []float64{0.5}, MinSeparation: 2},
	}}
}

func correlatedConfig(t *testing.T) pipeline.Config {
	config := withStores(goal(1))
	config.Rounds.MinSeparation = 2
	config.Model, config.Secret = modelOf(make([]float64, noiseWidth)...), secretOf(t, secretText)
	config.Rule = ruleOf(t, training.Settings{Updates: "deltas", Aggregate: training.Aggregate{Clip: &training.Bound{Norm: 1}}, Privacy: halving(1)})
	return config
}

func unchanged(client string, round int64) schemas.ClientUpdate {
	return update(client, round, make([]float64, noiseWidth)...)
}

// covariance is that of what two rounds added to a model that starts at zero.
func covariance(releases []sinks.KeyedValue, a, b int) (mean float64) {
	all := append([][]float64{make([]float64, noiseWidth)}, models(releases)...)
	for i := range noiseWidth {
		mean += (all[a][i] - all[a-1][i]) * (all[b][i] - all[b-1][i]) / noiseWidth
	}
	return mean
}

func TestCorrelatedNoiseGoesOnThroughCrashesAndIsNeverRewound(t *testing.T) {
	withAndWithoutCheckpoints(t, func(t *testing.T, state []pipeline.ProgramStateManager) {
		config := correlatedConfig(t)
		config.Checkpoints, config.CheckpointEvery = state, time.Nanosecond
		d := drive(t, config)
		send(t, d, unchanged("a", 1))
		require.NoError(t, errors.Join(d.Advance(time.Second), d.Restart()))
		send(t, d, unchanged("b", 2))
		_, err := pipeline.Rollback(t.Context(), config, 1)
		require.NoError(t, errors.Join(err, d.Restart()))
		send(t, d, unchanged("b", 4), unchanged("a", 4))
		assert.Equal(t, []schemas.Reason{schemas.ReasonResting}, reasons(d.Rejected()), "a rollback is no rest")

		releases := d.Releases()
		assert.InDelta(t, -0.5, covariance(releases, 1, 2), 0.08)
		// Rewound buffers would give -0.5 and 0.25, and the same draws 1.25 for the second.
		assert.InDelta(t, -0.25, covariance(releases, 1, 4), 0.08)
		assert.InDelta(t, -0.375, covariance(releases, 2, 4), 0.08)
		for i, noised := range []int64{1, 2, 2, 3} {
			assert.InDelta(t, halving(1).Cost(noised).Epsilon(1e-5), leaf(releases[i], "stats/epsilon"), 1e-9)
		}
		assert.Equal(t, releases, replay(t, config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())
	})
}

func TestCorrelatedNoiseStartsAfreshAfterRoundsThatRetentionTook(t *testing.T) {
	config, sink := correlatedConfig(t), sinks.NewMemory()
	config.Outputs = []pipeline.Output{{Name: "models", Manager: sink}}
	saved := fileState(t, t.TempDir())
	for i, state := range [][]pipeline.ProgramStateManager{saved, nil} {
		config.Checkpoints = state
		d := drive(t, config)
		send(t, d, unchanged(fmt.Sprint(i), int64(i+1)))
		d.Close()
	}
	expireAll(config)
	config.Checkpoints = saved
	d := drive(t, config)
	send(t, d, unchanged("1", 3), unchanged("0", 3))
	assert.Equal(t, []schemas.Reason{schemas.ReasonResting}, reasons(d.Rejected()))
	// The checkpoint's buffers have been used, and would give -0.5.
	assert.InDelta(t, 0, covariance(sink.Values(), 1, 3), 0.08)
	assert.InDelta(t, halving(1).Cost(3).Epsilon(1e-5), leaf(sink.Values()[2], "stats/epsilon"), 1e-9)
}

func TestRoundsAfterARollbackToAModelNeedNoEarlierNoise(t *testing.T) {
	config := correlatedConfig(t)
	d := drive(t, config)
	send(t, d, unchanged("a", 1))
	_, err := past.RollbackToModel(t.Context(), config.ForReplay(), config.Model)
	require.NoError(t, errors.Join(err, d.Restart()))
	expireAll(config)
	send(t, d, unchanged("b", 3))
	assert.Equal(t, d.Releases()[2:], replay(t, config, pipeline.Selection{From: 3}, pipeline.Trial{}).memory.Values())
}

func TestADeviceThatCorrelatedNoiseRestsIsNotToldToTrain(t *testing.T) {
	config := selecting(t, 1, 0)
	private := correlatedConfig(t)
	config.Rounds, config.Model, config.Rule, config.Secret = private.Rounds, private.Model, private.Rule, private.Secret
	d := drive(t, config)
	checkIn(t, d, "a")
	send(t, d, unchanged("a", 1))
	_, err := pipeline.Rollback(t.Context(), config, 0)
	require.NoError(t, errors.Join(err, d.Restart()))
	assert.Equal(t, "resting", checkIn(t, d, "a").Reason)
}

func TestWorkersGiveTheCorrelatedNoiseOfOneProcess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCrew(t, correlatedConfig(t), 1, 0)
		c.addWorker()
		c.addWorker()
		for i, client := range []string{"a", "b"} {
			c.append(int32(i), sources.Record{Value: encode(t, unchanged(client, int64(i+1)))})
		}
		c.runToEnd()
		assert.InDelta(t, -0.5, covariance(c.released.Values(), 1, 2), 0.08)
		assert.Equal(t, c.released.Values(), replay(t, c.config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())
	})
}

func TestTheHelperAddsCorrelatedNoise(t *testing.T) {
	j := newSecureJob(t, pipeline.Rounds{Goal: 2, MinSeparation: 2}, func(s *training.Settings) { s.Privacy = halving(2) }).start()
	require.NoError(t, j.round(1, 0))
	j.Intercept = loseAnswers
	require.Error(t, errors.Join(j.d.Send(0, j.masked("c", 2, 0)), j.d.Send(0, j.masked("d", 2, 0))))
	j.Intercept = nil
	require.NoError(t, errors.Join(j.d.Restart(), j.round(3, 0)))
	releases := j.d.Releases()
	assert.Equal(t, []any{nil, nil, nil}, skips(releases))
	assert.InDelta(t, halving(2).Cost(3).Epsilon(1e-5), leaf(releases[2], "stats/epsilon"), 1e-9)
	assert.Equal(t, releases, replay(t, j.config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())
}

func TestARoundWithOneMoreDeviceThatAddsNothingHasOtherNoise(t *testing.T) {
	first := privateConfig(t, 7, 0)
	first.Rounds, first.Rule = pipeline.Rounds{Goal: 3, Min: 1, Deadline: time.Minute}, privateRuleFor(t, 3, 1, 7, 0)
	drive(t, first).Close()
	released := func(updates ...schemas.ClientUpdate) [][]float64 {
		// The copy of the ledger is a backup from before the round.
		config := first
		config.Source, config.Ledger = sources.NewMemory(1), withoutParticipants(t, first.Ledger)
		d := drive(t, config)
		send(t, d, updates...)
		require.NoError(t, d.Advance(time.Minute))
		return models(d.Releases())
	}
	a := update("a", 1, 3, 4)
	assert.Equal(t, released(a), released(a))
	assert.NotEqual(t, released(a), released(a, update("b", 1, 0, 0)))
	assert.NotEqual(t, released(a, update("c", 1, 0, 0)), released(a, update("b", 1, 0, 0)))
}

func TestPrivateMetricsAreClampedNoisedAndTakenFromTheModelsShare(t *testing.T) {
	const clients, rounds = 50, 60
	config := privateConfig(t, 1, 0)
	config.Rounds.Goal = clients
	config.Rule = ruleOf(t, training.Settings{Updates: "deltas", Aggregate: training.Aggregate{Clip: &training.Bound{Norm: 1}}, Privacy: &training.Privacy{
		Clients: clients, Settings: privacy.Settings{NoiseMultiplier: 0.6, Epsilon: 1000, Delta: 1e-5},
		Metrics: &training.PrivateMetrics{Share: 0.36, Clamp: []training.MetricRange{{Metric: "loss", Min: 2, Max: 6}}},
	}})
	d := drive(t, config)
	for round := range int64(rounds) {
		var updates []schemas.ClientUpdate
		for client := range clients {
			u := weighted(update(fmt.Sprint(client), round+1, 0, 0), float64(1+client))
			u.Metrics = map[string]float64{"loss": []float64{1e300, math.NaN(), 3, 3, -5}[client%5], "secret": 1}
			updates = append(updates, u)
		}
		send(t, d, updates...)
	}
	const mean, deviation = (6 + 4 + 3 + 3 + 2) / 5.0, 2.0 / clients
	squares := 0.0
	for _, release := range d.Releases() {
		squares += math.Pow(leaf(release, "metrics/loss").(float64)-mean, 2)
		assert.Nil(t, leaf(release, "metrics/secret"))
		assert.InDelta(t, deviation, leaf(release, "stats/metrics_stddev/loss"), 1e-6)
		assert.InDelta(t, 0.75, leaf(release, "stats/noise_stddev"), 1e-6)
	}
	assert.InEpsilon(t, deviation, math.Sqrt(squares/rounds), 0.45)
	assert.Equal(t, d.Releases(), replay(t, config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())
}
