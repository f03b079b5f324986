package avro

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"unicode/utf8"

	"github.com/fedstreamer/streamer/internal/format/cell"
)

// Decode adds the rows of one datum, which must fill the data.
func (s *Schema) Decode(data []byte, rows *cell.Rows) error {
	r := reader{input: newInput(data), rows: rows}
	r.datum(s.root)
	if len(r.data) > 0 {
		return fmt.Errorf("the Avro data goes on for %d bytes after its schema ends", len(r.data))
	}
	return r.err
}

// reader hands the values of an input over as cells.
type reader struct {
	input
	rows *cell.Rows
	// begun counts the rows, and names the bytes of the full names that were looked up.
	begun, names int
}

// A schema states a name once, and the data can have it looked up for each value.
const freeNames, namesPerByte = 4 * MaxSchemaSize, 512

var (
	errNoRow     = errors.New("the Avro data holds a value that is no record where a row should be")
	errManyRows  = cell.TooLarge("the Avro data holds more rows than bytes")
	errLongNames = cell.TooLarge("the names of the Avro data's values take more than %d MiB and %d bytes for each byte", freeNames>>20, namesPerByte)
)

func (r *reader) datum(n *node) {
	switch n = r.begin(n); n.encoding {
	case asRecord, asMap:
		if r.begun > r.consumed() {
			r.fail(errManyRows)
		}
		r.begun++
		r.members(n, r.rows.Begin())
	case asArray:
		r.each(func() { r.datum(n.parts[0]) })
	default:
		r.fail(errNoRow)
	}
	r.checkLimits()
}

func (r *reader) checkLimits() {
	if err := r.rows.Err(); err != nil {
		r.fail(err)
	}
}

// members reads a record or a map that has been begun.
func (r *reader) members(n *node, parent *cell.Field) {
	if n.encoding == asMap {
		r.each(func() { r.member(n.parts[0], r.field(parent, r.bytes())) })
		return
	}
	r.enter()
	for i := 0; i < len(n.parts) && r.err == nil; i++ {
		r.member(n.parts[i], r.field(parent, n.names[i]))
	}
	r.depth--
}

func (r *reader) field(parent *cell.Field, name []byte) *cell.Field {
	r.names += len(parent.Name) + len(name)
	if r.names > freeNames+namesPerByte*r.consumed() {
		r.fail(errLongNames)
	}
	return parent.Member(name)
}

func (r *reader) member(n *node, field *cell.Field) {
	switch n = r.begin(n); {
	case field == nil:
		r.skip(n)
	case n.encoding == asRecord || n.encoding == asMap:
		r.members(n, field)
	case n.encoding == asArray:
		list := r.list(n)
		if !n.hasNumbers {
			list.NoTensor()
		}
		r.rows.Set(field, list)
	default:
		r.rows.Set(field, r.scalar(n))
	}
	r.checkLimits()
}

func (r *reader) list(n *node) cell.Value {
	r.rows.OpenList()
	r.each(func() {
		switch item := r.begin(n.parts[0]); item.encoding {
		case asArray:
			r.list(item)
		case asRecord, asMap:
			r.skip(item)
			r.rows.Item(nestedRecord)
		default:
			r.rows.Item(r.scalar(item))
		}
		r.checkLimits()
	})
	return r.rows.CloseList()
}

// These stand for values that are of no use, and so cost only a row that needs them.
var (
	nestedRecord = other("record")
	badBoolean   = other("boolean that is neither 0 nor 1")
	badSymbol    = other("symbol that its enum lacks")
	badDecimal   = other("damaged big-decimal")
	someMonths   = other("duration in months")
)

func other(name string) cell.Value { return cell.OfBytes(cell.Other, []byte(name)) }

func (r *reader) scalar(n *node) cell.Value {
	switch n.encoding {
	case asBoolean:
		if bit := r.takeNumber(1)[0]; bit <= 1 {
			return cell.OfBool(bit == 1)
		}
		return badBoolean
	case asVarint:
		return cell.Value{Kind: n.kind, Scale: n.scale, Bits: uint64(r.varint())}
	case asFloat:
		return cell.OfFloat32(math.Float32frombits(binary.LittleEndian.Uint32(r.takeNumber(4))))
	case asDouble:
		return cell.OfFloat64(math.Float64frombits(binary.LittleEndian.Uint64(r.takeNumber(8))))
	case asEnum:
		if symbol := r.varint(); symbol >= 0 && symbol < int64(len(n.names)) {
			return cell.OfBytes(cell.Text, n.names[symbol])
		}
		return badSymbol
	case asBytes:
		return n.ofBytes(r.bytes())
	case asFixed:
		if data := r.take(int64(n.size)); r.err == nil {
			return n.ofBytes(data)
		}
	}
	return cell.Value{}
}

func (n *node) ofBytes(data []byte) cell.Value {
	switch {
	case n.kind == cell.Text && !utf8.Valid(data):
		return cell.OfBytes(cell.Binary, data)
	case n.kind == cell.Duration:
		return duration(data)
	case n.ownScale:
		return bigDecimal(data)
	default:
		return cell.Value{Kind: n.kind, Scale: n.scale, Bytes: data}
	}
}

func duration(data []byte) cell.Value {
	const day = 24 * 60 * 60 * 1000
	months, days, millis := binary.LittleEndian.Uint32(data), binary.LittleEndian.Uint32(data[4:]), binary.LittleEndian.Uint32(data[8:])
	if months != 0 {
		return someMonths
	}
	return cell.OfTicks(cell.Duration, int64(days)*day+int64(millis), 3)
}

func bigDecimal(data []byte) cell.Value {
	in := newInput(data)
	digits, scale := in.bytes(), in.varint()
	if in.err != nil || scale != int64(int32(scale)) {
		return badDecimal
	}
	return cell.OfDecimal(digits, int32(scale))
}
