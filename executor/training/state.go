package training

import (
	"fmt"
	"slices"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/internal/kernels"
	"github.com/fedstreamer/streamer/schemas"
)

type state struct {
	*scheme
	// held has an entry for each of the scheme's variables.
	held []heldVariable
	// steps counts the optimizer's steps.
	steps int64
	// The estimates are those of adaptive bounds, and otherwise 0.
	clipEstimate, zeroEstimate float64
}

type heldVariable struct {
	// data is the server's copy.
	data []byte
	// slots has float64 elements for each slot of the optimizer, if the
	// variable is trainable.
	slots [][]byte
	// copies is set for an on-read variable.
	copies *copies
}

// Start gives the state before round 1. It shares the model's memory.
func (r *Rule) Start(model schemas.Model) (executor.State, error) {
	s, err := r.newState(model)
	if err != nil {
		return nil, err
	}
	s.startMissingSlots()
	return s, nil
}

// newState gives a state that still lacks its slots.
func (r *Rule) newState(model schemas.Model) (*state, error) {
	s := &state{
		scheme: r.newScheme(model.Specs()), held: make([]heldVariable, len(model)),
		clipEstimate: firstEstimate(r.settings.Aggregate.Clip), zeroEstimate: firstEstimate(r.settings.Aggregate.Zero),
	}
	for i := range s.variables {
		v := &s.variables[i]
		tensor := model[v.Name]
		if err := tensor.Check(); err != nil {
			return nil, fmt.Errorf("the model's variable %s: %w", quote(v.Name), err)
		}
		// Clients would change such a variable with no noise.
		if r.settings.Privacy != nil && !v.trainable && v.sync != schemas.SynchronizationNone {
			return nil, fmt.Errorf("the model's variable %s holds %s, which cannot take noise; %s", quote(v.Name), v.DType, keepServerCopy)
		}
		if v.trainable && !kernels.Finite(v.DType, tensor.Data) {
			return nil, fmt.Errorf("the model's variable %s holds NaN or infinity, so it cannot be trained; "+
				"if it is a constant, give it sync: none", quote(v.Name))
		}
		s.held[i].data = tensor.Data
		if v.sync == schemas.SynchronizationOnRead {
			s.held[i].copies = &copies{variable: v, aggregator: r.aggregator, initial: tensor.Data}
		}
	}
	return s, nil
}

func (s *state) startMissingSlots() {
	for i, v := range s.variables {
		if !v.trainable || s.held[i].slots != nil {
			continue
		}
		for _, slot := range s.rule.slots {
			s.held[i].slots = append(s.held[i].slots, slices.Repeat(schemas.Scalar(slot.Initial).Data, v.length))
		}
	}
}

func (s *state) Specs() []schemas.Spec {
	specs := make([]schemas.Spec, len(s.variables))
	for i, v := range s.variables {
		specs[i] = schemas.Spec{Name: v.Name, DType: v.DType, Shape: slices.Clone(v.Shape)}
	}
	return specs
}

func (s *state) Model() map[string]any {
	flat := make(map[string]any, len(s.variables))
	for i := range s.variables {
		v := &s.variables[i]
		if copies := s.held[i].copies; copies != nil {
			flat[v.Name] = copies
		} else {
			flat[v.Name] = v.tensor(s.held[i].data)
		}
	}
	return schemas.Nest(flat)
}

func (v *variable) tensor(data []byte) schemas.Tensor {
	tensor := schemas.Tensor{DType: v.DType, Data: data}
	if len(v.Shape) > 0 {
		tensor.Shape = v.Shape
	}
	return tensor
}
