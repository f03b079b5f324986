package simulation

import (
	"maps"
	"slices"
	"testing"

	"github.com/fedstreamer/streamer/schemas"
)

func TestFineTuning(t *testing.T) {
	playSchedules(t, fineTuning, 40, []string{
		"partial round", "partial round on workers", "variable that nobody sent", "step by adam after a missed one",
		"sparse variable", "sparse variable in a median", "sparse variable with privacy", "sparse variable on workers", "4-bit variable",
		"bad index", "bad codes", "bad factors", "update with no variable", "update in JSON",
		"product", "product on workers", "product that did not fit", "product with an empty component", "product of many ranks",
		"round closed by rollback", "deposed owner", "kill", "gap crossed", "rejected as schema", "rejected as non_finite",
	})
}

// tuning is how updates may differ from the model.
type tuning struct {
	partial, compact, lora bool
	// variables lie end to end in the oracle's vectors, in the order of their names.
	variables []schemas.Spec
}

const (
	factorA, factorB          = "y.lora_A", "y.lora_B"
	modelRank, highestRank    = 2, 64
	loraInputs, loraOutputs   = 4, 3
	int4Block, twoShortBlocks = 64, 67
)

// fineTuning is the variant with partial, sparse and 4-bit updates, and LoRA's products.
func fineTuning(w *world) {
	p := &w.plan
	t := pick(w, tuning{partial: true}, tuning{compact: true}, tuning{compact: true}, tuning{partial: true, compact: true},
		tuning{lora: true}, tuning{lora: true, partial: true, compact: true})
	t.variables = []schemas.Spec{{Name: "w", Shape: []int{modelSize}}, {Name: "x", Shape: []int{twoShortBlocks}}}
	switch {
	case t.lora:
		// An adapter may have nothing but its factors.
		t.variables = append(t.variables[:pick(w, 0, 1)],
			schemas.Spec{Name: factorA, Shape: []int{modelRank, loraInputs}}, schemas.Spec{Name: factorB, Shape: []int{loraOutputs, modelRank}})
		p.updates = "values"
	case t.compact:
		p.updates = pick(w, "deltas", "deltas", "gradients", "values")
	}
	if t.partial {
		p.optimizer = pick(w, "momentum", "adam", "adam")
	}
	p.tuning, p.windows, p.oddFirst, p.private, p.size = &t, false, false, p.private && !t.partial && !t.lora, 0
	for _, spec := range t.variables {
		p.size += lengthOf(spec)
	}
	p.initial = w.vector()
	if w.chance(0.25) {
		withWorkers(w)
	}
}

func lengthOf(spec schemas.Spec) int { return schemas.Tensor{Shape: spec.Shape}.Len() }

// keepSound drops the settings that the rule would refuse.
func (t *tuning) keepSound(s *settings) {
	s.partial, s.lora = t.partial, t.lora
	if t.partial || t.lora {
		s.method = "mean"
	}
	if t.lora {
		s.optimizer, s.rate, s.clip = "sgd", 1, 0
	}
}

// split gives each variable's part of a vector, and shares its memory.
func (t *tuning) split(values []float64) map[string][]float64 {
	parts := map[string][]float64{}
	for _, spec := range t.variables {
		parts[spec.Name], values = values[:lengthOf(spec)], values[lengthOf(spec):]
	}
	return parts
}

func (t *tuning) modelOf(values []float64) schemas.Model {
	model, parts := schemas.Model{}, t.split(values)
	for _, spec := range t.variables {
		model[spec.Name] = schemas.NewTensor(parts[spec.Name], spec.Shape...)
	}
	return model
}

// endToEnd lays tensors out in the order of their names.
func endToEnd(model schemas.Model) (values []float64) {
	for _, name := range slices.Sorted(maps.Keys(model)) {
		values = append(values, model[name].Floats()...)
	}
	return values
}
