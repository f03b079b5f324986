// Package program runs federated programs, which invoke computations in a
// federated context and get references to their results.
package program

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/backends/native"
	"github.com/fedstreamer/streamer/executor/federated"
	"github.com/fedstreamer/streamer/internal/system/lazy"
	"github.com/fedstreamer/streamer/schemas"
)

// FederatedContext is the platform on which a program invokes computations.
type FederatedContext interface {
	// Invoke gives the result as a tree whose leaves are
	// schemas.MaterializableValueReferences, with no placements. They may be part
	// of a later argument.
	Invoke(ctx context.Context, computation *federated.Computation, argument any) (any, error)
}

// ErrNoFederatedContext is the error of a program that is run outside one.
var ErrNoFederatedContext = errors.New("there is no federated context; see program.WithFederatedContext")

type federatedContextKey struct{}

// WithFederatedContext chooses the platform for the program that gets the context.
func WithFederatedContext(ctx context.Context, platform FederatedContext) context.Context {
	return context.WithValue(ctx, federatedContextKey{}, platform)
}

// CheckInFederatedContext fails with ErrNoFederatedContext unless there is one.
func CheckInFederatedContext(ctx context.Context) error {
	if ctx.Value(federatedContextKey{}) == nil {
		return ErrNoFederatedContext
	}
	return nil
}

// Invoke invokes a computation in the innermost federated context.
func Invoke(ctx context.Context, computation *federated.Computation, argument any) (any, error) {
	if err := CheckInFederatedContext(ctx); err != nil {
		return nil, err
	}
	return ctx.Value(federatedContextKey{}).(FederatedContext).Invoke(ctx, computation, argument)
}

// NativeFederatedContext runs computations in this process. Its zero value works.
type NativeFederatedContext struct {
	// Runner has the native backend by default.
	Runner federated.Runner
	// Eager computes every result in the background, until Invoke's context
	// ends. Otherwise a result is computed when it is first read, or never.
	Eager bool
}

var defaultBackend = native.New(native.Options{})

// Invoke returns at once. It fails on an argument of the wrong type, and with
// schemas.ErrClientPlaced on a result that is placed at the clients. An error in
// the computation comes from reading a reference.
func (c NativeFederatedContext) Invoke(ctx context.Context, computation *federated.Computation, argument any) (any, error) {
	if result := computation.Type().Result; !schemas.ContainsOnlyServerPlacedData(result) {
		return nil, fmt.Errorf("computation %q gives %v: %w", computation.Name(), result, schemas.ErrClientPlaced)
	}
	if c.Runner.Backend == nil {
		c.Runner.Backend = defaultBackend
	}
	on, call, err := c.Runner.CreateCall(computation, argument)
	if err != nil {
		return nil, err
	}
	tree, err := referencesTo(on, call, computation.Name())
	if err != nil || !c.Eager {
		return tree, err
	}
	for _, leaf := range schemas.Flatten(tree) {
		// A reference keeps its error for its reader.
		go func() { _, _ = leaf.Value.(schemas.Reference).Value(ctx) }()
	}
	return tree, nil
}

func referencesTo(on executor.Executor, value *executor.Value, name string) (any, error) {
	t := value.Type()
	if placed, ok := t.(schemas.FederatedType); ok {
		t = placed.Member
	}
	fields, isStruct := t.(schemas.StructType)
	elements, isTuple := t.(schemas.TupleType)
	if !isStruct && !isTuple {
		return newNativeValueReference(name, t, value), nil
	}
	members := make([]any, len(fields)+len(elements))
	for i := range members {
		selected, err := on.CreateSelection(value, i)
		if err != nil {
			return nil, err
		}
		if members[i], err = referencesTo(on, selected, name); err != nil {
			return nil, err
		}
	}
	if isTuple {
		return members, nil
	}
	named := make(map[string]any, len(fields))
	for i, field := range fields.Names() {
		named[field] = members[i]
	}
	return named, nil
}

// NativeValueReference is a tensor, string or sequence from a
// NativeFederatedContext. It is safe for concurrent use.
type NativeValueReference struct {
	t     schemas.Type
	value *lazy.Value
}

var _ schemas.MaterializableValueReference = (*NativeValueReference)(nil)

func newNativeValueReference(computation string, t schemas.Type, value *executor.Value) *NativeValueReference {
	return &NativeValueReference{t, lazy.New(func(ctx context.Context) (any, error) {
		result, err := value.Compute(ctx)
		if err != nil {
			return nil, fmt.Errorf("computation %q: %w", computation, err)
		}
		return result, nil
	})}
}

// Type has no placement.
func (r *NativeValueReference) Type() schemas.Type { return r.t }

// Value gives the same value or error each time. If the context ends first, the
// next reader takes up the work.
func (r *NativeValueReference) Value(ctx context.Context) (any, error) { return r.value.Value(ctx) }

// Len is the number of elements of a tensor of fixed shape, and otherwise 1. It
// lets a text sink leave out a large value without computing it.
func (r *NativeValueReference) Len() int {
	tensor, _ := r.t.(schemas.TensorType)
	if slices.Contains(tensor.Shape, schemas.AnyLength) {
		return 1
	}
	return schemas.Tensor{Shape: tensor.Shape}.Len()
}
