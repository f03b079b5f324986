package training

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/internal/kernels"
	"github.com/fedstreamer/streamer/schemas"
)

// faint is a noise multiplier that leaves results readable.
const faint = 1e-6

func private(multiplier float64, goal int, clip Bound) Settings {
	return Settings{Updates: deltas, Aggregate: Aggregate{Clip: &clip}, Privacy: &Privacy{
		Settings: privacy.Settings{NoiseMultiplier: multiplier, Epsilon: 10, Delta: 1e-5}, Clients: goal,
	}}
}

// keyedRule keys its forms, as a pipeline does.
type keyedRule struct {
	*Rule
	// spy, unless nil, gets the unnoised aggregate in place of an update.
	spy *aggregate
}

func (r keyedRule) Form(state executor.State, round int64) (executor.Form, error) {
	secret, err := privacy.NewSecret(bytes.Repeat([]byte{1}, privacy.MinSecretSize))
	if err != nil {
		return nil, err
	}
	form, err := r.Rule.Form(state, round)
	if err != nil {
		return nil, err
	}
	form.(privacy.Form).SetKey(secret.Key("test", round, r.Rule))
	if r.spy != nil {
		return spyingForm{form.(*privateForm), r.spy}, nil
	}
	return form, nil
}

type spyingForm struct {
	*privateForm
	seen *aggregate
}

func (f spyingForm) Update(report any, totals executor.Totals) (result executor.Result, err error) {
	*f.seen, err = f.sum(report.(*summary), totals)
	return executor.Result{State: f.plain.state}, err
}

func (s *server) keyed(spy *aggregate) *server {
	s.rule = keyedRule{s.rule.(*Rule), spy}
	return s
}

func TestPrivateMeanIgnoresWeightsAndDividesByTheGoal(t *testing.T) {
	for updates, want := range map[string][]float64{deltas: {1.15, 1.325}, gradients: {0.85, 0.675}, values: {1.15, 1.325}} {
		settings, base := private(faint, 4, Bound{Norm: 1}), 0.0
		settings.Updates = updates
		if updates == values {
			base = 1
		}
		s := serve(t, settings, schemas.Model{"w": f64(1, 1)}).keyed(nil)
		s.round(w(f64(base+3, base+4)).times(9).measuring(map[string]float64{"loss": 2}), w(f64(base, base+0.5)).times(0).on(1))
		assert.InDeltaSlice(t, want, s.w(), 1e-5, updates)
		assert.Empty(t, s.Metrics)
		assert.Equal(t, map[string]any{"clients": int64(2), "weight": 4.0, "clipping_norm": 1.0, "noise_stddev": s.Stats["noise_stddev"]}, s.Stats)
	}
	sum := private(faint, 4, Bound{Norm: 1})
	sum.Aggregate.Method = "sum"
	assert.InDeltaSlice(t, []float64{1.25}, zeroW(t, sum, 1).keyed(nil).round(w(f64(7)), w(f64(0.5)).discounted(0.5)).w(), 1e-5)
}

func TestPrivateNoiseHasTheStatedVariance(t *testing.T) {
	const n, goal = 100_000, 100
	for _, c := range []struct {
		clip  Bound
		sigma float64
	}{
		{Bound{Norm: 0.5}, 0.5},
		// TensorFlow Federated's value multiplier for z = 1 and 100 clients.
		{Bound{Norm: 0.5, Adaptive: true}, 0.5 * 1.005038},
	} {
		s := zeroW(t, private(1, goal, c.clip), n).keyed(nil).round(w(schemas.Zeros(schemas.Float64, n)))
		assert.InEpsilon(t, c.sigma, s.Stats["noise_stddev"], 1e-6)
		variance := 0.0
		for _, x := range s.w() {
			variance += x * x / n
		}
		assert.InEpsilon(t, c.sigma*c.sigma/(goal*goal), variance, 4*math.Sqrt(2.0/n))
	}
}

