package training

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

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
	// wide has a widened variable in float32, of which data is the rounded form. It is
	// nil until a round has stepped it.
	wide []byte
	// slots has float64 elements for each slot of the optimizer, if the
	// variable is trainable.
	slots [][]byte
	// missed counts the optimizer's steps that left the variable out.
	missed int64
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
	if err := r.checkMasked(model.Specs()); err != nil {
		return nil, err
	}
	scheme, err := r.newScheme(model.Specs())
	if err != nil {
		return nil, err
	}
	s := &state{
		scheme: scheme, held: make([]heldVariable, len(model)),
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

// WithModel gives the state with the variables of a later release. The optimizer, the
// adaptive bounds and on-read variables stay as they are.
func (s *state) WithModel(model schemas.Model) (executor.State, error) {
	next := *s
	next.held = slices.Clone(s.held)
	for i, v := range s.variables {
		held, tensor := &next.held[i], model[v.Name]
		if held.copies != nil {
			continue
		}
		if tensor.DType != v.DType || !slices.Equal(tensor.Shape, v.Shape) || len(tensor.Data) != len(held.data) {
			return nil, fmt.Errorf("it lacks the variable %s of %s %v", quote(v.Name), v.DType, v.Shape)
		}
		held.data, held.wide = tensor.Data, nil
	}
	return &next, nil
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

const saveVersion int64 = 1

func (s *state) Save() any {
	model, onRead, slots, wide := map[string]any{}, map[string]any{}, map[string]any{}, map[string]any{}
	missed := map[string]any{}
	for i := range s.variables {
		v, held := &s.variables[i], &s.held[i]
		model[v.Name] = v.tensor(held.data)
		if held.wide != nil {
			wide[v.Name] = schemas.Tensor{DType: schemas.Float32, Shape: []int{v.length}, Data: held.wide}
		}
		if held.missed > 0 {
			missed[v.Name] = held.missed
		}
		if held.copies != nil {
			onRead[v.Name] = saveCopies(held.copies.latest())
		}
		if len(held.slots) > 0 {
			tensors := make([]any, len(held.slots))
			for j, data := range held.slots {
				tensors[j] = schemas.Tensor{DType: schemas.Float64, Shape: []int{v.length}, Data: data}
			}
			slots[v.Name] = tensors
		}
	}
	tree := map[string]any{
		"version": saveVersion, "model": model, "on_read": onRead,
		"slot_names": s.rule.slotNames(), "slots": slots, "steps": s.steps,
		"clip_estimate": s.clipEstimate, "zero_estimate": s.zeroEstimate,
	}
	if len(wide) > 0 {
		tree["wide"] = wide
	}
	if len(missed) > 0 {
		tree["missed"] = missed
	}
	return tree
}

func (r *Rule) slotNames() string {
	names := make([]string, len(r.slots))
	for i, slot := range r.slots {
		names[i] = slot.Name
	}
	return "[" + strings.Join(names, ", ") + "]"
}

// Restore reads a saved state, perhaps from a rule with other settings. What
// these settings no longer use is dropped, and what they newly need starts
// afresh. It refuses to hand one optimizer's slots to another that keeps
// different ones.
func (r *Rule) Restore(saved any) (executor.State, error) {
	var in reader
	tree := read[map[string]any](&in, saved, "the state")
	if version := read[int64](&in, tree["version"], "version"); in.err == nil && version != saveVersion {
		return nil, fmt.Errorf("the saved state has version %d, and this program reads version %d", version, saveVersion)
	}
	model := schemas.Model{}
	tensors := read[map[string]any](&in, tree["model"], "model")
	for _, name := range slices.Sorted(maps.Keys(tensors)) {
		model[name] = read[schemas.Tensor](&in, tensors[name], "variable "+quote(name))
	}
	if in.err != nil {
		return nil, in.err
	}
	s, err := r.newState(model)
	if err != nil {
		return nil, err
	}
	if s.clipEstimate != 0 {
		s.clipEstimate = cmp.Or(read[float64](&in, tree["clip_estimate"], "clip_estimate"), s.clipEstimate)
	}
	if s.zeroEstimate != 0 {
		s.zeroEstimate = cmp.Or(read[float64](&in, tree["zero_estimate"], "zero_estimate"), s.zeroEstimate)
	}
	onRead := read[map[string]any](&in, tree["on_read"], "on_read")
	for i, v := range s.variables {
		if saved, ok := onRead[v.Name]; ok && s.held[i].copies != nil {
			s.held[i].copies = s.held[i].copies.with(readCopies(&in, saved, &v))
		}
	}
	s.restoreWide(&in, tree)
	if err := s.restoreOptimizer(&in, tree); err != nil {
		return nil, err
	}
	if in.err != nil {
		return nil, in.err
	}
	s.startMissingSlots()
	return s, nil
}

func (s *state) restoreWide(in *reader, tree map[string]any) {
	wide, _ := tree["wide"].(map[string]any)
	for i, v := range s.variables {
		if saved, ok := wide[v.Name]; ok && v.widened {
			what := "the float32 copy of " + quote(v.Name)
			tensor := read[schemas.Tensor](in, saved, what)
			in.expect(tensor.DType == schemas.Float32 && len(tensor.Data) == v.length*schemas.Float32.Size(), what)
			s.held[i].wide = tensor.Data
		}
	}
}

func (s *state) restoreOptimizer(in *reader, tree map[string]any) error {
	names := read[string](in, tree["slot_names"], "slot_names")
	slots := read[map[string]any](in, tree["slots"], "slots")
	if own := s.rule.slotNames(); names != own {
		if len(slots) > 0 && len(s.rule.slots) > 0 {
			return schemas.BadSetting("optimizer", "the saved state holds the slots %s, but this optimizer keeps %s; "+
				"go back to the earlier optimizer, or run a round of plain sgd to drop them", names, own)
		}
		// Fresh slots need the bias correction of step 1.
		return nil
	}
	s.steps = read[int64](in, tree["steps"], "steps")
	missed, _ := tree["missed"].(map[string]any)
	for i, v := range s.variables {
		s.held[i].missed, _ = missed[v.Name].(int64)
		saved, ok := slots[v.Name]
		if !ok || !v.trainable {
			continue
		}
		what := "the slots of " + quote(v.Name)
		for _, slot := range read[[]any](in, saved, what) {
			tensor := read[schemas.Tensor](in, slot, what)
			in.expect(tensor.DType == schemas.Float64 && len(tensor.Data) == v.length*schemas.Float64.Size(), what)
			s.held[i].slots = append(s.held[i].slots, tensor.Data)
		}
		in.expect(len(s.held[i].slots) == len(s.rule.slots), what)
	}
	return nil
}

// reader keeps the first fault found in a saved state.
type reader struct{ err error }

func (r *reader) expect(sound bool, what string) {
	if !sound && r.err == nil {
		r.err = fmt.Errorf("the saved state is damaged or from another rule: cannot read %s", what)
	}
}

func read[T any](r *reader, node any, what string) T {
	value, ok := node.(T)
	r.expect(ok, what)
	return value
}
