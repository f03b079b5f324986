package schemas

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
)

// ErrType is wrapped by the error of a value or a step that has the wrong type.
var ErrType = errors.New("type error")

// Conform checks a value against a type that passes CheckType, and gives it in
// the form that the type's own comment names. It shares the value's tensors. It
// also takes:
//
//   - for a tensor, a Go number or a flat slice or array of them, unless the
//     type is a 16-bit float. Integers must be in range.
//   - for a struct, a Struct, any map with string keys, or a Go struct whose
//     exported fields have the same names, in any case.
//   - for a tuple, any slice or array, or a Go struct's exported fields in order.
//   - for a sequence or the clients' values, any slice or array.
func Conform(t Type, value any) (any, error) {
	conformed, err := conform(t, value)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrType, err)
	}
	return conformed, nil
}

func conform(t Type, value any) (any, error) {
	if placed, ok := t.(FederatedType); ok && !placed.AllEqual {
		values, err := conformEach(t, value, "client", func(int) Type { return placed.Member })
		return ClientValues(values), err
	}
	if _, placed := value.(ClientValues); placed {
		return nil, fmt.Errorf("want %v, not a value for each client", t)
	}
	switch wanted := t.(type) {
	case TensorType:
		return conformTensor(wanted, value)
	case StringType:
		if v := reflect.ValueOf(value); v.Kind() == reflect.String {
			return v.String(), nil
		}
	case StructType:
		return conformStruct(wanted, value)
	case TupleType:
		return conformTuple(wanted, value)
	case SequenceType:
		return conformEach(t, value, "element", func(int) Type { return wanted.Element })
	case FederatedType:
		return conform(wanted.Member, value)
	}
	return nil, mismatch(t, value)
}

func mismatch(t Type, value any) error { return fmt.Errorf("want %v, not a %T", t, value) }

func isList(v reflect.Value) bool { return v.Kind() == reflect.Slice || v.Kind() == reflect.Array }

func conformEach(t Type, list any, noun string, typeAt func(int) Type) ([]any, error) {
	v := reflect.ValueOf(list)
	if !isList(v) {
		return nil, mismatch(t, list)
	}
	values := make([]any, v.Len())
	for i := range values {
		var err error
		if values[i], err = conform(typeAt(i), v.Index(i).Interface()); err != nil {
			return nil, fmt.Errorf("%s %d: %w", noun, i, err)
		}
	}
	return values, nil
}

// exportedFields gives false for anything but a Go struct that is a container.
func exportedFields(value any) (Struct, bool) {
	v := reflect.ValueOf(value)
	if _, isTensor := value.(Tensor); isTensor || v.Kind() != reflect.Struct {
		return nil, false
	}
	var fields Struct
	for i := range v.NumField() {
		if field := v.Type().Field(i); field.IsExported() {
			fields = append(fields, Field{field.Name, v.Field(i).Interface()})
		}
	}
	return fields, true
}

func conformTuple(t TupleType, value any) (any, error) {
	if fields, ok := exportedFields(value); ok {
		elements := make([]any, len(fields))
		for i, field := range fields {
			elements[i] = field.Value
		}
		value = elements
	}
	if v := reflect.ValueOf(value); isList(v) && v.Len() != len(t) {
		return nil, fmt.Errorf("want %v, not %d elements", t, v.Len())
	}
	return conformEach(t, value, "element", func(i int) Type { return t[i] })
}

