package sinks

import (
	"context"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"sync"

	"github.com/fedstreamer/streamer/schemas"
)

// maxTextElements is the largest leaf that the CSV and log sinks write unless
// their KeepLarge option says so.
const maxTextElements = 1024

// flatten names a tree's leaves and materializes them, except those that leaveOut
// picks. It may be nil.
func flatten(ctx context.Context, tree any, leaveOut func(schemas.Field) bool) (schemas.Struct, error) {
	if leaveOut == nil {
		leaveOut = func(schemas.Field) bool { return false }
	}
	materialized, err := schemas.MaterializeValue(ctx, slices.DeleteFunc(namedLeaves(tree), leaveOut))
	if err != nil {
		return nil, err
	}
	// A sequence shows its length only now. It is left out whole, or else its elements are leaves.
	leaves := namedLeaves(slices.DeleteFunc(materialized.(schemas.Struct), leaveOut))
	names := make(map[string]bool, len(leaves))
	for _, leaf := range leaves {
		if names[leaf.Name] {
			return nil, fmt.Errorf("%w: two leaves are named %q", ErrUnsupportedValue, leaf.Name)
		}
		names[leaf.Name] = true
		if tensor, ok := leaf.Value.(schemas.Tensor); ok {
			if err := tensor.Check(); err != nil {
				return nil, fmt.Errorf("%w: %q: %w", ErrUnsupportedValue, leaf.Name, err)
			}
		}
	}
	return leaves, nil
}

func namedLeaves(tree any) (leaves schemas.Struct) {
	for _, leaf := range schemas.Flatten(tree) {
		leaves = append(leaves, schemas.Field{Name: leaf.Path.String(), Value: leaf.Value})
	}
	return leaves
}

var kindTypes = map[reflect.Kind]schemas.DType{
	reflect.Float32: schemas.Float32, reflect.Float64: schemas.Float64,
	reflect.Int8: schemas.Int8, reflect.Int16: schemas.Int16, reflect.Int32: schemas.Int32,
	reflect.Int64: schemas.Int64, reflect.Int: schemas.Int64,
	reflect.Uint8: schemas.Uint8, reflect.Uint16: schemas.Uint16, reflect.Uint32: schemas.Uint32,
	reflect.Uint64: schemas.Uint64, reflect.Uint: schemas.Uint64,
}

// asTensor takes a tensor, a Go number or a slice of them. A []byte is no tensor.
func asTensor(leaf any) (schemas.Tensor, bool) {
	switch leaf := leaf.(type) {
	case schemas.Tensor:
		return leaf, true
	case nil, []byte:
		return schemas.Tensor{}, false
	}
	v := reflect.ValueOf(leaf)
	t := schemas.TensorOf(kindTypes[v.Kind()])
	if v.Kind() == reflect.Slice {
		t = schemas.TensorOf(kindTypes[v.Type().Elem().Kind()], v.Len())
	}
	if !t.DType.Valid() {
		return schemas.Tensor{}, false
	}
	conformed, err := schemas.Conform(t, leaf)
	tensor, _ := conformed.(schemas.Tensor)
	return tensor, err == nil
}

// smallLeaves picks the leaves that are fit for text.
type smallLeaves struct {
	sink      string
	keepLarge func(path string) bool
	logger    *slog.Logger
	warning   sync.Once
}

func (s *smallLeaves) of(ctx context.Context, tree any) (schemas.Struct, error) {
	var leftOut []string
	tooLarge := func(leaf schemas.Field) bool {
		if textElements(leaf.Value) <= maxTextElements || (s.keepLarge != nil && s.keepLarge(leaf.Name)) {
			return false
		}
		leftOut = append(leftOut, leaf.Name)
		return true
	}
	leaves, err := flatten(ctx, tree, tooLarge)
	if err != nil {
		return nil, err
	}
	// Most references show their size only now.
	leaves = slices.DeleteFunc(leaves, tooLarge)
	if len(leftOut) > 0 {
		s.warning.Do(func() {
			s.logger.WarnContext(ctx, "Leaving out large values; name them in `only` to keep them",
				"sink", s.sink, "max_elements", maxTextElements, "count", len(leftOut), "first", leftOut[0])
		})
	}
	return leaves, nil
}

// textElements counts the items that a leaf would print. A reference with a
// Len method can be left out without being read.
func textElements(leaf any) int {
	switch leaf := leaf.(type) {
	case schemas.Tensor:
		if empty := slices.Index(leaf.Shape, 0); empty >= 0 {
			// Shape [n, 0] prints n empty lists.
			leaf.Shape = leaf.Shape[:empty]
		}
		return leaf.Len()
	case interface{ Len() int }:
		return leaf.Len()
	case []byte:
		return 1
	}
	if v := reflect.ValueOf(leaf); v.Kind() == reflect.Slice {
		return v.Len()
	}
	return 1
}
