package training

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor/optimizer"
	"github.com/fedstreamer/streamer/schemas"
)

func TestEachVariableIsCombinedOverItsSenders(t *testing.T) {
	model := schemas.Model{"a": f64(10), "b": f64(20), "c": f64(30), "n": int32s(7), "top": f64(5)}
	settings := aggregated("top", schemas.SynchronizationOnWrite, schemas.AggregationMax)
	settings.Partial = true
	s := serve(t, settings, model).round(
		send(schemas.Model{"a": f64(1), "b": f64(2), "c": {}}).times(3),
		send(schemas.Model{"a": f64(5), "n": int32s(9)}).on(1),
		send(schemas.Model{"c": f64(99)}).times(0),
		send(schemas.Model{"c": {}}),
		send(schemas.Model{"a": f64(1), "d": f64(1)}),
	)
	assert.Equal(t, map[string]any{"a": f64(2), "b": f64(2), "c": f64(30), "n": int32s(9), "top": f64(5)}, s.model())
	assert.EqualValues(t, 2, s.Stats["unsent_count"])
	require.Len(t, s.rejections, 2)
	assert.Contains(t, s.rejections[0].Detail, "none of the variables")
	assert.Contains(t, s.rejections[1].Detail, `no variable "d"`)
}

func TestAPartialUpdateIsClippedByWhatItHas(t *testing.T) {
	s := serve(t, Settings{Partial: true, Aggregate: Aggregate{Clip: &Bound{Norm: 1}}}, schemas.Model{"a": f64(10), "w": f64(20)})
	s.round(w(f64(24)), send(schemas.Model{"a": f64(10.5)}))
	assert.Equal(t, map[string]any{"a": f64(10.5), "w": f64(21)}, s.model())
}

func TestAnUnsentVariableStepsAsIfThoseRoundsHadNotBeen(t *testing.T) {
	settings := Settings{Updates: deltas, Partial: true, Optimizer: optimizer.Settings{Name: "adamw", LearningRate: new(0.1)}}
	model := schemas.Model{"other": f64(0), "w": typed(schemas.BFloat16, 1)}
	always, sometimes := serve(t, settings, model), serve(t, settings, model)
	for _, change := range []float64{1, -3, 2} {
		sometimes.round(send(schemas.Model{"other": f64(1)}))
		require.NoError(t, sometimes.restart(settings))
		assert.Equal(t, always.w(), sometimes.w())
		always.round(w(f64(change)))
		sometimes.round(w(f64(change)))
		assert.Equal(t, always.State.(*state).held[1].wide, sometimes.State.(*state).held[1].wide)
	}
	assert.NotEqual(t, []float64{1}, always.w())
}

func TestUnsoundPartialAndLoRASettingsAreRefused(t *testing.T) {
	change := func(s Settings, partial bool, lora string) Settings {
		s.Partial, s.LoRA = partial, lora
		return s
	}
	first := aggregated("w", schemas.SynchronizationOnWrite, schemas.AggregationOnlyFirstReplica)
	for want, settings := range map[string]Settings{
		"no majority":            change(method("median"), true, ""),
		"show without noise":     change(private(1, 10, Bound{Norm: 1}), true, ""),
		"may lack the variable":  change(first, true, ""),
		"one client sent":        change(secureSettings(), true, ""),
		"is not product":         {LoRA: "sum"},
		"has its full size":      change(private(1, 10, Bound{Norm: 1}), false, loraProduct),
		"updates: values":        {LoRA: loraProduct, Updates: deltas},
		"method: mean":           change(method("median"), false, loraProduct),
		"clipping or zeroing":    {LoRA: loraProduct, Aggregate: Aggregate{Clip: &Bound{Norm: 1}}},
		"used with an optimizer": {LoRA: loraProduct, Optimizer: optimizer.Settings{Name: "fedadam"}},
	} {
		rule, err := New(settings)
		if err == nil {
			err = rule.CheckSecure()
		}
		assert.ErrorContains(t, err, want)
	}
}
