package schemas

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
)

// Struct is a container of named fields in a fixed order, like a named tuple.
//
// A value tree is any nesting of map[string]any, Model, []any and Struct.
// Everything else is a leaf: a Tensor, a Go number, bool, string, []byte, nil,
// a Table, a Reference, or a type of your own.
type Struct []Field

// Field is one member of a Struct.
type Field struct {
	Name  string
	Value any
}

// Reference is a leaf that is computed only when somebody reads it.
type Reference interface {
	// Value gives the same leaf, or the same error, every time.
	Value(ctx context.Context) (any, error)
}

// Path locates a leaf. Each part is a string (a name) or an int (an index).
type Path []any

// String joins the parts with "/".
func (p Path) String() string {
	parts := make([]string, len(p))
	for i, part := range p {
		parts[i] = fmt.Sprint(part)
	}
	return strings.Join(parts, "/")
}

// Leaf is one leaf of a value tree.
type Leaf struct {
	Path  Path
	Value any
}

// Flatten lists a tree's leaves depth first: lists by index, structs by field
// and maps by sorted key. A bare leaf has the empty path.
func Flatten(tree any) []Leaf { return appendLeaves(nil, nil, tree) }

func appendLeaves(leaves []Leaf, path Path, tree any) []Leaf {
	path = slices.Clip(path)
	switch node := tree.(type) {
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(node)) {
			leaves = appendLeaves(leaves, append(path, key), node[key])
		}
	case Model:
		for _, key := range slices.Sorted(maps.Keys(node)) {
			leaves = append(leaves, Leaf{append(path, key), node[key]})
		}
	case Struct:
		for _, field := range node {
			leaves = appendLeaves(leaves, append(path, field.Name), field.Value)
		}
	case []any:
		for i, child := range node {
			leaves = appendLeaves(leaves, append(path, i), child)
		}
	default:
		leaves = append(leaves, Leaf{path, tree})
	}
	return leaves
}

// maxNestLevels keeps a name that a client chose within what a release can hold.
const maxNestLevels = 32

// Nest turns names joined by "/" into nested maps. Where one name is a level
// of another, as in "a" and "a/b", the longer keeps its "/", as does what lies
// below 32 levels. So Flatten always gives the same names back.
func Nest[T any](flat map[string]T) map[string]any { return nest(flat, maxNestLevels) }

func nest[T any](flat map[string]T, room int) map[string]any {
	tree := make(map[string]any, len(flat))
	levels := map[string]map[string]T{}
	for name, leaf := range flat {
		level, rest, nested := strings.Cut(name, "/")
		if _, taken := flat[level]; !nested || taken || room == 1 {
			tree[name] = leaf
			continue
		}
		if levels[level] == nil {
			levels[level] = map[string]T{}
		}
		levels[level][rest] = leaf
	}
	for level, children := range levels {
		tree[level] = nest(children, room-1)
	}
	return tree
}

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
