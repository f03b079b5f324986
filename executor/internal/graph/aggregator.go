package graph

import (
	"bytes"
	"context"
	"encoding/binary"
	"math"

	"github.com/fedstreamer/streamer/schemas"
)

// Aggregator is an aggregation in the MapReduce shape. A value is counted in
// two phases, so that several aggregators can take a client whole or not at all.
type Aggregator interface {
	// Type is the accumulator's.
	Type() schemas.Type
	// Zero makes an accumulator that shares no memory.
	Zero() any
	// Stage does whatever a value can make fail, and changes neither argument.
	Stage(ctx context.Context, accumulator, value any) (staged any, err error)
	// Commit may change the accumulator, which must come from Zero or Clone. It
	// keeps none of the value's memory.
	Commit(accumulator, staged any) (any, error)
	// Merge may change earlier, on the same terms.
	Merge(ctx context.Context, earlier, later any) (any, error)
	Report(ctx context.Context, accumulator any) (any, error)
}

// NewAggregator lowers a step that Aggregates, given its second input, if any.
func (m *Machine) NewAggregator(n *Node, parameter any) (Aggregator, error) {
	result := Unplaced(n.Type)
	switch n.Op {
	case Aggregate:
		return custom{m, parameter, n.Functions[0], n.Functions[1], n.Functions[2]}, nil
	case Min, Max:
		return extreme{result, Leaves(result), n.Op == Min}, nil
	}
	s := m.newSum(n.Op, result)
	if n.Op.Secure() {
		return s, s.setLimits(parameter)
	}
	return s, nil
}

// custom is made of the user's functions. They get copies, so one that changes
// its argument and then fails does no harm.
type custom struct {
	machine                   *Machine
	zero                      any
	accumulate, merge, report *Function
}

func (c custom) Type() schemas.Type { return c.accumulate.Type.Parameter.(schemas.TupleType)[0] }
func (c custom) Zero() any          { return Clone(c.zero) }

func (c custom) Stage(ctx context.Context, accumulator, value any) (any, error) {
	return c.machine.Call(ctx, c.accumulate, []any{Clone(accumulator), Clone(value)})
}

func (c custom) Commit(_, staged any) (any, error) { return staged, nil }

func (c custom) Merge(ctx context.Context, earlier, later any) (any, error) {
	return c.machine.Call(ctx, c.merge, []any{earlier, later})
}

func (c custom) Report(ctx context.Context, accumulator any) (any, error) {
	if c.report == nil {
		return accumulator, nil
	}
	return c.machine.Call(ctx, c.report, accumulator)
}

// extreme is Min or Max. It copies elements, so it is exact in every type.
type extreme struct {
	result schemas.Type
	leaves []Leaf
	least  bool
}

var largestFinite = map[schemas.DType]uint64{
	schemas.Float16: 0x7bff, schemas.BFloat16: 0x7f7f,
	schemas.Float32: uint64(math.Float32bits(math.MaxFloat32)), schemas.Float64: math.Float64bits(math.MaxFloat64),
}

func (e extreme) Type() schemas.Type { return e.result }

func (e extreme) Zero() any {
	tensors := make([]any, len(e.leaves))
	for i, leaf := range e.leaves {
		t := leaf.Type.(schemas.TensorType)
		element := binary.LittleEndian.AppendUint64(nil, e.identity(t.DType))[:t.DType.Size()]
		tensor := schemas.Tensor{DType: t.DType, Shape: t.Shape}
		tensor.Data = bytes.Repeat(element, tensor.Len())
		tensors[i] = tensor
	}
	return Assemble(e.result, tensors)
}

func (e extreme) identity(t schemas.DType) uint64 {
	sign := uint64(1) << (8*t.Size() - 1)
	switch {
	case t.IsFloat() && e.least:
		return largestFinite[t]
	case t.IsFloat():
		return largestFinite[t] | sign
	case t.IsUnsigned() && e.least:
		return math.MaxUint64
	case t.IsUnsigned():
		return 0
	case e.least:
		return sign - 1
	default:
		return sign
	}
}

func (e extreme) Stage(_ context.Context, _, value any) (any, error) { return value, nil }

func (e extreme) Commit(accumulator, value any) (any, error) {
	for _, leaf := range e.leaves {
		best, offered := At(accumulator, leaf.Path...).(schemas.Tensor), At(value, leaf.Path...).(schemas.Tensor)
		size := best.DType.Size()
		for i := range best.Len() {
			if e.beats(offered, best, i) {
				copy(best.Data[i*size:], offered.Data[i*size:][:size])
			}
		}
	}
	return accumulator, nil
}

// beats lets NaN win and puts -0 below +0, so that order never matters.
func (e extreme) beats(offered, best schemas.Tensor, i int) bool {
	switch {
	case best.DType.IsUnsigned():
		return (uint64(offered.Int(i)) < uint64(best.Int(i))) == e.least
	case !best.DType.IsFloat():
		return (offered.Int(i) < best.Int(i)) == e.least
	}
	x, y := offered.Float(i), best.Float(i)
	if math.IsNaN(x) || math.IsNaN(y) {
		return math.IsNaN(x)
	}
	return (x < y || (x == y && math.Signbit(x))) == e.least
}

func (e extreme) Merge(_ context.Context, earlier, later any) (any, error) {
	return e.Commit(earlier, later)
}

func (e extreme) Report(_ context.Context, accumulator any) (any, error) { return accumulator, nil }
