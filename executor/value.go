package executor

import (
	"context"
	"errors"
	"fmt"

	"github.com/fedstreamer/streamer/executor/internal/graph"
	"github.com/fedstreamer/streamer/internal/system/lazy"
	"github.com/fedstreamer/streamer/schemas"
)

// Evaluator is the half of an Executor that runs computations. Each method
// checks types at once, with errors that wrap schemas.ErrType, and computes
// nothing.
type Evaluator interface {
	// CreateValue takes a Function, or data that schemas.Conform accepts. Parts
	// of the data that are not the clients' may be schemas.References.
	CreateValue(value any, t schemas.Type) (*Value, error)
	// CreateCall takes a nil argument for a function with no parameter.
	CreateCall(function, argument *Value) (*Value, error)
	// CreateStruct makes a tuple of elements with no names, or a struct of
	// elements that all have one.
	CreateStruct(elements ...Element) (*Value, error)
	// CreateSelection picks a member of a tuple or struct, placed or not. A
	// struct's fields count in sorted order.
	CreateSelection(source *Value, index int) (*Value, error)
}

// Function is a computation that a backend has compiled.
type Function interface {
	Type() schemas.FunctionType
	// Call is given an argument in the form of schemas.Conform, and gives a
	// result in that form, whose members may be schemas.References.
	Call(ctx context.Context, on Executor, clients int, argument any) (any, error)
}

// Element is one member of a struct or tuple.
type Element struct {
	Name  string
	Value *Value
}

// Value is a handle to something that an executor computes when it is needed,
// and only once. It is safe for concurrent use.
type Value struct {
	owner *localExecutor
	t     schemas.Type
	tree  any
}

// Type is the value's type.
func (v *Value) Type() schemas.Type { return v.t }

// Compute gives the value. It fails with ErrCleanedUp once the executor has been.
func (v *Value) Compute(ctx context.Context) (any, error) {
	if err := v.owner.owns(); err != nil {
		return nil, err
	}
	return lazy.Resolve(ctx, v.tree)
}

// InferCardinalities counts the clients in an argument, which has none unless it
// holds a value for each. Parts that disagree are an error.
func InferCardinalities(t schemas.Type, argument any) (Cardinalities, error) {
	_, counted, err := admit(t, argument)
	return counted, err
}

// admit conforms an argument without reading its references.
func admit(t schemas.Type, argument any) (any, Cardinalities, error) {
	counted := Cardinalities{schemas.Server: 1}
	if t == nil && argument == nil {
		return nil, counted, nil
	}
	if t == nil {
		return nil, nil, fmt.Errorf("%w: there is an argument but no parameter", schemas.ErrType)
	}
	if err := schemas.CheckType(t); err != nil {
		return nil, nil, fmt.Errorf("%w: %w", schemas.ErrType, err)
	}
	tree, err := conformAround(t, argument)
	if err != nil {
		return nil, nil, err
	}
	for _, leaf := range graph.Leaves(t) {
		if !graph.PerClient(leaf.Type) {
			continue
		}
		count := len(graph.At(tree, leaf.Path...).(schemas.ClientValues))
		if before, seen := counted[schemas.Clients]; seen && before != count {
			return nil, nil, fmt.Errorf("the argument has %d clients, but %d at %q", before, count, leaf.Path)
		}
		counted[schemas.Clients] = count
	}
	return tree, counted, nil
}

func conformAround(t schemas.Type, value any) (any, error) {
	if reference, ok := value.(schemas.Reference); ok {
		return conformLater(t, reference)
	}
	inner := t
	if placed, ok := t.(schemas.FederatedType); ok && placed.AllEqual {
		inner = placed.Member
	}
	keys, types, _ := graph.Parts(inner)
	members := make([]any, len(keys))
	if len(keys) == 0 || !hasExactly(value, keys) {
		return schemas.Conform(t, value)
	}
	for i, key := range keys {
		var err error
		if members[i], err = conformAround(types[i], graph.At(value, key)); err != nil {
			return nil, fmt.Errorf("member %v: %w", key, err)
		}
	}
	return graph.PackValues(graph.NamesOf(inner), members), nil
}

func hasExactly(value any, keys []any) bool {
	if list, ok := value.([]any); ok {
		return len(list) == len(keys) && keys[0] == any(0)
	}
	fields, _ := value.(map[string]any)
	for _, key := range keys {
		if name, named := key.(string); !named || fields[name] == nil {
			return false
		}
	}
	return len(fields) == len(keys)
}

