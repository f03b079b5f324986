package graph

import (
	"context"
	"fmt"
	"slices"

	"github.com/fedstreamer/streamer/internal/kernels"
	"github.com/fedstreamer/streamer/internal/system/lazy"
	"github.com/fedstreamer/streamer/schemas"
)

// Machine carries out steps. Apart from Clients, its zero value works.
type Machine struct {
	Clients int
	// Pool, unless nil, runs the clients in parallel.
	Pool *Pool
	// Accumulate, unless nil, replaces kernels.Accumulate in sums and means.
	Accumulate func(total []float64, t schemas.DType, terms []kernels.Term) error
}

// FunctionError is the failure of a user's Go function.
type FunctionError struct {
	Name     string
	Panicked bool
	Err      error
}

func (e *FunctionError) Unwrap() error { return e.Err }

func (e *FunctionError) Error() string {
	if e.Panicked {
		return fmt.Sprintf("function %q panicked: %v", e.Name, e.Err)
	}
	return fmt.Sprintf("function %q: %v", e.Name, e.Err)
}

// Call runs every step of a function, in order.
func (m *Machine) Call(ctx context.Context, f *Function, argument any) (any, error) {
	if f.Leaf != nil {
		return f.Leaf(ctx, argument)
	}
	values := make([]any, len(f.Steps))
	var inputs []any
	for i, step := range f.Steps {
		if step.Op == Parameter {
			values[i] = argument
			continue
		}
		inputs = inputs[:0]
		for _, slot := range f.Slots[i] {
			inputs = append(inputs, values[slot])
		}
		var err error
		if values[i], err = m.Step(ctx, step, inputs); err != nil {
			return nil, err
		}
	}
	return values[len(values)-1], nil
}

// Step computes a node other than a Parameter. Secure steps run in the clear,
// so a backend must refuse them first unless it is for tests.
func (m *Machine) Step(ctx context.Context, n *Node, inputs []any) (any, error) {
	result, err := m.step(ctx, n, inputs)
	if err != nil {
		return nil, fmt.Errorf("%v: %w", n, err)
	}
	return result, nil
}

func (m *Machine) step(ctx context.Context, n *Node, inputs []any) (any, error) {
	switch n.Op {
	case Constant:
		return n.Value, nil
	case Member:
		return At(inputs[0], n.Key), nil
	case Broadcast, Place:
		return inputs[0], nil
	case Spread:
		return slices.Repeat(schemas.ClientValues{inputs[0]}, m.Clients), nil
	case Pack, Zip:
		if !PerClient(n.Type) {
			return PackValues(n.Names, inputs), nil
		}
		return m.zip(n.Names, inputs), nil
	case Call, Map, Eval:
		return m.apply(ctx, n, inputs)
	case Select, SecureSelect:
		return m.selectSlices(ctx, n.Functions[0], inputs)
	case SequenceMap:
		return m.sequenceMap(ctx, n.Functions[0], inputs[0].([]any))
	case SequenceReduce:
		return m.fold(ctx, custom{machine: m, zero: inputs[1], accumulate: n.Functions[0]}, "element", inputs[0].([]any))
	case SequenceSum:
		return m.fold(ctx, m.newSum(Sum, n.Type), "element", inputs[0].([]any))
	}
	var parameter any
	if len(inputs) > 1 {
		parameter = inputs[1]
	}
	aggregator, err := m.NewAggregator(n, parameter)
	if err != nil {
		return nil, err
	}
	return m.fold(ctx, aggregator, "client", inputs[0].(schemas.ClientValues))
}

func (m *Machine) zip(names []string, inputs []any) schemas.ClientValues {
	zipped, members := make(schemas.ClientValues, m.Clients), make([]any, len(inputs))
	for client := range zipped {
		for i, input := range inputs {
			members[i] = input.(schemas.ClientValues)[client]
		}
		zipped[client] = PackValues(names, members)
	}
	return zipped
}

func (m *Machine) apply(ctx context.Context, n *Node, inputs []any) (any, error) {
	var argument any
	if len(inputs) > 0 {
		argument = inputs[0]
	}
	if !PerClient(n.Type) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		return m.Call(ctx, n.Functions[0], argument)
	}
	arguments, _ := argument.(schemas.ClientValues)
	return m.Pool.Map(ctx, 0, m.Clients, func(ctx context.Context, client int) (any, error) {
		if n.Op == Eval {
			return m.Call(ctx, n.Functions[0], nil)
		}
		return m.Call(ctx, n.Functions[0], arguments[client])
	})
}

func (m *Machine) selectSlices(ctx context.Context, slice *Function, inputs []any) (any, error) {
	highest := inputs[1].(schemas.Tensor).Int(0)
	return m.Pool.Map(ctx, 0, m.Clients, func(ctx context.Context, client int) (any, error) {
		keys := inputs[0].(schemas.ClientValues)[client].(schemas.Tensor)
		arguments := make([]any, keys.Len())
		for i := range arguments {
			if keys.Int(i) < 0 || keys.Int(i) > highest {
				return nil, fmt.Errorf("a key is outside 0 to %d", highest)
			}
			arguments[i] = []any{inputs[2], schemas.Scalar(int32(keys.Int(i)))}
		}
		return m.sequenceMap(ctx, slice, arguments)
	})
}

func (m *Machine) sequenceMap(ctx context.Context, f *Function, sequence []any) (_ any, err error) {
	mapped := make([]any, len(sequence))
	for i, element := range sequence {
		if err = ctx.Err(); err == nil {
			mapped[i], err = m.Call(ctx, f, element)
		}
		if err != nil {
			return nil, fmt.Errorf("element %d: %w", i, err)
		}
	}
	return mapped, nil
}

// fold takes the values in order, and never merges.
func (m *Machine) fold(ctx context.Context, a Aggregator, noun string, values []any) (any, error) {
	accumulator := a.Zero()
	for i, value := range values {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		staged, err := a.Stage(ctx, accumulator, value)
		if err == nil {
			accumulator, err = a.Commit(accumulator, staged)
		}
		if err != nil {
			return nil, fmt.Errorf("%s %d: %w", noun, i, err)
		}
	}
	return a.Report(ctx, accumulator)
}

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
