package program

import (
	"context"
	"fmt"
	"slices"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/internal/system/lazy"
	"github.com/fedstreamer/streamer/schemas"
)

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
