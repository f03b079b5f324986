package pipeline_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/schemas"
)

func factorsOf(layer string, rank int) schemas.Model {
	return schemas.Model{
		"base_model.model." + layer + ".lora_A.weight": schemas.Zeros(schemas.Float64, rank, 3),
		"base_model.model." + layer + ".lora_B.weight": schemas.Zeros(schemas.Float64, 3, rank),
	}
}

func TestAnAdaptersScaleCannotBeEdited(t *testing.T) {
	const scale, edited = `{"r":2,"lora_alpha":8}`, `{"r":2,"lora_alpha":16}`
	for name, starts := range map[string][]string{"from the origin": {scale, ""}, "from a later start": {"", scale}} {
		t.Run(name, func(t *testing.T) {
			withAndWithoutCheckpoints(t, func(t *testing.T, state []pipeline.ProgramStateManager) {
				config := growing(t)
				config.Checkpoints = state
				for _, config.Adapter = range starts {
					d := drive(t, config)
					send(t, d, update("a", 0, 1))
					d.Close()
				}
				config.Adapter = edited
				_, err := pipeline.NewDriver(config)
				require.ErrorContains(t, err, "factors are scaled by "+scale)
				config.Adapter = scale
				drive(t, config)
			})
		})
	}
}

func TestAReshapeKeepsToTheAdaptersRanks(t *testing.T) {
	config := withStores(goal(1))
	config.Model, config.Rule = factorsOf("h.q", 2), ruleOf(t, training.Settings{LoRA: "product", Partial: true})
	config.Adapter = `{"r":2,"lora_alpha":8,"rank_pattern":{"v":3,"h\\.v":1}}`
	d := drive(t, config)
	require.ErrorContains(t, reshapeError(t, config, factorsOf("h.q", 3), "*.q.*"), "gives that layer rank 2")
	require.ErrorContains(t, reshapeError(t, config, factorsOf("h.v", 1)), "gives that layer rank 3")
	require.ErrorContains(t, reshapeError(t, config, nil, "*.lora_A.*"), "needs both")
	reshape(t, config, d, factorsOf("h.v", 3))
	reshape(t, config, d, factorsOf("h.kv", 2))

	sent := update("a", 3, 0)
	sent.Variables = factorsOf("h.v", 1)
	send(t, d, sent)
	require.Empty(t, d.Rejected())
	require.Len(t, d.Releases(), 3)
}
