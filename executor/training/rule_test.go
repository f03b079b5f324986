package training

import (
	"maps"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor/optimizer"
	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/schemas"
)

func TestWrongSettingsNameTheirKey(t *testing.T) {
	aggregate := func(a Aggregate) Settings { return Settings{Aggregate: a} }
	variable := func(v Variable) Settings { return Settings{Variables: []Variable{{Match: "ok"}, v}} }
	for _, c := range []struct {
		key      string
		settings Settings
	}{
		{"model.updates", Settings{Updates: "diffs"}},
		{"model.variables.1.match", variable(Variable{})},
		{"model.variables.1.sync", variable(Variable{Match: "x", Sync: 4})},
		{"model.variables.1.aggregation", variable(Variable{Match: "x", Aggregation: new(schemas.AggregationNone)})},
		{"model.variables.0.aggregation", aggregated("x", schemas.SynchronizationOnRead, schemas.AggregationNone)},
		{"model.variables.1.trainable", variable(Variable{Match: "x", Sync: schemas.SynchronizationOnRead, Trainable: new(true)})},
		{"aggregate.method", method("average")},
		{"aggregate.trim", aggregate(Aggregate{Method: "trimmed_mean", Trim: new(0.5)})},
		{"aggregate.trim", aggregate(Aggregate{Method: "trimmed_mean", Trim: new(math.NaN())})},
		{"aggregate.trim", aggregate(Aggregate{Trim: new(0.1)})},
		{"aggregate.byzantine", aggregate(Aggregate{Method: "median", Byzantine: 1})},
		{"aggregate.keep", aggregate(Aggregate{Method: "krum", Keep: -1})},
		{"aggregate.clip.norm", aggregate(Aggregate{Clip: &Bound{}})},
		{"aggregate.clip.rate", aggregate(Aggregate{Clip: &Bound{Norm: 1, Rate: new(0.1)}})},
		{"aggregate.zero.quantile", aggregate(Aggregate{Zero: &Bound{Adaptive: true, Quantile: new(2.0)}})},
		{"optimizer.learning_rate", Settings{Optimizer: optimizer.Settings{LearningRate: new(-1.0)}}},
	} {
		_, err := New(c.settings)
		require.Error(t, err, c.key)
		assert.Regexp(t, "^"+c.key+": ", err.Error())
	}
}

func TestCheckRounds(t *testing.T) {
	krum := Settings{Aggregate: Aggregate{Method: "krum", Byzantine: 2, Keep: 8}}
	assert.ErrorContains(t, krum.CheckRounds(6, 10, false), "aggregate.byzantine: krum needs 2×2+3 updates in a round, but rounds.min is 6")
	assert.ErrorContains(t, krum.CheckRounds(0, 7, false), "aggregate.keep: ")
	assert.NoError(t, krum.CheckRounds(8, 10, false))
	assert.ErrorContains(t, Settings{}.CheckRounds(1, 1, true), "model.updates: async rounds need deltas or gradients")
	assert.NoError(t, Settings{Updates: gradients}.CheckRounds(1, 1, true))
}

func TestFirstPatternWins(t *testing.T) {
	settings := Settings{Variables: []Variable{{Match: "a*", Sync: schemas.SynchronizationNone}, {Match: "ab"}}}
	s := serve(t, settings, schemas.Model{"ab": f64(1)}).round(send(schemas.Model{"ab": f64(2)}))
	assert.Equal(t, f64(1), s.get("ab"))
}

