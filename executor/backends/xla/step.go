package xla

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/fedstreamer/streamer/executor/backends/xla/internal/device"
	"github.com/fedstreamer/streamer/internal/format/textfile"
	"github.com/fedstreamer/streamer/internal/kernels"
	"github.com/fedstreamer/streamer/schemas"
)

var errNonFinite = errors.New("the result is not finite")

// Step is a server step of your own, which sees the whole model at once.
type Step struct {
	signature
	hash    string
	program device.Program
}

// CompileStep compiles StableHLO text whose main function is
//
//	(model..., gradient..., state..., step, round) -> (model..., state...)
//
// The model is the trainable variables, sorted by name. Each gradient is a
// variable's aggregate as initial − trained, in a float type of your choice.
// The state is any tensors, which start as zeros and are checkpointed. The last
// two are integer scalars from 1: the steps taken, with this one, and the round.
func (b *Backend) CompileStep(stableHLO []byte) (*Step, error) {
	step, module, err := readStep(stableHLO)
	if err != nil {
		return nil, err
	}
	if step.program, err = b.compile(module); err != nil {
		return nil, fmt.Errorf("XLA cannot compile it: %s", oneLine(err))
	}
	return step, nil
}

func readStep(file []byte) (_ *Step, module string, err error) {
	if bytes.HasPrefix(file, []byte("ML\xefR")) {
		return nil, "", errors.New("it is MLIR bytecode; export the step as text")
	}
	if module, err = textfile.Decode(file); err != nil {
		return nil, "", fmt.Errorf("it is not StableHLO text: %w", err)
	}
	step := &Step{hash: fmt.Sprintf("%x", sha256.Sum256([]byte(module)))}
	step.signature, err = readSignature(module)
	return step, module, err
}

// checkModel says how the trainable variables differ from the step's, if they do.
func (s *Step) checkModel(trainable schemas.Model) error {
	if len(trainable) != len(s.model) {
		return fmt.Errorf("the step was exported for %d trainable variables, but the model has %d", len(s.model), len(trainable))
	}
	for i, spec := range trainable.Specs() {
		if typeOf(spec) != typeOf(s.model[i]) {
			return fmt.Errorf("the step's argument %d is %s, but the trainable variable in that place by name, %q, is %s",
				i, typeOf(s.model[i]), spec.Name, typeOf(spec))
		}
	}
	return nil
}

// stepMemory is what a step keeps between rounds.
type stepMemory struct {
	tensors []schemas.Tensor
	steps   int64
}

// adopt takes over the memory of an earlier step, as a changed optimizer would.
func (s *Step) adopt(old stepMemory) (stepMemory, error) {
	var kept, wanted []string
	for _, tensor := range old.tensors {
		kept = append(kept, tensorType(tensor.DType, tensor.Shape...))
	}
	for _, spec := range s.state {
		wanted = append(wanted, typeOf(spec))
	}
	switch {
	case slices.Equal(kept, wanted):
		return old, nil
	case len(kept) == 0 || len(wanted) == 0:
		return stepMemory{tensors: zeros(s.state)}, nil
	}
	return stepMemory{}, fmt.Errorf("the saved state of the step is %.200s, but this step keeps %.200s; "+
		"go back to the earlier step, or run a round without one to drop its state", fmt.Sprint(kept), fmt.Sprint(wanted))
}

func zeros(specs []schemas.Spec) []schemas.Tensor {
	tensors := make([]schemas.Tensor, len(specs))
	for i, spec := range specs {
		tensors[i] = schemas.Zeros(spec.DType, spec.Shape...)
	}
	return tensors
}

// run gives the next model and memory, or errNonFinite. Gradients are float64.
func (s *Step) run(model, gradients schemas.Model, memory stepMemory, round int64) (schemas.Model, stepMemory, error) {
	names := slices.Sorted(maps.Keys(model))
	var weights []schemas.Tensor
	narrowed := zeros(s.gradient)
	for i, name := range names {
		weights = append(weights, model[name])
		if !kernels.Narrow(narrowed[i].Data, narrowed[i].DType, gradients[name].Floats()) {
			return nil, stepMemory{}, errNonFinite
		}
	}
	counters := []schemas.Tensor{counter(s.step.DType, memory.steps+1), counter(s.round.DType, round)}
	outputs := zeros(slices.Concat(s.model, s.state))
	if err := s.program.Run(slices.Concat(weights, narrowed, memory.tensors, counters), outputs); err != nil {
		return nil, stepMemory{}, fmt.Errorf("the StableHLO step failed: %s", oneLine(err))
	}
	for _, output := range outputs {
		if output.DType.IsFloat() && !kernels.Finite(output.DType, output.Data) {
			return nil, stepMemory{}, errNonFinite
		}
	}
	next := schemas.Model{}
	for i, name := range names {
		next[name] = outputs[i]
	}
	return next, stepMemory{outputs[len(names):], memory.steps + 1}, nil
}

func counter(dtype schemas.DType, count int64) schemas.Tensor {
	if dtype == schemas.Int32 {
		return schemas.Scalar(int32(count))
	}
	return schemas.Scalar(count)
}
