package training

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/schemas"
)

func TestBadUpdateHarmsOnlyItself(t *testing.T) {
	model := func(x float32, change schemas.Model) sent {
		all := schemas.Model{"a": f32(x, x), "n": schemas.Scalar(uint8(x)), "z": f64(float64(x))}
		for name, tensor := range change {
			all[name] = tensor
		}
		return send(all).measuring(map[string]float64{"loss": float64(x)})
	}
	bad := func(name string, tensor schemas.Tensor) sent { return model(9, schemas.Model{name: tensor}) }
	nan := float32(math.NaN())
	for _, c := range []struct {
		update sent
		want   string
	}{
		{bad("a", f32(9, nan)), `non_finite: variable "a" holds NaN or infinity`},
		{bad("z", f64(math.Inf(-1))), `non_finite: variable "z" holds NaN or infinity`},
		{bad("z", f64(1e300)).times(1 << 53), `non_finite: variable "z" holds a number beyond ±1e+140`},
		{bad("a", f64(9, 1e39)), `non_finite: variable "a" is not finite once converted from float64 to the model's float32`},
		{bad("n", schemas.Scalar(1.5)), `schema: variable "n" holds a fraction`},
		{bad("n", schemas.Scalar(256.0)), `schema: variable "n" holds a number outside the range of the model's uint8`},
		{bad("n", schemas.Scalar(1e300)), `outside the range`},
		{bad("n", schemas.Scalar(int8(-1))), `outside the range`},
		{bad("a", f32(1, 2, 3)), `schema: variable "a" has shape [3], but the model's has shape [2]`},
		{bad("a", schemas.NewTensor([]float32{1, 2}, 2, 1)), `shape [2 1], but`},
		{bad("z", schemas.Tensor{}), `schema: variable "z" is null`},
		{bad("z", schemas.Tensor{DType: schemas.Float64, Shape: []int{1}}), `malformed: variable "z" has 0 bytes`},
		{bad("b", f32(1)), `schema: the model has no variable "b"`},
		{bad(strings.Repeat("b", 1<<20), f32(1)), `bbb"...`},
		{w(f32(1)), `schema: variable "a" is missing, and the model has no variable "w"`},
		{send(schemas.Model{"a": f32(1, 2)}), `schema: variable "n" is missing; if clients do not train it, give it sync: none`},
		{model(9, nil).times(math.NaN()), `bad_weight: `},
		{send(nil).measuring(map[string]float64{strings.Repeat("m", 257): 1}), `too_large: the name of metric`},
		{send(nil).measuring(manyMetrics("m", 1025)), `too_large: the update has 1025 metrics, and the limit is 1024`},
	} {
		s := serve(t, Settings{}, schemas.Model{"a": f32(0, 0), "n": schemas.Scalar(uint8(0)), "z": f64(0)})
		s.round(model(1, nil), c.update, model(3, nil))
		require.Len(t, s.rejections, 1, c.want)
		assert.ErrorContains(t, s.rejections[0], c.want)
		assert.Less(t, len(s.rejections[0].Detail), 500)
		assert.Equal(t, map[string]any{"a": f32(2, 2), "n": schemas.Scalar(uint8(2)), "z": f64(2)}, s.model())
		assert.Equal(t, map[string]any{"loss": 2.0}, s.Metrics)
		assert.Equal(t, map[string]any{"clients": int64(2), "weight": 2.0}, s.Stats)
	}
}

func TestOtherTypesAndFlatListsAreConverted(t *testing.T) {
	s := serve(t, Settings{}, schemas.Model{"w": schemas.Zeros(schemas.Float32, 2, 2)})
	flat := w(schemas.NewTensor([]int64{1, 2, 3, 4}))
	flat.Variables[0].Flat = true
	s.round(flat, w(schemas.NewTensor([]float64{3, 4, 5, 6}, 2, 2)), w(f32(1, 2, 3, 4)))
	assert.Equal(t, schemas.NewTensor([]float32{2, 3, 4, 5}, 2, 2), s.get("w"))
	assert.Len(t, s.rejections, 1, "a stated shape must match")
}

