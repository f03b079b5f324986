package training

import (
	"bytes"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/optimizer"
	"github.com/fedstreamer/streamer/schemas"
)

func TestZeroWeightLeavesTheModel(t *testing.T) {
	s := serve(t, Settings{}, schemas.Model{"w": f32(7, 8)})
	s.round(w(f32(1, 2)).times(0), w(f32(3, 4)).times(0))
	assert.Equal(t, []float64{7, 8}, s.w())
	assert.Equal(t, map[string]any{"clients": int64(2), "weight": 0.0, "skipped": "zero_weight"}, s.Stats)

	s.round(w(f32(1, 2)).times(0), w(f32(3, 4)).times(0), w(f32(5, 6)).times(2))
	assert.Equal(t, []float64{5, 6}, s.w())
	assert.Equal(t, map[string]any{"clients": int64(3), "weight": 2.0}, s.Stats)

	assert.Equal(t, []float64{5, 6}, s.round().w())
}

func TestCancellationInEveryOrder(t *testing.T) {
	for _, x := range [][3]float32{{1e8, 1, -1e8}, {1e8, -1e8, 1}, {1, 1e8, -1e8}, {1, -1e8, 1e8}, {-1e8, 1, 1e8}, {-1e8, 1e8, 1}} {
		s := serve(t, Settings{}, schemas.Model{"w": f32(0)}).round(w(f32(x[0])), w(f32(x[1])), w(f32(x[2])))
		assert.Equal(t, f32(1.0/3), s.get("w"))
	}
}

func TestNarrowTypesAccumulateWide(t *testing.T) {
	one := schemas.Tensor{DType: schemas.BFloat16, Shape: []int{1}, Data: []byte{0x80, 0x3f}}
	s := serve(t, Settings{}, schemas.Model{"w": schemas.Zeros(schemas.BFloat16, 1)})
	assert.Equal(t, one, s.round(slices.Repeat([]sent{w(one)}, 300)...).get("w"))
}

func TestPlainSGDTakesValuesExactly(t *testing.T) {
	for _, plain := range []optimizer.Settings{{}, {Name: "sgd", LearningRate: new(1.0), Momentum: new(0.0)}} {
		s := serve(t, Settings{Optimizer: plain}, schemas.Model{"w": f64(1e20)})
		assert.Equal(t, []float64{0.1}, s.round(w(f64(0.1))).w())
	}
}

func TestMethodsCombineWhatClientsSend(t *testing.T) {
	for name, aggregate := range map[string]float64{"mean": 4.5, "sum": 9, "min": 1, "max": 6, "median": 2, "trimmed_mean": 3, "krum": 1} {
		for updates, want := range map[string]float64{values: aggregate, deltas: 10 + aggregate, gradients: 10 - aggregate} {
			s := serve(t, Settings{Updates: updates, Aggregate: Aggregate{Method: name}}, schemas.Model{"w": f64(10)})
			s.round(w(f64(1)), w(f64(2)).on(1).times(1.75), w(f64(6)).on(2).times(5.25))
			assert.Equal(t, []float64{want}, s.w(), "%s of %s", name, updates)
		}
	}
}

func TestRobustMethods(t *testing.T) {
	assert.Equal(t, []float64{3}, zeroW(t, method("trimmed_mean"), 1).round(scalars(1, 2, 3, 4, 100)...).w())
	assert.Equal(t, []float64{2.5}, zeroW(t, method("median"), 1).round(scalars(100, 2, 3, 1)...).w())
	// 1 and 3 tie, and 3 comes first in fold order.
	assert.Equal(t, []float64{3}, zeroW(t, method("krum"), 1).round(scalars(0, 1, 3, 4, 50)...).w())

	multi := zeroW(t, Settings{Aggregate: Aggregate{Method: "krum", Keep: 2}}, 1)
	updates := scalars(0, 1, 3, 4, 50)
	updates[2].times(3)
	assert.Equal(t, []float64{2.5}, multi.round(updates...).w())
	updates[1].times(0)
	updates[2].times(0)
	assert.Equal(t, []float64{2}, multi.round(updates...).w(), "the chosen have no weight")
}

func TestKrumScores(t *testing.T) {
	whole := Slice{DType: schemas.Float32}
	for _, x := range []float32{0, 1, 3, 4, 50} {
		whole.Updates = append(whole.Updates, f32(x).Data)
	}
	for _, spare := range []int64{0, 1500, 1 << 20} {
		cohort := cohortOf(whole)
		cohort.spare = spare
		scores, err := krum{}.scores(cohort)
		require.NoError(t, err)
		assert.Equal(t, []float64{26, 14, 14, 26, 6726}, scores)
		scores, err = krum{byzantine: 1}.scores(cohort)
		require.NoError(t, err)
		assert.Equal(t, []float64{10, 5, 5, 10, 4325}, scores)
	}
}

