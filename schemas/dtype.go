// Package schemas says what values are: tensors, trees of named values,
// placements, and the Arrow wire format of updates and releases.
package schemas

import (
	"fmt"
	"reflect"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
)

// DType is the element type of a tensor. The zero DType is invalid.
type DType uint8

// The element types. Stored formats hold their names, never these numbers.
const (
	Float16 DType = iota + 1
	BFloat16
	Float32
	Float64
	Int8
	Int16
	Int32
	Int64
	Uint8
	Uint16
	Uint32
	Uint64
)

var dtypes = [...]struct {
	name string
	size int
	kind arrowipc.Kind
}{
	Float16: {"float16", 2, arrowipc.Float}, BFloat16: {"bfloat16", 2, arrowipc.BFloat},
	Float32: {"float32", 4, arrowipc.Float}, Float64: {"float64", 8, arrowipc.Float},
	Int8: {"int8", 1, arrowipc.Int}, Int16: {"int16", 2, arrowipc.Int},
	Int32: {"int32", 4, arrowipc.Int}, Int64: {"int64", 8, arrowipc.Int},
	Uint8: {"uint8", 1, arrowipc.Uint}, Uint16: {"uint16", 2, arrowipc.Uint},
	Uint32: {"uint32", 4, arrowipc.Uint}, Uint64: {"uint64", 8, arrowipc.Uint},
}

// dtypesOfKinds has the zero DType for a kind that is no number.
var dtypesOfKinds = [reflect.UnsafePointer + 1]DType{
	reflect.Float32: Float32, reflect.Float64: Float64,
	reflect.Int8: Int8, reflect.Int16: Int16, reflect.Int32: Int32, reflect.Int64: Int64, reflect.Int: Int64,
	reflect.Uint8: Uint8, reflect.Uint16: Uint16, reflect.Uint32: Uint32, reflect.Uint64: Uint64, reflect.Uint: Uint64,
}

// Valid reports whether d is one of the element types.
func (d DType) Valid() bool { return d >= Float16 && d <= Uint64 }

// IsFloat reports whether d is a floating-point type.
func (d DType) IsFloat() bool { return d >= Float16 && d <= Float64 }

// IsUnsigned reports whether d is an unsigned integer type.
func (d DType) IsUnsigned() bool { return d >= Uint8 && d <= Uint64 }

// Size is the width of one element in bytes, or 0 for an invalid type.
func (d DType) Size() int {
	if !d.Valid() {
		return 0
	}
	return dtypes[d].size
}

// String gives NumPy's name for the type.
func (d DType) String() string {
	if !d.Valid() {
		return fmt.Sprintf("DType(%d)", uint8(d))
	}
	return dtypes[d].name
}

// MarshalText gives the type's name.
func (d DType) MarshalText() ([]byte, error) {
	if !d.Valid() {
		return nil, fmt.Errorf("%s is not an element type", d)
	}
	return []byte(d.String()), nil
}

// UnmarshalText reads a name such as "float32".
func (d *DType) UnmarshalText(name []byte) error {
	for candidate := Float16; candidate <= Uint64; candidate++ {
		if dtypes[candidate].name == string(name) {
			*d = candidate
			return nil
		}
	}
	return fmt.Errorf("%q is not an element type", name)
}

func (d DType) element() arrowipc.Number {
	return arrowipc.Number{Kind: dtypes[d].kind, Width: dtypes[d].size}
}

func dtypeOfElement(element arrowipc.Number) DType {
	for d := Float16; d.Valid(); d++ {
		if d.element() == element {
			return d
		}
	}
	return 0
}
