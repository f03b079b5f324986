package arrowipc

import (
	"encoding/json"
	"slices"
	"strings"
)

// FixedShapeTensor is the name of Arrow's extension type for tensors.
const FixedShapeTensor = "arrow.fixed_shape_tensor"

const variableShapeTensor = "arrow.variable_shape_tensor"

// TensorType says how to read a field as dense tensors. The field is a number,
// or lists of numbers nested to any depth.
type TensorType struct {
	// Element is uint8 for bools, and float64 for the null type of an empty list.
	Element Number
	// Flat marks a single list with no stated shape.
	Flat bool

	// lists are the nested list fields, outermost first.
	lists []*Field
	// gathers is set if a value's elements need not be adjacent in memory.
	gathers bool

	// If shaped, the stated shape replaces the dimensions from statedAt on.
	shaped   bool
	stated   []int
	statedAt int
	// permutation reorders the stated shape. It is nil for row-major order.
	permutation []int
}

// NewTensorType fails if the field holds no tensors. The error reads well
// after the field's name.
func NewTensorType(field *Field) (*TensorType, error) {
	t := &TensorType{}
	dtype := ""
	for {
		decoded := field.Decoded()
		if decoded.TypeName == "map" {
			return nil, unsuitable("it is a map; use a struct")
		}
		t.gathers = t.gathers || (len(t.lists) > 0 && (decoded != field || decoded.Kind == ListView))
		for _, annotated := range slices.Compact([]*Field{field, decoded}) {
			if err := t.readShape(annotated); err != nil {
				return nil, err
			}
			if annotated.dtype != "" {
				dtype = annotated.dtype
			}
		}
		if !decoded.IsList() {
			t.Flat = len(t.lists) == 1 && !t.shaped
			return t, t.setElement(decoded, dtype)
		}
		t.lists, field = append(t.lists, decoded), decoded.Children[0]
	}
}

// Copies reports whether reading takes scratch memory.
func (t *TensorType) Copies() bool { return t.gathers || t.permutation != nil }

func (t *TensorType) setElement(field *Field, dtype string) error {
	switch {
	case field.IsNumber():
		t.Element = Number{field.Kind, field.Width}
	case field.Kind == Bool:
		t.Element, t.gathers = Number{Uint, 1}, true
	case field.Kind == Null:
		t.Element = Number{Float, 8}
		return nil
	case field.Extension == variableShapeTensor:
		return unsuitable("it is a variable_shape_tensor; use a fixed_shape_tensor or nested lists")
	default:
		return unsuitable("it holds %s values, not integers or floats", field.TypeName)
	}
	switch {
	case strings.HasSuffix(dtype, "bfloat16") && field.Kind != Float && field.Width == 2:
		t.Element.Kind = BFloat
	case strings.HasSuffix(dtype, "bfloat16") || (strings.Contains(dtype, "float") && field.Kind != Float):
		return unsuitable("it holds %s values marked dtype=%s; only uint16 can be marked, and only as bfloat16", field.TypeName, Quote(dtype))
	}
	return nil
}

// readShape takes the first shape stated on the way in. On one field, that of
// the extension type wins.
func (t *TensorType) readShape(field *Field) error {
	var stated struct{ Shape, Permutation []int }
	switch {
	case t.shaped:
		return nil
	case field.Extension == FixedShapeTensor:
		if json.Unmarshal([]byte(field.extensionMetadata), &stated) != nil || stated.Shape == nil {
			return unsuitable("its fixed_shape_tensor metadata has no readable shape")
		}
	case field.shape != "":
		if json.Unmarshal([]byte(field.shape), &stated.Shape) != nil || stated.Shape == nil {
			return unsuitable("its shape metadata %s is not a JSON list of whole numbers, such as [2, 3]", Quote(field.shape))
		}
	default:
		return nil
	}
	if len(t.lists)+len(stated.Shape) > MaxDepth {
		return tooLarge("its shape has more than %d dimensions", MaxDepth)
	}
	if slices.ContainsFunc(stated.Shape, func(n int) bool { return n < 0 }) {
		return unsuitable("its shape %v has a negative dimension", stated.Shape)
	}
	t.shaped, t.stated, t.statedAt = true, stated.Shape, len(t.lists)
	if len(stated.Permutation) == 0 {
		return nil
	}
	for i, axis := range slices.Sorted(slices.Values(stated.Permutation)) {
		if axis != i || len(stated.Permutation) != len(stated.Shape) {
			return unsuitable("its permutation does not fit its shape %v", stated.Shape)
		}
	}
	if !slices.IsSorted(stated.Permutation) {
		t.permutation = stated.Permutation
	}
	return nil
}
