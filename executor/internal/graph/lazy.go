package graph

import (
	"context"

	"github.com/fedstreamer/streamer/internal/system/lazy"
)

// Defer is Call with each step put off until something reads a member of the
// result that needs it. A step's value is freed once its readers have run.
func (m *Machine) Defer(f *Function, argument any) any {
	if f.Leaf != nil {
		return lazy.New(func(ctx context.Context) (any, error) { return f.Leaf(ctx, argument) })
	}
	values := make([]any, len(f.Steps))
	for i, step := range f.Steps {
		inputs := make([]any, len(step.Inputs))
		for j, slot := range f.Slots[i] {
			inputs[j] = values[slot]
		}
		switch {
		case step.Op == Parameter:
			values[i] = argument
		case step.Op == Pack || (step.Op == Zip && !PerClient(step.Type)):
			values[i] = PackValues(step.Names, inputs)
		default:
			values[i] = lazy.New(func(ctx context.Context) (any, error) {
				resolved, err := lazy.Resolve(ctx, inputs)
				if err != nil {
					return nil, err
				}
				return m.Step(ctx, step, resolved.([]any))
			})
		}
	}
	return values[len(values)-1]
}
