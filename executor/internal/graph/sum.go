package graph

import (
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"math/bits"
	"slices"
	"unsafe"

	"github.com/fedstreamer/streamer/internal/kernels"
	"github.com/fedstreamer/streamer/schemas"
)

const maxBitwidth = 62

// sum is every kind of sum and mean. Its accumulator is a tuple with a total for
// each leaf and then the total weight. Floats add up in float64, and integers in
// 128 bits, low word first.
type sum struct {
	machine *Machine
	op      Op
	result  schemas.Type
	leaves  []Leaf
	// limits has each leaf's largest input or modulus, in a secure sum.
	limits []uint64
}

func (m *Machine) newSum(op Op, result schemas.Type) *sum {
	return &sum{machine: m, op: op, result: result, leaves: Leaves(result)}
}

func (s *sum) setLimits(parameter any) error {
	for _, leaf := range s.leaves {
		given, forAll := parameter.(schemas.Tensor)
		if !forAll {
			given = At(parameter, leaf.Path...).(schemas.Tensor)
		}
		switch limit := given.Int(0); {
		case s.op == SecureSumBitwidth && (limit < 1 || limit > maxBitwidth):
			return fmt.Errorf("the bitwidth must be from 1 to %d, not %d", maxBitwidth, limit)
		case s.op == SecureSumBitwidth:
			s.limits = append(s.limits, 1<<limit-1)
		case limit < 0 || (limit == 0 && s.op == SecureModularSum):
			return fmt.Errorf("%d cannot be the largest input or the modulus", limit)
		default:
			s.limits = append(s.limits, uint64(limit))
		}
	}
	return nil
}

func (s *sum) Type() schemas.Type {
	var totals schemas.TupleType
	for _, leaf := range s.leaves {
		if t := leaf.Type.(schemas.TensorType); t.DType.IsFloat() {
			totals = append(totals, schemas.TensorOf(schemas.Float64, t.Shape...))
		} else {
			totals = append(totals, schemas.TensorOf(schemas.Uint64, slices.Concat(t.Shape, []int{2})...))
		}
	}
	return append(totals, schemas.TensorOf(schemas.Float64))
}

func (s *sum) Zero() any {
	var totals []any
	for _, t := range s.Type().(schemas.TupleType) {
		totals = append(totals, schemas.Zeros(t.(schemas.TensorType).DType, t.(schemas.TensorType).Shape...))
	}
	return totals
}

// floatsOf views a total. Go aligns what it allocates, and Streamer runs only on
// little-endian machines.
func floatsOf(total any) []float64 {
	data := total.(schemas.Tensor).Data
	return unsafe.Slice((*float64)(unsafe.Pointer(unsafe.SliceData(data))), len(data)/8)
}

func (s *sum) Stage(_ context.Context, _, value any) (any, error) {
	if s.op != SecureSum && s.op != SecureSumBitwidth {
		return value, nil
	}
	for i, leaf := range s.leaves {
		tensor := At(value, leaf.Path...).(schemas.Tensor)
		for j := range tensor.Len() {
			if uint64(tensor.Int(j)) > s.limits[i] {
				return nil, fmt.Errorf("an input is outside 0 to %d", s.limits[i])
			}
		}
	}
	return value, nil
}

func (s *sum) Commit(accumulator, value any) (any, error) {
	totals, weight := accumulator.([]any), 1.0
	if s.op == WeightedMean {
		value, weight = At(value, "value"), At(value, "weight").(schemas.Tensor).Float(0)
	}
	for i, leaf := range s.leaves {
		tensor := At(value, leaf.Path...).(schemas.Tensor)
		if !tensor.DType.IsFloat() {
			s.addIntegers(i, totals[i].(schemas.Tensor).Data, tensor)
		} else if err := s.addFloats(totals[i], tensor, weight); err != nil {
			return nil, err
		}
	}
	floatsOf(totals[len(s.leaves)])[0] += weight
	return accumulator, nil
}

