package schemas

import (
	"context"
	"maps"
	"math"
	"slices"

	"golang.org/x/sync/errgroup"
)

// MaterializeValue copies a tree with every Reference replaced by its value.
// It reads the references concurrently, and fails with ErrClientPlaced on
// ClientValues.
func MaterializeValue(ctx context.Context, tree any) (any, error) {
	if holdsClientValues(tree) {
		return nil, ErrClientPlaced
	}
	var references []Reference
	mapReferences(tree, func(r Reference) any {
		references = append(references, r)
		return nil
	})
	if len(references) == 0 {
		return tree, nil
	}
	values := make([]any, len(references))
	group, ctx := errgroup.WithContext(ctx)
	for i, reference := range references {
		group.Go(func() (err error) {
			values[i], err = reference.Value(ctx)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	if holdsClientValues(values) {
		return nil, ErrClientPlaced
	}
	return mapReferences(tree, func(Reference) any {
		value := values[0]
		values = values[1:]
		return value
	}), nil
}

// mapReferences visits references in Flatten's order.
func mapReferences(tree any, replace func(Reference) any) any {
	switch node := tree.(type) {
	case Reference:
		return replace(node)
	case map[string]any:
		copied := make(map[string]any, len(node))
		for _, key := range slices.Sorted(maps.Keys(node)) {
			copied[key] = mapReferences(node[key], replace)
		}
		return copied
	case Struct:
		copied := slices.Clone(node)
		for i := range copied {
			copied[i].Value = mapReferences(node[i].Value, replace)
		}
		return copied
	case []any:
		copied := slices.Clone(node)
		for i := range copied {
			copied[i] = mapReferences(node[i], replace)
		}
		return copied
	default:
		return tree
	}
}

func holdsClientValues(tree any) bool { return holds[ClientValues](tree, math.MaxInt) }

// holds reports whether a tree has a node of type T. It looks only so deep, since
// a tree may contain itself.
func holds[T any](tree any, depth int) bool {
	inside := func(child any) bool { return depth > 0 && holds[T](child, depth-1) }
	switch node := tree.(type) {
	case T:
		return true
	case map[string]any:
		for _, child := range node {
			if inside(child) {
				return true
			}
		}
	case Struct:
		return slices.ContainsFunc(node, func(field Field) bool { return inside(field.Value) })
	case []any:
		return slices.ContainsFunc(node, inside)
	}
	return false
}
