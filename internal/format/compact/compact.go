// Package compact reads the variables that an update sends in two columns to save bytes:
// sparse ones, and 4-bit ones.
package compact

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/fedstreamer/streamer/schemas"
)

// Kind is a way to send a variable.
type Kind int

// Dense is the usual way, in one column.
const (
	Dense Kind = iota
	Sparse
	Int4
)

// int4Block elements share a scale.
const int4Block = 64

// members has what follows a variable's name in the names of its columns.
var members = [...][2]string{Sparse: {"/sparse_indices", "/sparse_values"}, Int4: {"/int4", "/int4_scales"}}

// Columns locates a variable's two columns.
type Columns struct {
	Kind          Kind
	First, Second int
}

// Find looks among an update's sorted names. The Kind is Dense if the variable has no pair of columns.
func Find(names []string, variable string) Columns {
	for kind := Sparse; kind <= Int4; kind++ {
		first, hasFirst := slices.BinarySearch(names, variable+members[kind][0])
		second, hasSecond := slices.BinarySearch(names, variable+members[kind][1])
		if hasFirst && hasSecond {
			return Columns{kind, first, second}
		}
	}
	return Columns{}
}

// Any gives a variable that has a pair of columns among an update's sorted names.
func Any(names []string) (variable string, found bool) {
	for _, name := range names {
		for _, pair := range members[Sparse:] {
			if variable, isFirst := strings.CutSuffix(name, pair[0]); isFirst && Find(names, variable).Kind != Dense {
				return variable, true
			}
		}
	}
	return "", false
}

// Lacking gives the column that should have come with one of a pair, if it is not among an update's sorted names.
func Lacking(names []string, column string) (other string, found bool) {
	for _, pair := range members[Sparse:] {
		for side, member := range pair {
			if variable, isMember := strings.CutSuffix(column, member); isMember {
				other = variable + pair[1-side]
				_, sent := slices.BinarySearch(names, other)
				return other, !sent
			}
		}
	}
	return "", false
}

// Indices checks those of a Sparse variable with so many elements.
func (c Columns) Indices(sent []schemas.Variable, length int) ([]int, error) {
	indices, values := sent[c.First].Tensor, sent[c.Second].Tensor
	if indices.Check() != nil || values.Check() != nil || indices.Len() != values.Len() {
		return nil, fmt.Errorf("has %d sparse_indices for %d sparse_values", indices.Len(), values.Len())
	}
	list, previous := make([]int, 0, min(indices.Len(), length)), -1
	for i := range indices.Len() {
		// JSON gives floats, which hold every index exactly.
		index := indices.Float(i)
		switch {
		case !(index >= 0 && index < float64(length)) || index != math.Trunc(index):
			return nil, fmt.Errorf("has %d elements, so %v is not the index of one", length, index)
		case int(index) <= previous:
			return nil, fmt.Errorf("has the index %d after %d, and sparse_indices must rise", int(index), previous)
		}
		previous = int(index)
		list = append(list, previous)
	}
	return list, nil
}

// Codes is an Int4 variable that has been checked.
type Codes struct {
	packed []byte
	scales schemas.Tensor
}

// Codes checks those of an Int4 variable with so many elements.
func (c Columns) Codes(sent []schemas.Variable, length int) (Codes, error) {
	codes, scales := sent[c.First].Tensor, sent[c.Second].Tensor
	pairs, blocks := (length+1)/2, (length+int4Block-1)/int4Block
	if codes.Check() != nil || scales.Check() != nil || codes.Len() != pairs || scales.Len() != blocks {
		return Codes{}, fmt.Errorf("has %d elements, so it needs %d bytes of int4 and %d int4_scales, not %d and %d", length, pairs, blocks, codes.Len(), scales.Len())
	}
	packed, err := asBytes(codes)
	return Codes{packed, scales}, err
}

// Dequantize fills the bytes of the variable as a float32 tensor.
func (c Codes) Dequantize(into []byte) {
	length := len(into) / 4
	for block := range c.scales.Len() {
		var levels [16]uint32
		scale := c.scales.Float(block)
		for code := range levels {
			levels[code] = math.Float32bits(float32(float64(code-8) * scale))
		}
		for i := block * int4Block; i < min((block+1)*int4Block, length); i++ {
			binary.LittleEndian.PutUint32(into[4*i:], levels[c.packed[i/2]>>(4*(i%2))&15])
		}
	}
}

// asBytes also takes the wider numbers that JSON gives.
func asBytes(codes schemas.Tensor) ([]byte, error) {
	if codes.DType == schemas.Uint8 {
		return codes.Data, nil
	}
	packed := make([]byte, codes.Len())
	for i := range packed {
		code := codes.Float(i)
		if !(code >= 0 && code <= math.MaxUint8) || code != math.Trunc(code) {
			return nil, fmt.Errorf("has %v in int4, which takes bytes from 0 to 255", code)
		}
		packed[i] = byte(code)
	}
	return packed, nil
}

// Expand gives all of a variable's elements.
func (c Columns) Expand(sent []schemas.Variable, length int) (schemas.Tensor, error) {
	if c.Kind == Int4 {
		codes, err := c.Codes(sent, length)
		if err != nil {
			return schemas.Tensor{}, err
		}
		whole := schemas.Zeros(schemas.Float32, length)
		codes.Dequantize(whole.Data)
		return whole, nil
	}
	indices, err := c.Indices(sent, length)
	if err != nil {
		return schemas.Tensor{}, err
	}
	values := sent[c.Second]
	whole := schemas.Zeros(values.DType, length)
	Scatter(whole.Data, indices, values.Data, values.DType.Size())
	return whole, nil
}

// Scatter copies elements of a size to their indices.
func Scatter(into []byte, indices []int, values []byte, size int) {
	for i, index := range indices {
		copy(into[index*size:][:size], values[i*size:])
	}
}
