package training

import (
	"bytes"
	"maps"
	"slices"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/schemas"
)

var (
	_ executor.Divisible     = (*Rule)(nil)
	_ executor.DivisibleForm = (*form)(nil)
)

// CheckDivisible refuses a method that needs every update in one place.
func (r *Rule) CheckDivisible() error {
	const reason = "compares every update of a round with the others, so partial aggregates from workers cannot be merged"
	switch {
	case r.custom.aggregator != nil:
		return schemas.BadSetting("aggregate", "a custom Aggregator %s", reason)
	case r.aggregator != nil:
		return schemas.BadSetting("aggregate.method", "%s %s; use mean with clipping, or run in one process", r.settings.Aggregate.Method, reason)
	}
	return nil
}

// Brief gives the model's schema and the adaptive estimates. It has a variable's
// values only if updates are measured or shrunk against them.
func (r *Rule) Brief(current executor.State) any {
	s, ok := current.(*state)
	if !ok {
		return nil
	}
	variables := make([]any, len(s.variables))
	for i := range s.variables {
		v := r.describe(s.variables[i].Spec)
		shape := make([]any, len(v.Shape))
		for axis, size := range v.Shape {
			shape[axis] = int64(size)
		}
		described := map[string]any{"name": v.Name, "dtype": v.DType.String(), "shape": shape}
		if r.accumulatesAgainst(&v) {
			described["values"] = s.held[i].data
		}
		variables[i] = described
	}
	return map[string]any{"variables": variables, "clip_estimate": s.clipEstimate, "zero_estimate": s.zeroEstimate}
}

func (r *Rule) accumulatesAgainst(v *variable) bool {
	return r.task == nil && r.settings.Updates == values && v.trainable && (r.bounded() || !v.additive())
}

// BriefedForm gives a form that only accumulates. It shares the brief's memory.
func (r *Rule) BriefedForm(brief any, round int64) (executor.Form, error) {
	var in reader
	tree := read[map[string]any](&in, brief, "the brief")
	var specs []schemas.Spec
	var held []heldVariable
	for _, node := range read[[]any](&in, tree["variables"], "the brief's variables") {
		described := read[map[string]any](&in, node, "a variable of the brief")
		data, _ := described["values"].([]byte)
		specs, held = append(specs, readSpec(&in, described)), append(held, heldVariable{data: data})
	}
	s := &state{
		held:         held,
		clipEstimate: read[float64](&in, tree["clip_estimate"], "clip_estimate"),
		zeroEstimate: read[float64](&in, tree["zero_estimate"], "zero_estimate"),
	}
	if in.err != nil {
		return nil, in.err
	}
	var err error
	if s.scheme, err = r.newScheme(specs); err != nil {
		return nil, err
	}
	for i := range s.variables {
		v := &s.variables[i]
		in.expect(!r.accumulatesAgainst(v) || len(held[i].data) == v.length*v.DType.Size(), "the values of "+quote(v.Name))
	}
	if in.err != nil {
		return nil, in.err
	}
	return r.Form(s, round)
}

func readSpec(in *reader, described map[string]any) schemas.Spec {
	spec := schemas.Spec{Name: read[string](in, described["name"], "a variable's name"), Shape: []int{}}
	what := "the type of " + quote(spec.Name)
	in.expect(spec.DType.UnmarshalText([]byte(read[string](in, described["dtype"], what))) == nil, what)
	for _, node := range read[[]any](in, described["shape"], what) {
		size := read[int64](in, node, what)
		in.expect(size >= 0, what)
		spec.Shape = append(spec.Shape, int(size))
	}
	return spec
}

func (f *form) Check(accumulator any, input *executor.Input) error {
	return f.read(accumulator.(*summary), input)
}

// counts and sums list a summary's numbers in the order in which they are saved.
func (s *summary) counts() []*int64 {
	return []*int64{&s.clients, &s.zeroed.beyond, &s.zeroed.within, &s.clipped.beyond, &s.clipped.within}
}

func (s *summary) sums() []*float64 {
	sums := s.numbers()
	for i := range s.byVariable {
		sums = append(sums, s.byVariable[i].numbers()...)
	}
	return sums
}

func saveNumbers[T any](numbers []*T) []any {
	saved := make([]any, len(numbers))
	for i, number := range numbers {
		saved[i] = *number
	}
	return saved
}

func loadNumbers[T any](in *reader, saved any, numbers []*T, what string) {
	list := read[[]any](in, saved, what)
	in.expect(len(list) == len(numbers), what)
	for i := range min(len(list), len(numbers)) {
		*numbers[i] = read[T](in, list[i], what)
	}
}

func (f *form) SaveAccumulator(accumulator any) any {
	s := accumulator.(*summary)
	metrics := make([]any, len(s.metrics.sums))
	for i, sum := range s.metrics.sums {
		metrics[i] = map[string]any{"name": sum.name, "total": sum.total, "weight": sum.weight}
	}
	onRead := map[string]any{}
	for i, copies := range s.copies {
		onRead[f.variables[i].Name] = saveCopies(copies)
	}
	tree := map[string]any{
		"counts": saveNumbers(s.counts()), "sums": saveNumbers(s.sums()),
		"metrics": metrics, "metrics_overflowed": s.metrics.overflowed, "on_read": onRead,
	}
	if len(s.products) > 0 {
		tree["products"] = saveProducts(s.products)
	}
	return tree
}

func (f *form) LoadAccumulator(saved any) (any, error) {
	var in reader
	s, tree := f.newSummary(), read[map[string]any](&in, saved, "the accumulator")
	loadNumbers(&in, tree["counts"], s.counts(), "the accumulator's counts")
	loadNumbers(&in, tree["sums"], s.sums(), "the accumulator's sums")
	if len(s.products) > 0 {
		f.loadProducts(&in, tree["products"], s.products)
	}
	const what = "the accumulator's metrics"
	s.metrics.overflowed = read[bool](&in, tree["metrics_overflowed"], what)
	for _, node := range read[[]any](&in, tree["metrics"], what) {
		metric := read[map[string]any](&in, node, what)
		if place := s.metrics.place(read[string](&in, metric["name"], what)); place != dropped {
			sum := &s.metrics.sums[place]
			sum.total, sum.weight = read[float64](&in, metric["total"], what), read[float64](&in, metric["weight"], what)
		}
	}
	onRead := read[map[string]any](&in, tree["on_read"], "the accumulator's copies")
	for _, name := range slices.Sorted(maps.Keys(onRead)) {
		i := slices.IndexFunc(f.variables, func(v variable) bool { return v.Name == name && v.sync == schemas.SynchronizationOnRead })
		in.expect(i >= 0, "the copies of "+quote(name))
		if i < 0 {
			break
		}
		for _, held := range readCopies(&in, onRead[name], &f.variables[i]) {
			s.keep(i, clientCopy{client: held.client, data: bytes.Clone(held.data)})
		}
	}
	return s, in.err
}
