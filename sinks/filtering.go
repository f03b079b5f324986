package sinks

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/fedstreamer/streamer/schemas"
)

// Filtering passes on the leaves that a predicate keeps. Empty containers are
// removed and lists close up. If nothing remains, nothing is released.
type Filtering struct {
	inner ReleaseManager
	keep  func(schemas.Path) bool
}

// NewFiltering asks keep about the path of each leaf.
func NewFiltering(inner ReleaseManager, keep func(schemas.Path) bool) *Filtering {
	return &Filtering{inner, keep}
}

// Release fails with ErrNotFilterable if only some fields of a schemas.Struct
// would remain.
func (f *Filtering) Release(ctx context.Context, value, key any) error {
	ctx = withWindowOf(ctx, value)
	value, kept, err := f.filter(nil, value)
	if err != nil || !kept {
		return err
	}
	return f.inner.Release(ctx, value, key)
}

// Rewire implements Operator.
func (f *Filtering) Rewire(replace func(ReleaseManager) ReleaseManager) Operator {
	return NewFiltering(replace(f.inner), f.keep)
}

func (f *Filtering) filter(path schemas.Path, tree any) (filtered any, kept bool, err error) {
	path = slices.Clip(path)
	switch node := tree.(type) {
	case map[string]any:
		return filterMap(f, path, node)
	case schemas.Model:
		return filterMap(f, path, node)
	case []any:
		var children []any
		for i, child := range node {
			if child, kept, err = f.filter(append(path, i), child); err != nil {
				return nil, false, err
			} else if kept {
				children = append(children, child)
			}
		}
		return children, len(children) > 0, nil
	case schemas.Struct:
		var fields schemas.Struct
		for _, field := range node {
			if field.Value, kept, err = f.filter(append(path, field.Name), field.Value); err != nil {
				return nil, false, err
			} else if kept {
				fields = append(fields, field)
			}
		}
		if len(fields) > 0 && len(fields) < len(node) {
			return nil, false, fmt.Errorf("%w: the filter keeps %d of the %d fields at %q", ErrNotFilterable, len(fields), len(node), path)
		}
		return fields, len(fields) > 0, nil
	default:
		return tree, f.keep(path), nil
	}
}

func filterMap[M ~map[string]V, V any](f *Filtering, path schemas.Path, node M) (any, bool, error) {
	children := M{}
	for _, name := range slices.Sorted(maps.Keys(node)) {
		child, kept, err := f.filter(append(path, name), node[name])
		if err != nil {
			return nil, false, err
		}
		if kept {
			// The assertion fails only for a nil leaf, which is V's zero value.
			children[name], _ = child.(V)
		}
	}
	return children, len(children) > 0, nil
}
