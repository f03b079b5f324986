package arrowipc

import (
	"encoding/json"
	"math"
	"slices"
	"strings"
)

// FixedShapeTensor is the name of Arrow's extension type for tensors.
const FixedShapeTensor = "arrow.fixed_shape_tensor"

const variableShapeTensor = "arrow.variable_shape_tensor"

// TensorType says how to read a field as dense tensors. The field is a number,
// or lists of numbers nested to any depth.
type TensorType struct {
	// Element is uint8 for bools, and float64 for decimals and the null type of an empty list.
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

// Shaped reports whether the field states a shape.
func (t *TensorType) Shaped() bool { return t.shaped }

// Copies reports whether reading takes scratch memory.
func (t *TensorType) Copies() bool { return t.gathers || t.permutation != nil }

func (t *TensorType) setElement(field *Field, dtype string) error {
	switch {
	case field.IsNumber():
		t.Element = Number{field.Kind, field.Width}
	case field.Kind == Bool:
		t.Element, t.gathers = Number{Uint, 1}, true
	case field.Kind == Decimal:
		t.Element, t.gathers = Number{Float, 8}, true
		return nil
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

var (
	errRagged   = unsuitable("its nested lists differ in length")
	errNullList = unsuitable("it has a null element")
	// ErrNullNumber is a null where a number should be, and not a list.
	ErrNullNumber = unsuitable("it has a null element")
)

// Tensors reads tensors in two steps, so that the caller can refuse one by its
// cost. The zero value is ready for use.
type Tensors struct {
	// Scratch holds the tensors that had to be copied.
	Scratch Arena

	// lengths has the length of the first list at each depth of the value last measured.
	lengths []int
}

// Measure prepares to read a value that Array.Resolve found. It gives a bound
// on the bytes and steps that Read takes, having looked at one list per depth.
func (r *Tensors) Measure(t *TensorType, a *Array, i int) (cost int, err error) {
	r.lengths = r.lengths[:0]
	for depth, list := range t.lists {
		count := list.listSize
		if a != nil {
			if i, count, err = a.Items(i); err != nil {
				return 0, err
			}
			if count == 0 || depth == len(t.lists)-1 {
				a = nil
			} else if a, i, err = a.Children[0].Resolve(i); err != nil {
				return 0, err
			} else if a == nil {
				return 0, errNullList
			}
		}
		r.lengths = append(r.lengths, count)
	}
	extent := extentOf(r.lengths)
	if t.shaped {
		inner := r.lengths[t.statedAt:]
		if product(inner) != product(t.stated) || (len(inner) > 1 && product(inner) > 0 && !slices.Equal(inner, t.stated)) {
			return 0, unsuitable("its stated shape %v does not fit its values, which have shape %v", t.stated, inner)
		}
		extent = max(extent, times(extentOf(r.lengths[:t.statedAt]), extentOf(t.stated)))
	}
	if t.gathers && t.permutation != nil {
		extent *= 2
	}
	return times(extent, t.Element.Width), nil
}

// Read gives the value last measured, in row-major order, and appends its
// dimensions to shape. It gives those even with an error.
func (r *Tensors) Read(t *TensorType, a *Array, i int, shape []int) (data []byte, _ []int, err error) {
	if t.gathers {
		data = r.Scratch.Take(product(r.lengths) * t.Element.Width)[:0]
	}
	data, err = t.collect(data, a, i, 1, r.lengths)
	if !t.shaped {
		return data, append(shape, r.lengths...), err
	}
	shape = append(shape, r.lengths[:t.statedAt]...)
	if t.permutation == nil {
		return data, append(shape, t.stated...), err
	}
	for _, axis := range t.permutation {
		shape = append(shape, t.stated[axis])
	}
	if err != nil {
		return nil, shape, err
	}
	return Transpose(r.Scratch.Take(len(data)), data, t.Element.Width, t.stated, t.permutation), shape, nil
}

// collect gives the elements under a range of values that all have those
// lengths. If the type gathers, it appends them to gathered.
func (t *TensorType) collect(gathered []byte, a *Array, start, count int, lengths []int) (_ []byte, err error) {
	for count > 0 {
		kind := a.Field.Kind
		switch {
		case count > 1 && (kind >= Dictionary || kind == ListView):
			for i := start; i < start+count && err == nil; i++ {
				gathered, err = t.collect(gathered, a, i, 1, lengths)
			}
			return gathered, err
		case kind >= Dictionary:
			if a, start, err = a.Resolve(start); err != nil {
				return nil, err
			} else if a == nil {
				return nil, errNull(lengths)
			}
		case !a.plain && a.hasNull(start, count):
			return nil, errNull(lengths)
		case kind == Bool:
			for i := range count {
				gathered = append(gathered, bit(a.values, start+i))
			}
			return gathered, nil
		case kind == Decimal:
			for i := range count {
				gathered = le.AppendUint64(gathered, math.Float64bits(a.Decimal(start+i)))
			}
			return gathered, nil
		case len(lengths) == 0:
			from, to := start*t.Element.Width, (start+count)*t.Element.Width
			if t.gathers {
				return append(gathered, a.values[from:to]...), nil
			}
			return a.values[from:to:to], nil
		default:
			if start, err = a.evenItems(start, count, lengths[0]); err != nil {
				return nil, err
			}
			a, count, lengths = &a.Children[0], count*lengths[0], lengths[1:]
		}
	}
	return gathered, nil
}

func errNull(lengths []int) error {
	if len(lengths) == 0 {
		return ErrNullNumber
	}
	return errNullList
}

// evenItems checks that a range of lists all have that length, and gives the
// start of their items.
func (a *Array) evenItems(start, count, length int) (first int, err error) {
	if a.Field.Kind == FixedList {
		return start * length, nil
	}
	for i := start + count - 1; i >= start; i-- {
		var items int
		if first, items, err = a.Items(i); err != nil {
			return 0, err
		}
		if items != length {
			return 0, errRagged
		}
	}
	return first, nil
}

// Transpose fills dst with the tensors in src, their axes permuted. Width is the
// size of an element, and shape has at most MaxDepth dimensions.
func Transpose(dst, src []byte, width int, shape, permutation []int) []byte {
	var sizes, strides, position [MaxDepth]int
	rank := 0
	for _, axis := range permutation {
		// Axes of one would only lengthen the carry below.
		if shape[axis] > 1 {
			sizes[rank], strides[rank] = shape[axis], product(shape[axis+1:])*width
			rank++
		}
	}
	for to, from := 0, 0; to < len(dst); to += width {
		copy(dst[to:to+width], src[from:])
		axis := rank - 1
		for ; axis >= 0; axis-- {
			from += strides[axis]
			position[axis]++
			if position[axis] < sizes[axis] {
				break
			}
			from, position[axis] = from-sizes[axis]*strides[axis], 0
		}
		if axis < 0 {
			from = to + width
		}
	}
	return dst
}

func product(shape []int) int {
	count := 1
	for _, n := range shape {
		count = times(count, n)
	}
	return count
}

// extentOf counts a dimension of zero as one: an empty tensor with other
// dimensions that are huge is not free to walk or print.
func extentOf(shape []int) int {
	count := 1
	for _, n := range shape {
		count = times(count, max(n, 1))
	}
	return count
}
