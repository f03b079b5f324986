package userfiles

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/ipc"

	"github.com/fedstreamer/streamer/internal/format/cell"
	"github.com/fedstreamer/streamer/internal/format/spelling"
)

// addAsArrow sends a row that is past its own format's limits, since Arrow's are far wider.
func (e *examiner) addAsArrow(cells []cell.Cell, where string, number int) error {
	if _, err := e.examine(cells, where, number); err != nil {
		return err
	}
	var columns []*column
	for _, member := range cells {
		columns = append(columns, columnOf(member.Field.Name, &member.Value))
	}
	record, err := writeRecord(columns, 1, nil)
	if err != nil {
		return err
	}
	return e.out.add(record)
}

// columnOf makes a column of one value of JSON or Avro, with the same meaning in every role.
func columnOf(name string, v *cell.Value) *column {
	field, data := arrow.Field{Name: name, Type: arrow.BinaryTypes.String}, v.Bytes
	word := le.AppendUint64(nil, v.Bits)
	switch v.Kind {
	case cell.Null:
		c := newColumn(field)
		c.addNull()
		return c
	case cell.List:
		return listColumn(name, v.List)
	case cell.Bool:
		field.Type, data = arrow.FixedWidthTypes.Boolean, []byte{byte(v.Bits)}
	case cell.Other, cell.Binary:
		field.Type = arrow.BinaryTypes.Binary
	case cell.UUID:
		field.Type = &arrow.FixedSizeBinaryType{ByteWidth: len(data)}
		field.Metadata = arrow.NewMetadata([]string{ipc.ExtensionTypeKeyName}, []string{"arrow.uuid"})
	case cell.Int:
		field.Type, data = arrow.PrimitiveTypes.Int64, word
	case cell.Float32:
		field.Type, data = arrow.PrimitiveTypes.Float32, le.AppendUint32(nil, math.Float32bits(float32(v.Float())))
	case cell.Float64:
		field.Type, data = arrow.PrimitiveTypes.Float64, word
	case cell.Time:
		field.Type, data = &arrow.TimestampType{Unit: arrow.TimeUnit(v.Scale / 3)}, word
	case cell.Duration:
		field.Type, data = &arrow.DurationType{Unit: arrow.TimeUnit(v.Scale / 3)}, word
	case cell.Date:
		field.Type, data = arrow.FixedWidthTypes.Date32, word[:4]
	case cell.TimeOfDay:
		field.Type, data = arrow.FixedWidthTypes.Time64ns, le.AppendUint64(nil, uint64(v.Time().UnixNano()))
	case cell.Decimal:
		field.Type, data = decimalOf(v)
	case cell.Numeral:
		x, _ := spelling.PlainNumber(v.Text())
		field.Type, data = arrow.PrimitiveTypes.Float64, le.AppendUint64(nil, math.Float64bits(x))
		if n, err := strconv.ParseInt(v.Text(), 10, 64); err == nil && math.Abs(x) >= 1<<53 {
			field.Type, data = arrow.PrimitiveTypes.Int64, le.AppendUint64(nil, uint64(n))
		}
	}
	c := newColumn(field)
	c.data = data
	c.end(true)
	return c
}

// decimalOf gives the nearest float for a decimal that is wider than any of Arrow's.
func decimalOf(v *cell.Value) (arrow.DataType, []byte) {
	const width, digits = 32, 76
	if len(v.Bytes) == 0 || len(v.Bytes) > width || v.Scale > digits || v.Scale < -digits {
		x, _ := spelling.PlainNumber(string(v.AppendDecimal(nil)))
		return arrow.PrimitiveTypes.Float64, le.AppendUint64(nil, math.Float64bits(x))
	}
	littleEndian := slices.Clone(v.Bytes)
	slices.Reverse(littleEndian)
	return &arrow.Decimal256Type{Precision: digits, Scale: v.Scale}, appendWidened(nil, littleEndian, width)
}

// listColumn keeps no items of a list that is no tensor, since only its type can matter.
func listColumn(name string, items *cell.Items) *column {
	element := map[cell.Kind]arrow.DataType{
		cell.Float32: arrow.PrimitiveTypes.Float32, cell.Float64: arrow.PrimitiveTypes.Float64, cell.Int: arrow.PrimitiveTypes.Int64,
		cell.Text: arrow.BinaryTypes.String, cell.Other: arrow.BinaryTypes.Binary,
	}[items.Kind]
	field, isTensor := arrow.Field{Name: name, Type: arrow.LargeListOf(element)}, items.Kind != cell.Text && items.Kind != cell.Other
	if isTensor && len(items.Shape) > 1 {
		field.Metadata = arrow.NewMetadata([]string{"shape"}, []string{strings.ReplaceAll(fmt.Sprint(items.Shape), " ", ",")})
	}
	c := newColumn(field)
	if isTensor {
		elements := c.children[0]
		elements.data = make([]byte, 0, 8*len(items.Words))
		for _, word := range items.Words {
			if items.Kind == cell.Float32 {
				elements.data = le.AppendUint32(elements.data, math.Float32bits(float32(math.Float64frombits(word))))
			} else {
				elements.data = le.AppendUint64(elements.data, word)
			}
		}
		elements.endMany(len(items.Words))
	}
	c.end(true)
	return c
}