func conformLater(t schemas.Type, reference schemas.Reference) (any, error) {
	for _, leaf := range graph.Leaves(t) {
		if graph.PerClient(leaf.Type) {
			return nil, fmt.Errorf("%w: a reference cannot stand for %v", schemas.ErrType, leaf.Type)
		}
	}
	if typed, ok := reference.(schemas.MaterializableValueReference); ok {
		if want, got := graph.Unplaced(t), typed.Type(); !schemas.Assignable(want, got) && !schemas.Assignable(got, want) {
			return nil, fmt.Errorf("%w: want %v, not a reference to %v", schemas.ErrType, want, got)
		}
	}
	return lazy.New(func(ctx context.Context) (any, error) {
		value, err := lazy.Resolve(ctx, reference)
		if err != nil {
			return nil, err
		}
		return schemas.Conform(t, value)
	}), nil
}

func (e *localExecutor) owns(values ...*Value) error {
	if e.cleanedUp.Load() {
		return ErrCleanedUp
	}
	for _, value := range values {
		if value == nil || value.owner != e {
			return errors.New("a value is nil or belongs to another executor")
		}
	}
	return nil
}

func (e *localExecutor) CreateValue(value any, t schemas.Type) (*Value, error) {
	if err := e.owns(); err != nil {
		return nil, err
	}
	if function, ok := value.(Function); ok {
		if !schemas.Assignable(t, function.Type()) {
			return nil, fmt.Errorf("%w: want %v, not %v", schemas.ErrType, t, function.Type())
		}
		return &Value{e, t, function}, nil
	}
	tree, counted, err := admit(t, value)
	if err != nil {
		return nil, err
	}
	if count, found := counted[schemas.Clients]; found && count != e.clients {
		return nil, fmt.Errorf("the value has %d clients, and the executor %d", count, e.clients)
	}
	return &Value{e, t, tree}, nil
}

func (e *localExecutor) CreateCall(function, argument *Value) (*Value, error) {
	if argument == nil {
		argument = &Value{owner: e}
	}
	if err := e.owns(function, argument); err != nil {
		return nil, err
	}
	signature, ok := function.t.(schemas.FunctionType)
	if !ok || !schemas.Assignable(signature.Parameter, argument.t) {
		return nil, fmt.Errorf("%w: cannot call %v with %v", schemas.ErrType, function.t, argument.t)
	}
	return &Value{e, signature.Result, lazy.New(func(ctx context.Context) (any, error) {
		e.openFolds.Add(1)
		defer e.openFolds.Add(-1)
		both, err := lazy.Resolve(ctx, []any{function.tree, argument.tree})
		if err != nil {
			return nil, err
		}
		return graph.At(both, 0).(Function).Call(ctx, e, e.clients, graph.At(both, 1))
	})}, nil
}

func (e *localExecutor) CreateStruct(elements ...Element) (*Value, error) {
	if err := e.owns(); err != nil {
		return nil, err
	}
	var names []string
	types, trees := make([]schemas.Type, len(elements)), make([]any, len(elements))
	for i, element := range elements {
		if err := e.owns(element.Value); err != nil {
			return nil, err
		}
		types[i], trees[i] = element.Value.t, element.Value.tree
		if element.Name != "" {
			names = append(names, element.Name)
		}
	}
	t := graph.PackType(names, types)
	if keys, _, _ := graph.Parts(t); len(keys) != len(elements) {
		return nil, fmt.Errorf("%w: the elements need distinct names, or none", schemas.ErrType)
	}
	return &Value{e, t, graph.PackValues(names, trees)}, nil
}

func (e *localExecutor) CreateSelection(source *Value, index int) (*Value, error) {
	if err := e.owns(source); err != nil {
		return nil, err
	}
	keys, _, _ := graph.Parts(graph.Unplaced(source.t))
	if index < 0 || index >= len(keys) {
		return nil, fmt.Errorf("%w: %v has no member %d", schemas.ErrType, source.t, index)
	}
	t, _ := graph.MemberType(source.t, keys[index])
	return &Value{e, t, lazy.New(func(ctx context.Context) (any, error) {
		container, err := lazy.Force(ctx, source.tree)
		if err != nil {
			return nil, err
		}
		return graph.At(container, keys[index]), nil
	})}, nil
}