func TestRecordedSettingsGiveTheSameRule(t *testing.T) {
	plain := zeroW(t, Settings{}, 1).rule
	explicit := Settings{Updates: values, Aggregate: Aggregate{Method: "mean"}, Optimizer: optimizer.Settings{Name: "sgd", LearningRate: new(1.0)}}
	assert.Equal(t, plain.Settings(), zeroW(t, explicit, 1).rule.Settings())

	settings := aggregated("other*", schemas.SynchronizationOnRead, schemas.AggregationMax)
	settings.Aggregate = Aggregate{Method: "trimmed_mean", Zero: &Bound{Adaptive: true}, Clip: &Bound{Norm: 2}}
	settings.Optimizer = optimizer.Settings{Name: "fedyogi", Schedule: &optimizer.Schedule{Name: "cosine", Rounds: 10}}
	original, replay := zeroW(t, settings, 1), zeroW(t, Settings{}, 1)
	var err error
	replay.rule, err = plain.WithSettings(original.rule.Settings())
	require.NoError(t, err)
	assert.Equal(t, original.rule.Settings(), replay.rule.Settings())
	assert.Equal(t, original.round(scalars(1, 5, 9)...).State.Save(), replay.round(scalars(1, 5, 9)...).State.Save())

	_, err = plain.WithSettings([]byte(`{"compression":{}}`))
	assert.ErrorContains(t, err, "newer version")
}

func TestRestoreAdaptsToNewSettings(t *testing.T) {
	settings := Settings{Updates: deltas}
	s := zeroW(t, settings, 1).round(w(f64(1)))

	settings.Optimizer.Momentum = new(0.5)
	require.NoError(t, s.restart(settings))
	assert.Equal(t, []float64{5}, s.round(w(f64(4))).w(), "momentum starts at zero")

	settings.Optimizer.LearningRate, settings.Aggregate.Clip = new(2.0), &Bound{Adaptive: true}
	require.NoError(t, s.restart(settings))
	assert.Equal(t, []float64{11}, s.round(w(f64(4))).w(), "momentum 4 is halved, and the delta clipped to 1")

	adam := Settings{Updates: deltas, Optimizer: optimizer.Settings{Name: "adam", LearningRate: new(0.1)}}
	assert.ErrorContains(t, s.restart(adam), "holds the slots [momentum], but this optimizer keeps [first_moment, second_moment]")
	require.NoError(t, s.restart(Settings{Updates: deltas}))
	require.NoError(t, s.round(w(f64(1))).restart(adam))
	assert.InDelta(t, 12.1, s.round(w(f64(1))).w()[0], 1e-5, "Adam's first step is its rate")
}

func TestRestoreRefusesDamage(t *testing.T) {
	settings := aggregated("r", schemas.SynchronizationOnRead, schemas.AggregationMean)
	settings.Optimizer.Momentum = new(0.9)
	s := serve(t, settings, schemas.Model{"w": f64(0), "r": f64(0)})
	for _, damage := range []map[string]any{
		{"version": int64(2)}, {"version": nil}, {"model": 1}, {"steps": "1"},
		{"model": map[string]any{"w": schemas.Tensor{DType: schemas.Float64, Shape: []int{1}}}},
		{"slots": map[string]any{"w": []any{f64(1, 2)}}},
		{"slots": map[string]any{"w": []any{}}},
		{"on_read": map[string]any{"r": map[string]any{"clients": []any{[]byte("a")}, "copies": []any{[]byte{1}}}}},
	} {
		saved := s.State.Save().(map[string]any)
		maps.Copy(saved, damage)
		_, err := s.rule.Restore(saved)
		assert.Error(t, err, "%v", damage)
	}
}

func TestARuleRefusesRoundsThatItCannotServe(t *testing.T) {
	private := Settings{
		Updates: deltas, Aggregate: Aggregate{Clip: &Bound{Norm: 1}},
		Privacy: &Privacy{Settings: privacy.Settings{NoiseMultiplier: 1, Epsilon: 8, Delta: 1e-6}, Clients: 20},
	}
	for key, settings := range map[string]Settings{
		"aggregate.byzantine": {Updates: deltas, Aggregate: Aggregate{Method: methodKrum, Byzantine: 5}},
		"model.updates":       {},
		"rounds.goal":         private,
	} {
		rule, err := New(settings)
		require.NoError(t, err)
		var bad *schemas.SettingError
		require.ErrorAs(t, rule.CheckRounds(0, 2, true), &bad)
		assert.Equal(t, key, bad.Key)
		assert.NoError(t, rule.CheckRounds(0, 20, false))
	}
}