func TestPrivateClippingFollowsANoisedCount(t *testing.T) {
	const rounds, goal, rate = 1500, 100, 0.2
	s := zeroW(t, private(1, goal, Bound{Adaptive: true}), 1).keyed(nil)
	start, updates := s.State, append(slices.Repeat([]sent{w(f64(0.01))}, 12), w(f64(5)), w(f64(5)), w(f64(0)))
	var mean, variance float64
	for range rounds {
		s.State = start
		estimate := s.round(updates...).State.(*state).clipEstimate
		noise := -math.Log(estimate/0.1)/rate*goal - (12-2)*0.5
		mean, variance = mean+noise/rounds, variance+noise*noise/rounds
	}
	assert.InDelta(t, 0, mean, 4*5/math.Sqrt(rounds))
	assert.InEpsilon(t, 25, variance, 4*math.Sqrt(2.0/rounds))
}

func TestZeroingOneDeviceStaysWithinTheSensitivity(t *testing.T) {
	closest := 0.0
	rapid.Check(t, func(t *rapid.T) {
		random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		magnitude := func() float64 { return math.Pow(10, float64(random.IntN(17)-12)) }
		settings := private(1, 100, Bound{Norm: magnitude() * (1 + random.Float64()), Adaptive: random.IntN(2) == 0})
		settings.Updates = rapid.SampledFrom([]string{values, deltas}).Draw(t, "updates")
		if random.IntN(3) == 0 {
			settings.Aggregate.Zero = &Bound{Norm: magnitude()}
		}
		dtype := rapid.SampledFrom([]schemas.DType{schemas.BFloat16, schemas.Float32, schemas.Float64}).Draw(t, "dtype")
		draw := func(scale float64) schemas.Model {
			model := schemas.Model{"a": schemas.Zeros(dtype, 300), "b": schemas.Zeros(dtype, 7)}
			for _, name := range []string{"a", "b"} {
				wide := make([]float64, model[name].Len())
				for i := range wide {
					wide[i] = scale * random.NormFloat64()
				}
				kernels.Narrow(model[name].Data, dtype, wide)
			}
			return model
		}
		initial, zero := draw(magnitude()), draw(0)
		if settings.Updates == values {
			zero = initial
		}
		var updates []sent
		for range 1 + random.IntN(8) {
			scale := []float64{magnitude(), magnitude(), magnitude(), 1e30, 1e200, math.NaN()}[random.IntN(6)]
			updates = append(updates, send(draw(scale)).on(random.Int32N(3)).times(1e6*random.Float64()))
		}
		var with, without aggregate
		require.Empty(t, serve(t, settings, initial).keyed(&with).round(updates...).rejections)
		updates[random.IntN(len(updates))] = send(zero)
		serve(t, settings, initial).keyed(&without).round(updates...)
		for i, part := range with.parts {
			distance := 0.0
			for j, x := range part.Values {
				distance = math.Hypot(distance, x-without.parts[i].Values[j])
			}
			require.LessOrEqual(t, distance, part.Sensitivity, "part %d", i)
			if i == 0 {
				closest = max(closest, distance/part.Sensitivity)
			}
		}
	})
	assert.Greater(t, closest, 0.9999, "the sensitivity is tight")
}

func TestAnUpdateThatIsNotFiniteLooksLikeZero(t *testing.T) {
	outcome := func(odd sent) executor.Result {
		s := serve(t, private(1, 100, Bound{Adaptive: true}), schemas.Model{"w": f32(0, 0)}).keyed(nil).round(w(f32(1, 2)), odd)
		require.Empty(t, s.rejections)
		return executor.Result{Stats: s.Stats, Metrics: s.State.Save().(map[string]any)}
	}
	for _, odd := range []sent{w(f32(1, float32(math.NaN()))), w(f64(1e300, 1)), w(f32(0, 0)).times(-1)} {
		assert.Equal(t, outcome(w(f32(0, 0))), outcome(odd))
	}
}