func TestStalenessDiscount(t *testing.T) {
	step := func(name string, discount float64) []float64 {
		s := zeroW(t, Settings{Updates: deltas, Aggregate: Aggregate{Method: name}}, 1)
		return s.round(append(scalars(1, 1, 1), w(f64(5)).discounted(discount))...).w()
	}
	assert.Equal(t, []float64{2}, step("mean", 1))
	assert.Equal(t, []float64{1.375}, step("mean", 0.5))
	assert.Equal(t, []float64{5.5}, step("sum", 0.5))
	assert.Equal(t, []float64{2.5}, step("max", 0.5))
	assert.Equal(t, []float64{1.375}, step("trimmed_mean", 0.5))
}

func TestNonFiniteResultLeavesModelAndOptimizer(t *testing.T) {
	settings := Settings{Updates: deltas, Optimizer: optimizer.Settings{Momentum: new(0.5)}}
	s := serve(t, settings, schemas.Model{"w": f32(3e38, 0)}).round(w(f32(0, 1)))
	// Later versions hold the element at its type's limit.
	s.arithmetic = &executor.Arithmetic{Version: 1}
	before := s.State.Save()
	s.round(w(f32(3e38, 1)))
	assert.Equal(t, "non_finite", s.Stats["skipped"])
	assert.Equal(t, before, s.State.Save())
	assert.Equal(t, 2.5, s.round(w(f32(0, 1))).w()[1])
}

func TestOptimizerKeepsItsSlotsAndSkipsBuffers(t *testing.T) {
	settings := Settings{
		Variables: []Variable{{Match: "*.running_*", Trainable: new(false)}},
		Optimizer: optimizer.Settings{Name: "adam", LearningRate: new(0.1)},
	}
	s := serve(t, settings, schemas.Model{"w": f64(1), "bn.running_var": f32(0.05)})
	s.round(send(schemas.Model{"w": f64(0.5), "bn.running_var": f32(0.01)}))
	first := s.w()[0]
	assert.InDelta(t, 0.900001, first, 1e-6)
	assert.Equal(t, f32(0.01), s.get("bn.running_var"))

	s.round(send(schemas.Model{"w": f64(first + 1), "bn.running_var": f32(0.01)}))
	m, v := 0.9*0.05-0.1, 0.999*0.00025+0.001
	correction := math.Sqrt(1-0.999*0.999) / (1 - 0.81)
	assert.InDelta(t, first-0.1*correction*m/(math.Sqrt(v)+1e-7), s.w()[0], 1e-12)
}

func TestBuffersArriveAsValuesUnderDeltas(t *testing.T) {
	settings := Settings{
		Updates: deltas, Variables: []Variable{{Match: "var", Trainable: new(false)}},
		Aggregate: Aggregate{Clip: &Bound{Norm: 1}},
	}
	s := serve(t, settings, schemas.Model{"w": f64(1), "var": f64(5), "count": schemas.Scalar(int64(3))})
	s.round(send(schemas.Model{"w": f64(1), "var": f64(70), "count": schemas.Scalar(int64(90))}).discounted(0.5))
	assert.Equal(t, map[string]any{"w": f64(1.5), "var": f64(70), "count": schemas.Scalar(int64(90))}, s.model())
}

// midrange is the middle of the lowest and highest value.
type midrange struct{ rounds *int }

func (midrange) Settings() []byte { return []byte(`{ "name": "midrange" }`) }

func (m midrange) Prepare(*Cohort) (Combine, error) {
	*m.rounds++
	return func(result []float64, slice Slice) {
		for j := range result {
			low, high := math.Inf(1), math.Inf(-1)
			for i := range slice.Updates {
				low, high = min(low, slice.Update(i).Float(j)), max(high, slice.Update(i).Float(j))
			}
			result[j] = (low + high) / 2
		}
	}, nil
}

// signSGD moves each weight by one.
type signSGD struct{}

func (signSGD) Settings() []byte        { return []byte(`"sign"`) }
func (signSGD) Slots() []optimizer.Slot { return nil }

func (signSGD) Step(_ optimizer.Progress, weights, gradient []float64, _ [][]float64) {
	for i, g := range gradient {
		weights[i] -= math.Copysign(1, g)
	}
}

func TestOwnAggregatorAndOptimizer(t *testing.T) {
	aggregator := WithAggregator(midrange{new(0)})
	assert.Equal(t, []float64{5}, zeroW(t, Settings{}, 1, aggregator).round(scalars(1, 2, 9)...).w())
	s := zeroW(t, Settings{}, 1, aggregator, WithOptimizer(signSGD{}))
	assert.Equal(t, []float64{-1}, s.round(scalars(-9, 7, 8)...).w())

	recorded := bytes.Replace(s.rule.Settings(), []byte(values), []byte(deltas), 1)
	old, err := s.rule.WithSettings(recorded)
	require.NoError(t, err)
	assert.Equal(t, recorded, old.Settings())
	_, err = zeroW(t, Settings{}, 1, aggregator).rule.WithSettings(recorded)
	assert.ErrorContains(t, err, `custom optimizer with settings "sign"`)
	_, err = New(method("median"), aggregator)
	assert.ErrorContains(t, err, "aggregate.method: ")
}