func TestLargestAcceptedValuesDoNotOverflow(t *testing.T) {
	s := zeroW(t, Settings{}, 1).round(w(f64(1e140)).times(1<<53), w(f64(1e140)).times(1<<53))
	assert.Equal(t, []float64{1e140}, s.w())
	assert.Equal(t, []float64{math.MaxFloat64}, zeroW(t, method("max"), 1).round(scalars(1, math.MaxFloat64)...).w())
}

func manyMetrics(prefix string, count int) map[string]float64 {
	metrics := map[string]float64{}
	for i := range count {
		metrics[fmt.Sprint(prefix, i)] = 1
	}
	return metrics
}

func TestMetricsAreAveragedOverThoseWhoSentThem(t *testing.T) {
	s := zeroW(t, Settings{}, 1).round(
		w(f64(0)).times(1).measuring(map[string]float64{"loss": 1, "val/acc": 0.5, "never": math.NaN()}),
		w(f64(0)).times(3).measuring(map[string]float64{"loss": 5, "val/acc": math.Inf(1)}).on(1),
		w(f64(0)).times(1<<50).measuring(map[string]float64{"loss": 1e308}),
		w(f64(0)).times(0).measuring(map[string]float64{"weightless": 1}),
		w(f64(0)).times(9),
	)
	assert.Empty(t, s.rejections)
	assert.Equal(t, map[string]any{"loss": 4.0, "val": map[string]any{"acc": 0.5}}, s.Metrics)
}

func TestMetricLimitIgnoresHowLanesInterleave(t *testing.T) {
	var byLane [2][]sent
	for lane, count := range []int{3, 5} {
		for i := range count {
			metrics := manyMetrics(fmt.Sprintf("%d.%d.", lane, i), maxUpdateMetrics-1)
			metrics["!loss"] = float64(lane)
			byLane[lane] = append(byLane[lane], w(f64(1)).on(int32(lane)).measuring(metrics))
		}
	}
	forward := zeroW(t, Settings{}, 1).round(append(byLane[0], byLane[1]...)...)
	backward := zeroW(t, Settings{}, 1).round(append(byLane[1], byLane[0]...)...)
	assert.Empty(t, forward.rejections)
	assert.Len(t, forward.Metrics, maxRoundMetrics)
	assert.Equal(t, 5.0/8, forward.Metrics["!loss"])
	assert.Equal(t, int64(1), forward.Stats["metrics_truncated"])
	assert.Equal(t, forward.Metrics, backward.Metrics)
}

func TestInfer(t *testing.T) {
	rule, err := New(Settings{Variables: []Variable{
		{Match: "count", Aggregation: new(schemas.AggregationSum)},
		{Match: "battery", Sync: schemas.SynchronizationOnRead},
		{Match: "local*", Sync: schemas.SynchronizationNone},
	}})
	require.NoError(t, err)
	specs, err := rule.Infer(send(schemas.Model{
		"count": schemas.Scalar(int32(1)), "ints": schemas.NewTensor([]int64{1, 2}), "local": {}, "w": f32(1),
	}).Update)
	require.NoError(t, err)
	assert.Equal(t, []schemas.Spec{
		{Name: "battery", DType: schemas.Float64, Shape: []int{}},
		{Name: "count", DType: schemas.Int32, Shape: []int{}},
		{Name: "ints", DType: schemas.Float64, Shape: []int{2}},
		{Name: "w", DType: schemas.Float32, Shape: []int{1}},
	}, specs)

	_, err = rule.Infer(w(schemas.Tensor{}).Update)
	assert.ErrorContains(t, err, `schema: variable "w" is null`)
	_, err = rule.Infer(send(nil).measuring(map[string]float64{"loss": 1}).Update)
	assert.ErrorContains(t, err, "schema: the update has no variables")
}

func TestInitialModelMustBeFiniteWhereItIsTrained(t *testing.T) {
	model := schemas.Model{"mask": f64(math.Inf(-1))}
	rule, err := New(Settings{})
	require.NoError(t, err)
	_, err = rule.Start(model)
	assert.ErrorContains(t, err, `"mask" holds NaN or infinity`)
	s := serve(t, Settings{Variables: []Variable{{Match: "mask", Sync: schemas.SynchronizationNone}}}, model)
	assert.Equal(t, model["mask"], s.round(send(model)).get("mask"))
	assert.Empty(t, s.rejections)
}
