package training

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/optimizer"
	"github.com/fedstreamer/streamer/internal/kernels"
	"github.com/fedstreamer/streamer/schemas"
)

func typed(dtype schemas.DType, values ...float64) schemas.Tensor {
	tensor := schemas.Zeros(dtype, len(values))
	kernels.Narrow(tensor.Data, dtype, values)
	return tensor
}

func TestSmallStepsAddUpInSixteenBits(t *testing.T) {
	for dtype, step := range map[schemas.DType]float64{schemas.BFloat16: 0.001, schemas.Float16: 0.0001} {
		settings := Settings{Updates: deltas}
		s := serve(t, settings, schemas.Model{"w": typed(dtype, 1, 1)})
		for range 100 {
			s.round(w(f64(-step, 2*step)))
			require.NoError(t, s.restart(settings))
		}
		assert.Equal(t, dtype, s.get("w").DType)
		assert.InDeltaSlice(t, []float64{1 - 100*step, 1 + 200*step}, s.w(), 5*step, dtype)
	}
}

func TestVersionOneKeepsNoWiderCopy(t *testing.T) {
	s := serve(t, Settings{Updates: deltas}, schemas.Model{"w": typed(schemas.BFloat16, 1)})
	s.round(w(f64(0.003)))
	s.arithmetic = &executor.Arithmetic{Version: 1}
	assert.Equal(t, []float64{1}, s.round(w(f64(0.003))).w())
	assert.NotContains(t, s.State.Save(), "wide")
}

func TestUnchangedValuesDoNotUndoSmallSteps(t *testing.T) {
	s := serve(t, Settings{Optimizer: optimizer.Settings{LearningRate: new(0.375)}}, schemas.Model{"w": typed(schemas.BFloat16, 1)})
	const next = 1 + 0x1p-7
	assert.Equal(t, []float64{1}, s.round(w(f64(next))).w())
	for range 10 {
		s.round(w(f64(1)))
	}
	assert.Equal(t, []float64{next}, s.round(w(f64(next))).w())
}

func TestOnlySteppedSixteenBitVariablesAreWidened(t *testing.T) {
	model := schemas.Model{"half": typed(schemas.Float16, 1), "single": f32(1), "frozen": typed(schemas.Float16, 1), "count": schemas.NewTensor([]int16{1})}
	s := serve(t, Settings{Updates: deltas, Variables: []Variable{{Match: "frozen", Trainable: new(false)}}}, model).round(send(model))
	saved := s.State.Save().(map[string]any)
	assert.Equal(t, map[string]any{"half": f32(2)}, saved["wide"])

	saved["wide"] = map[string]any{"half": f32(2, 2)}
	_, err := s.rule.Restore(saved)
	require.ErrorContains(t, err, `the float32 copy of "half"`)

	require.NoError(t, s.restart(Settings{}))
	assert.NotContains(t, s.round(send(model)).State.Save(), "wide", "the mean of values is the next model, exactly")
}
