package schemas

import (
	"encoding/binary"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
)

// The members of a quantized variable's struct.
const (
	quantizedMember = "/quantized"
	scaleMember     = "/scale"
	zeroPointMember = "/zero_point"
)

// quantization turns a variable's integers q into (q - zero_point) * scale.
type quantization struct {
	scale *column
	// zeroPoint is nil if absent.
	zeroPoint *column
}

// takeQuantizations replaces the columns of each quantized variable by that of
// its integers, under the variable's own name.
func (b *layoutBuilder) takeQuantizations() map[string]*quantization {
	quantizations, integers := map[string]*quantization{}, map[string]*column{}
	take := func(name string) *column {
		c, found := b.variableColumns[name]
		if !found {
			return nil
		}
		delete(b.variableColumns, name)
		return b.checked(c)
	}
	for _, member := range slices.Sorted(maps.Keys(b.variableColumns)) {
		name, isQuantized := strings.CutSuffix(member, quantizedMember)
		if !isQuantized {
			continue
		}
		column := b.variableColumns[member]
		q := &quantization{take(name + scaleMember), take(name + zeroPointMember)}
		if q.scale == nil {
			b.fail(Reject(ReasonSchema, `column %s needs a "scale" beside it`, arrowipc.Quote(column.Name)))
		}
		if column.Field != nil && column.Field.Innermost().Kind == arrowipc.Float {
			b.fail(Reject(ReasonSchema, "column %s must hold integers, not %s", arrowipc.Quote(column.Name), column.Field.Innermost().TypeName))
		}
		delete(b.variableColumns, member)
		quantizations[name], integers[name] = q, column
	}
	for _, name := range slices.Sorted(maps.Keys(integers)) {
		b.claim(b.variableColumns, name, integers[name])
	}
	return quantizations
}

// restore replaces a tensor of integers by the float32s that they stand for.
func (q *quantization) restore(t *Tensor, r *row, scratch *arrowipc.Arena) *Rejection {
	const need = "a quantized variable has one scale and one zero point"
	scale, present, rejection := q.scale.number(r, need)
	if rejection != nil {
		return rejection
	}
	if !present {
		return Reject(ReasonSchema, "column %s is null", arrowipc.Quote(q.scale.Name))
	}
	zero := 0.0
	if q.zeroPoint != nil {
		value, present, rejection := q.zeroPoint.number(r, need)
		if rejection != nil {
			return rejection
		}
		if present {
			zero = value
		}
	}
	count, element := t.Len(), t.DType.element()
	// Text has no type for integers.
	for i := 0; i < count && t.DType.IsFloat(); i++ {
		if x := element.Float(t.Data, i); x != math.Trunc(x) {
			return Reject(ReasonSchema, "the values beside column %s must be integers", arrowipc.Quote(q.scale.Name))
		}
	}
	floats := scratch.Take(count * Float32.Size())
	bitsOf := func(data []byte, i int) uint32 {
		return math.Float32bits(float32((element.Float(data, i) - zero) * scale))
	}
	var table [256]uint32
	if element.Width == 1 && count > len(table) {
		for i := range table {
			table[i] = bitsOf([]byte{byte(i)}, 0)
		}
		for i, code := range t.Data {
			binary.LittleEndian.PutUint32(floats[4*i:], table[code])
		}
	} else {
		for i := range count {
			binary.LittleEndian.PutUint32(floats[4*i:], bitsOf(t.Data, i))
		}
	}
	t.DType, t.Data = Float32, floats
	return nil
}
