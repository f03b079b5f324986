package schemas

import (
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"

	"github.com/fedstreamer/streamer/internal/kernels/half"
)

// Tensor is a dense array in row-major order. Tensors are shared freely, so
// nobody may change one after handing it on.
type Tensor struct {
	DType DType
	// Shape is empty for a scalar.
	Shape []int
	// Data holds the little-endian elements, at any alignment.
	Data []byte
}

// Number is a Go type that has a DType.
type Number interface {
	float32 | float64 | int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64
}

// NewTensor copies values into a tensor, which is a vector if no shape is
// given. It panics if the shape does not hold exactly that many values.
func NewTensor[T Number](values []T, shape ...int) Tensor {
	if len(shape) == 0 {
		shape = []int{len(values)}
	}
	if elements(shape) != len(values) {
		panic(fmt.Sprintf("schemas: %d values do not fill shape %v", len(values), shape))
	}
	dtype := dtypesOfKinds[reflect.TypeFor[T]().Kind()]
	// Appending a slice of fixed-size numbers cannot fail.
	data, _ := binary.Append(make([]byte, 0, len(values)*dtype.Size()), binary.LittleEndian, values)
	return Tensor{DType: dtype, Shape: shape, Data: data}
}

// Scalar makes a tensor of rank 0.
func Scalar[T Number](value T) Tensor {
	t := NewTensor([]T{value})
	t.Shape = nil
	return t
}

// Zeros makes a tensor full of zeros.
func Zeros(dtype DType, shape ...int) Tensor {
	return Tensor{DType: dtype, Shape: shape, Data: make([]byte, elements(shape)*dtype.Size())}
}

// Len is the number of elements.
func (t Tensor) Len() int { return elements(t.Shape) }

// Float gives element i as a float64, which rounds integers beyond 2^53.
func (t Tensor) Float(i int) float64 {
	switch t.DType {
	case Float16:
		return float64(half.FromFloat16(binary.LittleEndian.Uint16(t.Data[2*i:])))
	case BFloat16:
		return float64(half.FromBFloat16(binary.LittleEndian.Uint16(t.Data[2*i:])))
	case Float32:
		return float64(math.Float32frombits(binary.LittleEndian.Uint32(t.Data[4*i:])))
	case Float64:
		return math.Float64frombits(binary.LittleEndian.Uint64(t.Data[8*i:]))
	case Uint64:
		return float64(uint64(t.Int(i)))
	default:
		return float64(t.Int(i))
	}
}

// Int gives element i of an integer tensor. Convert the result to uint64 for
// a Uint64 tensor. It panics on a floating-point tensor.
func (t Tensor) Int(i int) int64 {
	switch t.DType {
	case Int8:
		return int64(int8(t.Data[i]))
	case Uint8:
		return int64(t.Data[i])
	case Int16:
		return int64(int16(binary.LittleEndian.Uint16(t.Data[2*i:])))
	case Uint16:
		return int64(binary.LittleEndian.Uint16(t.Data[2*i:]))
	case Int32:
		return int64(int32(binary.LittleEndian.Uint32(t.Data[4*i:])))
	case Uint32:
		return int64(binary.LittleEndian.Uint32(t.Data[4*i:]))
	case Int64, Uint64:
		return int64(binary.LittleEndian.Uint64(t.Data[8*i:]))
	default:
		panic(fmt.Sprintf("schemas: Int of a %s tensor", t.DType))
	}
}

// Floats copies every element into a float64 slice.
func (t Tensor) Floats() []float64 {
	values := make([]float64, t.Len())
	for i := range values {
		values[i] = t.Float(i)
	}
	return values
}

// Check reports a tensor whose type, shape and data disagree.
func (t Tensor) Check() error {
	if !t.DType.Valid() {
		return fmt.Errorf("%s is not an element type", t.DType)
	}
	size := t.DType.Size()
	for _, n := range t.Shape {
		if n < 0 || (n > 0 && size > math.MaxInt/n) {
			return fmt.Errorf("shape %v is impossible", t.Shape)
		}
		size *= n
	}
	if size != len(t.Data) {
		return fmt.Errorf("%s%v needs %d bytes, not %d", t.DType, t.Shape, size, len(t.Data))
	}
	return nil
}

func elements(shape []int) int {
	count := 1
	for _, n := range shape {
		count *= n
	}
	return count
}

// Model maps variable names to their values. A name has no "model/" in
// front, and "/" in it separates levels.
type Model map[string]Tensor

// Spec describes a variable without holding its values.
type Spec struct {
	Name  string `json:"name"`
	DType DType  `json:"dtype"`
	Shape []int  `json:"shape"`
}

// Specs describes the variables, sorted by name.
func (m Model) Specs() []Spec {
	specs := make([]Spec, 0, len(m))
	for _, name := range slices.Sorted(maps.Keys(m)) {
		specs = append(specs, Spec{Name: name, DType: m[name].DType, Shape: append([]int{}, m[name].Shape...)})
	}
	return specs
}

// SameSpecs reports whether two lists have the same variables, with the same types and shapes.
func SameSpecs(a, b []Spec) bool {
	return slices.EqualFunc(a, b, func(a, b Spec) bool { return a.Name == b.Name && a.DType == b.DType && slices.Equal(a.Shape, b.Shape) })
}

// ZeroModel makes the model of those variables that is zero everywhere.
func ZeroModel(specs []Spec) Model {
	model := make(Model, len(specs))
	for _, spec := range specs {
		model[spec.Name] = Zeros(spec.DType, spec.Shape...)
	}
	return model
}