func (s *sum) addFloats(total any, tensor schemas.Tensor, weight float64) error {
	terms := []kernels.Term{{Data: tensor.Data, Scale: weight}}
	if s.machine.Accumulate != nil {
		return s.machine.Accumulate(floatsOf(total), tensor.DType, terms)
	}
	kernels.Accumulate(floatsOf(total), tensor.DType, terms)
	return nil
}

func (s *sum) addIntegers(leaf int, total []byte, tensor schemas.Tensor) {
	for i := range tensor.Len() {
		n := tensor.Int(i)
		low, high := uint64(n), uint64(0)
		switch {
		case n >= 0 || tensor.DType.IsUnsigned():
		case s.op == SecureModularSum:
			low = uint64(n%int64(s.limits[leaf])) + s.limits[leaf]
		default:
			high = math.MaxUint64
		}
		add128(total[16*i:], low, high)
	}
}

func read128(total []byte) (low, high uint64) {
	return binary.LittleEndian.Uint64(total), binary.LittleEndian.Uint64(total[8:])
}

func add128(total []byte, low, high uint64) {
	oldLow, oldHigh := read128(total)
	low, carry := bits.Add64(low, oldLow, 0)
	binary.LittleEndian.PutUint64(total, low)
	binary.LittleEndian.PutUint64(total[8:], high+oldHigh+carry)
}

func (s *sum) Merge(_ context.Context, earlier, later any) (any, error) {
	for i, total := range earlier.([]any) {
		other := later.([]any)[i].(schemas.Tensor)
		if other.DType.IsFloat() {
			if err := s.addFloats(total, other, 1); err != nil {
				return nil, err
			}
			continue
		}
		for at := 0; at < len(other.Data); at += 16 {
			low, high := read128(other.Data[at:])
			add128(total.(schemas.Tensor).Data[at:], low, high)
		}
	}
	return earlier, nil
}

func (s *sum) Report(_ context.Context, accumulator any) (any, error) {
	totals, divisor := accumulator.([]any), 1.0
	if s.op == Mean || s.op == WeightedMean {
		divisor = totals[len(s.leaves)].(schemas.Tensor).Float(0)
	}
	results := make([]any, len(s.leaves))
	for i, leaf := range s.leaves {
		t, total := leaf.Type.(schemas.TensorType), totals[i].(schemas.Tensor)
		result := schemas.Zeros(t.DType, t.Shape...)
		if t.DType.IsFloat() {
			narrowFloats(result, total.Floats(), divisor)
		} else if !s.narrowIntegers(i, result, total.Data) {
			return nil, fmt.Errorf("the total is outside the range of %v", t.DType)
		}
		results[i] = result
	}
	return Assemble(s.result, results), nil
}

func narrowFloats(result schemas.Tensor, total []float64, divisor float64) {
	kernels.Divide(total, divisor)
	if kernels.Narrow(result.Data, result.DType, total) {
		return
	}
	size := result.DType.Size()
	for i, x := range total {
		element := result.Data[i*size:][:size]
		if kernels.Narrow(element, result.DType, total[i:i+1]) {
			continue
		}
		// Infinity follows the largest finite number in every float format.
		word, sign := largestFinite[result.DType]+1, uint64(1)<<(8*size-1)
		if math.IsNaN(x) {
			word = sign - 1
		} else if x < 0 {
			word |= sign
		}
		copy(element, binary.LittleEndian.AppendUint64(nil, word))
	}
}

func (s *sum) narrowIntegers(leaf int, result schemas.Tensor, total []byte) (fits bool) {
	size := result.DType.Size()
	for i := range result.Len() {
		low, high := read128(total[16*i:])
		if s.op == SecureModularSum {
			low, high = bits.Rem64(high, low, s.limits[leaf]), 0
		}
		copy(result.Data[i*size:][:size], binary.LittleEndian.AppendUint64(nil, low))
		n, wantHigh := result.Int(i), uint64(0)
		if n < 0 && !result.DType.IsUnsigned() {
			wantHigh = math.MaxUint64
		}
		if uint64(n) != low || high != wantHigh {
			return false
		}
	}
	return true
}
