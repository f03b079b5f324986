package pipeline_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor/optimizer"
	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
)

// sendModels sends each from a client of its own, whose weight is its place from 1.
func sendModels(round int64, models ...schemas.Model) func(*testing.T, pipeline.Config) {
	return func(t *testing.T, config pipeline.Config) {
		for i, model := range models {
			sent := schemas.ClientUpdate{ClientID: string(rune('a' + i)), Round: round, Variables: model}
			appendValues(config, encode(t, weighted(sent, float64(i+1))))
		}
	}
}

// adapterOf has three inputs and three outputs, and numbers that follow from a seed.
func adapterOf(rank, seed int) schemas.Model {
	a, b := make([]float32, 3*rank), make([]float32, 3*rank)
	for i := range a {
		a[i], b[i] = float32((seed+i*i)%7-3)/4, float32((seed*seed+3*i)%11-5)/8
	}
	return schemas.Model{"q.lora_A": schemas.NewTensor(a, rank, 3), "q.lora_B": schemas.NewTensor(b, 3, rank)}
}

var fourBitW = schemas.Model{"w/int4": schemas.NewTensor([]uint8{0x9f, 0x02}), "w/int4_scales": schemas.NewTensor([]float32{0.5})}

// loraSample goes on with a round that leaves its factors as they were stored.
var loraSample = stoppedSample{
	config: func(t *testing.T) pipeline.Config {
		config := withStores(goal(2))
		config.Model, config.Rule = adapterOf(2, 0), ruleOf(t, training.Settings{Partial: true, LoRA: "product"})
		config.Model["w"] = modelOf(0, 0, 0)["w"]
		return config
	},
	steps: []func(*testing.T, pipeline.Config){
		sendModels(1, adapterOf(1, 1), adapterOf(4, 2)), sendModels(2, modelOf(1, 2, 3), adapterOf(2, 3)),
		sendModels(3, adapterOf(3, 4), adapterOf(16, 5)), sendModels(4, adapterOf(1, 6), modelOf(4, 5, 6)),
	},
	further: func(t *testing.T, config pipeline.Config) {
		sendModels(5, fourBitW, fourBitW)(t, config)
		sendModels(6, adapterOf(2, 7), adapterOf(3, 8))(t, config)
	},
	check: func(t *testing.T, releases []sinks.KeyedValue) {
		require.Len(t, releases, 6)
		assert.Equal(t, leaf(releases[3], "model/q.lora_B"), leaf(releases[4], "model/q.lora_B"))
		assert.Equal(t, []float64{3.5, 0.5, -3}, models(releases)[5])
		assert.Positive(t, leaf(releases[5], "stats/lora_dropped"))
	},
}

var (
	onlyX   = schemas.Model{"x": schemas.NewTensor([]float64{0.5})}
	sparseW = schemas.Model{"w/sparse_indices": schemas.NewTensor([]int32{0, 2}), "w/sparse_values": schemas.NewTensor([]float32{1, -0.25})}
)

// partialSample stops before Adam's first step of x, which must then be corrected as a first one.
var partialSample = stoppedSample{
	config: func(t *testing.T) pipeline.Config {
		config := withStores(goal(2))
		config.Model = schemas.Model{"w": schemas.Zeros(schemas.Float64, 3), "x": schemas.Zeros(schemas.Float64, 1)}
		config.Rule = ruleOf(t, training.Settings{
			Partial: true, Updates: "deltas", Optimizer: optimizer.Settings{Name: "adam", LearningRate: new(0.125), Epsilon: new(1e-12)},
		})
		return config
	},
	steps: []func(*testing.T, pipeline.Config){
		sendModels(1, sparseW, fourBitW), sendModels(2, sparseW, sparseW), sendModels(3, modelOf(1, 2, 3), sparseW), sendModels(4, fourBitW, fourBitW),
	},
	further: sendModels(5, onlyX, sparseW),
	check: func(t *testing.T, releases []sinks.KeyedValue) {
		require.Len(t, releases, 5)
		assert.InDelta(t, 0.125, leaf(releases[4], "model/x").(schemas.Tensor).Float(0), 1e-9)
	},
}
