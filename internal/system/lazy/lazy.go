// Package lazy has values that are computed when they are first read.
package lazy

import (
	"context"
	"maps"
	"slices"

	"golang.org/x/sync/semaphore"

	"github.com/fedstreamer/streamer/schemas"
)

// Value is a schemas.Reference that computes at most one result. It is safe for
// concurrent use.
type Value struct {
	// turn is a lock that a reader can give up waiting for.
	turn *semaphore.Weighted
	// compute is dropped after use, which frees its inputs.
	compute func(context.Context) (any, error)
	result  any
	err     error
}

// New makes a value. Its result may itself hold references.
func New(compute func(context.Context) (any, error)) *Value {
	return &Value{turn: semaphore.NewWeighted(1), compute: compute}
}

// Value gives the result. A reader that is cancelled leaves the work to the next.
func (v *Value) Value(ctx context.Context) (any, error) {
	if err := v.turn.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer v.turn.Release(1)
	if v.compute != nil {
		result, err := v.compute(ctx)
		if err != nil && ctx.Err() != nil {
			return nil, err
		}
		v.compute, v.result, v.err = nil, result, err
	}
	return v.result, v.err
}

// Force follows references until it has a value, whose members may still be
// references.
func Force(ctx context.Context, value any) (_ any, err error) {
	for err == nil {
		reference, ok := value.(schemas.Reference)
		if !ok {
			return value, nil
		}
		value, err = reference.Value(ctx)
	}
	return nil, err
}

// Resolve copies a tree of map[string]any and []any with no reference left in
// it. It does not look inside schemas.ClientValues.
func Resolve(ctx context.Context, tree any) (any, error) {
	tree, err := Force(ctx, tree)
	switch node := tree.(type) {
	case map[string]any:
		resolved := make(map[string]any, len(node))
		for _, name := range slices.Sorted(maps.Keys(node)) {
			if resolved[name], err = Resolve(ctx, node[name]); err != nil {
				return nil, err
			}
		}
		return resolved, nil
	case []any:
		resolved := make([]any, len(node))
		for i, element := range node {
			if resolved[i], err = Resolve(ctx, element); err != nil {
				return nil, err
			}
		}
		return resolved, nil
	default:
		return tree, err
	}
}