func conformStruct(t StructType, value any) (any, error) {
	fields, fromGo := exportedFields(value)
	if ordered, ok := value.(Struct); ok {
		fields = ordered
	} else if v := reflect.ValueOf(value); v.Kind() == reflect.Map && v.Type().Key().Kind() == reflect.String {
		for key, member := range v.Seq2() {
			fields = append(fields, Field{key.String(), member.Interface()})
		}
		slices.SortFunc(fields, func(a, b Field) int { return strings.Compare(a.Name, b.Name) })
	} else if !fromGo {
		return nil, mismatch(t, value)
	}
	conformed := make(map[string]any, len(t))
	for _, field := range fields {
		name := field.Name
		if fromGo && t[name] == nil {
			name = t.nameInAnyCase(name)
		}
		if t[name] == nil || conformed[name] != nil {
			return nil, fmt.Errorf("want %v, which has no place for field %q", t, field.Name)
		}
		var err error
		if conformed[name], err = conform(t[name], field.Value); err != nil {
			return nil, fmt.Errorf("field %q: %w", name, err)
		}
	}
	if len(conformed) < len(t) {
		missing := slices.DeleteFunc(t.Names(), func(name string) bool { return conformed[name] != nil })
		return nil, fmt.Errorf("want %v, but field %q is missing", t, missing[0])
	}
	return conformed, nil
}

func (t StructType) nameInAnyCase(goName string) string {
	for name := range t {
		if strings.EqualFold(name, goName) {
			return name
		}
	}
	return goName
}

func conformTensor(t TensorType, value any) (any, error) {
	if tensor, ok := value.(Tensor); ok {
		if !t.holds(tensor.DType, tensor.Shape) {
			return nil, fmt.Errorf("want %v, not %v", t, TensorOf(tensor.DType, tensor.Shape...))
		}
		return value, tensor.Check()
	}
	v, tensor := reflect.ValueOf(value), Tensor{DType: t.DType}
	var err error
	switch {
	case len(t.Shape) == 0 && dtypesOfKinds[v.Kind()].Valid():
		tensor.Data, err = appendAs(make([]byte, 0, t.DType.Size()), t.DType, v)
		return tensor, err
	case len(t.Shape) == 0 || !isList(v) || !dtypesOfKinds[v.Type().Elem().Kind()].Valid():
		return nil, mismatch(t, value)
	}
	var fits bool
	if tensor.Shape, fits = t.shapeFor(v.Len()); !fits {
		return nil, fmt.Errorf("want %v, not %d numbers", t, v.Len())
	}
	tensor.Data = make([]byte, 0, v.Len()*t.DType.Size())
	for i := 0; i < v.Len() && err == nil; i++ {
		tensor.Data, err = appendAs(tensor.Data, t.DType, v.Index(i))
	}
	return tensor, err
}

// shapeFor gives the one shape of this type that has count elements.
func (t TensorType) shapeFor(count int) ([]int, bool) {
	shape := slices.Clone(t.Shape)
	if open := slices.Index(shape, AnyLength); open >= 0 {
		shape[open] = 1
		shape[open] = count / max(elements(shape), 1)
	}
	return shape, !slices.Contains(shape, AnyLength) && elements(shape) == count
}

func appendAs(data []byte, dtype DType, number reflect.Value) ([]byte, error) {
	var bits uint64
	width := 8 * dtype.Size()
	switch {
	case dtype == Float64:
		bits = math.Float64bits(floatOf(number))
	case dtype == Float32:
		bits = uint64(math.Float32bits(float32(floatOf(number))))
	case dtype.IsFloat() || number.CanFloat():
		return nil, fmt.Errorf("want %v, not a %v", dtype, number.Type())
	default:
		negative := number.CanInt() && number.Int() < 0
		if number.CanInt() {
			bits = uint64(number.Int())
		} else {
			bits = number.Uint()
		}
		magnitude := bits
		if negative {
			magnitude = ^bits
		}
		if !dtype.IsUnsigned() {
			width--
		}
		if magnitude>>width != 0 || (negative && dtype.IsUnsigned()) {
			return nil, fmt.Errorf("a number is outside the range of %v", dtype)
		}
	}
	var word [8]byte
	binary.LittleEndian.PutUint64(word[:], bits)
	return append(data, word[:dtype.Size()]...), nil
}

func floatOf(number reflect.Value) float64 {
	switch {
	case number.CanInt():
		return float64(number.Int())
	case number.CanUint():
		return float64(number.Uint())
	default:
		return number.Float()
	}
}
