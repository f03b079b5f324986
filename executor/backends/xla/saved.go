package xla

import (
	"errors"
	"fmt"
	"maps"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/optimizer"
	"github.com/fedstreamer/streamer/schemas"
)

// This file alone knows the saved form of a training rule's state. A step's
// memory is one more key in it, which rules without a step pass over.

const (
	memoryKey           = "xla_step"
	memoryVersion int64 = 1
)

var errDamagedMemory = errors.New("the saved state of the StableHLO step is damaged")

type stepState struct {
	executor.State
	memory stepMemory
}

func (s *stepState) Save() any {
	tensors := make([]any, len(s.memory.tensors))
	for i, tensor := range s.memory.tensors {
		tensors[i] = tensor
	}
	tree := maps.Clone(s.State.Save().(map[string]any))
	tree[memoryKey] = map[string]any{"version": memoryVersion, "steps": s.memory.steps, "state": tensors}
	return tree
}

// SaveReshaped leaves out the step's memory, in which nothing says what belongs to which variable.
func (s *stepState) SaveReshaped(drop []string, add schemas.Model) any {
	return s.State.(executor.Reshapable).SaveReshaped(drop, add)
}

// restoreMemory gives an empty memory if the state was saved without a step.
func restoreMemory(saved any) (stepMemory, error) {
	tree, _ := saved.(map[string]any)
	if tree[memoryKey] == nil {
		return stepMemory{}, nil
	}
	own, _ := tree[memoryKey].(map[string]any)
	version, hasVersion := own["version"].(int64)
	if hasVersion && version != memoryVersion {
		return stepMemory{}, fmt.Errorf("the saved state of the StableHLO step has version %d, and this program reads version %d", version, memoryVersion)
	}
	steps, hasSteps := own["steps"].(int64)
	tensors, hasTensors := own["state"].([]any)
	if !hasVersion || !hasSteps || !hasTensors {
		return stepMemory{}, errDamagedMemory
	}
	memory := stepMemory{steps: steps}
	for _, node := range tensors {
		tensor, ok := node.(schemas.Tensor)
		if !ok || tensor.Check() != nil {
			return stepMemory{}, errDamagedMemory
		}
		memory.tensors = append(memory.tensors, tensor)
	}
	return memory, nil
}

// gradientNoter leaves the weights alone, and puts the gradient in its slot.
type gradientNoter struct{}

func (gradientNoter) Settings() []byte        { return []byte(`"note the gradient"`) }
func (gradientNoter) Slots() []optimizer.Slot { return []optimizer.Slot{{Name: "gradient"}} }

func (gradientNoter) Step(_ optimizer.Progress, _, gradient []float64, slots [][]float64) {
	copy(slots[0], gradient)
}

// readNoted gives the trainable variables, which are those with a slot, from
// the state of a rule with a gradientNoter.
func readNoted(noted executor.State) (trainable, gradients schemas.Model, err error) {
	tree := noted.Save().(map[string]any)
	model, _ := tree["model"].(map[string]any)
	slots, _ := tree["slots"].(map[string]any)
	trainable, gradients = schemas.Model{}, schemas.Model{}
	for name, node := range slots {
		own, _ := node.([]any)
		if len(own) != 1 {
			return nil, nil, fmt.Errorf("the training rule kept no gradient for %q", name)
		}
		trainable[name], gradients[name] = model[name].(schemas.Tensor), own[0].(schemas.Tensor)
	}
	return trainable, gradients, nil
}

// saveWith saves a state with some of its variables replaced.
func saveWith(state executor.State, replaced schemas.Model) any {
	tree := maps.Clone(state.Save().(map[string]any))
	model := maps.Clone(tree["model"].(map[string]any))
	for name, tensor := range replaced {
		model[name] = tensor
	}
	tree["model"] = model
	// A step works in the model's own types, so a wider copy would be out of date.
	delete(tree, "wide")
	return tree
}