func TestPrivateRoundsHaveTheSameBitsUnderAnyPlanAndOnWorkers(t *testing.T) {
	const length = 10_000
	settings, random := private(1, 100, Bound{Adaptive: true}), rand.New(rand.NewPCG(1, 2))
	settings.Updates, settings.Optimizer.Name, settings.Optimizer.LearningRate = values, "adam", new(0.1)
	initial := schemas.Model{"w": randomFloats[float32](random, length)}
	updates := []sent{w(f32(slices.Repeat([]float32{float32(math.Inf(1))}, length)...))}
	for i := range int32(9) {
		updates = append(updates, w(randomFloats[float32](random, length)).on(i%3))
	}
	want := serve(t, settings, initial).keyed(nil).round(updates...)

	spilling := serve(t, settings, initial).keyed(nil)
	spilling.factory = executor.NewFactory(executor.FactoryOptions{Memory: 20_000, Threads: 3, Logger: quiet})
	assert.Equal(t, want.State.Save(), spilling.round(updates...).State.Save())

	merging := serve(t, settings, initial)
	form := merging.briefedForm()
	part := beginPartial(t, executor.NewFactory(executor.FactoryOptions{Logger: quiet}), form)
	for _, update := range updates {
		require.NoError(t, executor.NewChecker(form).Check(update.Update))
		require.NoError(t, update.addTo(part))
	}
	merged := merging.keyed(nil).begin(10).(executor.PartialFold)
	for partition := range int32(3) {
		lane := executor.Lane{Topic: "updates", Partition: partition}
		partial, err := part.Partial(lane)
		require.NoError(t, err)
		partial, _ = transmit(t, partial)
		require.NoError(t, merged.AddPartial(lane, partial))
	}
	assert.Equal(t, want.State.Save(), merging.finish(merged).State.Save())

	_, err := part.Finish()
	assert.ErrorContains(t, err, "without its key", "a worker cannot release anything")
}

func TestWhatHasNoPrivateFormIsRefused(t *testing.T) {
	variable := func(v Variable) func(*Settings) {
		return func(s *Settings) { v.Match = "x"; s.Variables = []Variable{v} }
	}
	for want, change := range map[string]func(*Settings){
		"aggregate.method: median":                func(s *Settings) { s.Aggregate.Method = "median" },
		"aggregate.method: max":                   func(s *Settings) { s.Aggregate.Method = "max" },
		"aggregate.method: a sum of values":       func(s *Settings) { s.Aggregate.Method, s.Updates = "sum", values },
		"aggregate.clip: is required":             func(s *Settings) { s.Aggregate.Clip = nil },
		"aggregate.clip.norm: must be from":       func(s *Settings) { s.Aggregate.Clip.Norm = 1e200 },
		"aggregate.zero.adaptive: ":               func(s *Settings) { s.Aggregate.Zero = &Bound{Adaptive: true} },
		"rounds.goal: ":                           func(s *Settings) { s.Privacy.Clients = 0 },
		"privacy.delta: ":                         func(s *Settings) { s.Privacy.Delta = 0 },
		"privacy.clip_count_noise: needs":         func(s *Settings) { s.Privacy.ClipCountNoise = 1 },
		"privacy.clip_count_noise: must be above": func(s *Settings) { s.Aggregate.Clip.Adaptive = true },
		"model.variables.0.sync: ":                variable(Variable{Sync: schemas.SynchronizationOnRead}),
		"model.variables.0.trainable: ":           variable(Variable{Trainable: new(false)}),
		"model.variables.0.aggregation: ":         variable(Variable{Aggregation: new(schemas.AggregationOnlyFirstReplica)}),
	} {
		settings := private(1, 10, Bound{Norm: 1})
		change(&settings)
		_, err := New(settings)
		assert.ErrorContains(t, err, want)
	}
	settings := private(1, 10, Bound{Norm: 1})
	_, err := New(settings, WithAggregator(firstUpdate{}))
	assert.ErrorContains(t, err, "no private form")

	model := schemas.Model{"w": f64(0), "steps": schemas.Scalar[int64](7)}
	assert.ErrorContains(t, serve(t, Settings{}, model).restart(settings), `"steps" holds int64, which cannot take noise`)
	settings.Variables = []Variable{{Match: "steps", Sync: schemas.SynchronizationNone}}
	s := serve(t, settings, model).keyed(nil).round(send(schemas.Model{"w": f64(1), "steps": schemas.Scalar[int64](99)}))
	assert.Equal(t, model["steps"], s.get("steps"))
}

func BenchmarkPrivateUpdate(b *testing.B) {
	const length = 1 << 20
	s := serve(b, private(1, 100, Bound{Norm: 1}), schemas.Model{"w": schemas.Zeros(schemas.Float32, length)}).keyed(nil)
	fold, update := s.begin(100), w(randomFloats[float32](rand.New(rand.NewPCG(1, 2)), length))
	defer fold.Close()
	for b.Loop() {
		require.NoError(b, update.addTo(fold))
		require.NoError(b, fold.Flush())
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*length), "ns/value")
}
