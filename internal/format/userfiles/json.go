package userfiles

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/fedstreamer/streamer/internal/format/cell"
	"github.com/fedstreamer/streamer/internal/format/jsonrows"
	"github.com/fedstreamer/streamer/internal/format/reading"
	"github.com/fedstreamer/streamer/internal/format/spelling"
)

// maxJSONRecord leaves room for a stamp.
const maxJSONRecord = jsonrows.MaxSize - 1<<20

// jsonCutter makes records of a file's rows, which stay as they were written.
type jsonCutter struct {
	examiner
	record []byte
	last   upload
	// rows has those of the record, to hold it to a topic's limits. A row that is past
	// them by itself is read into large.
	rows, large cell.Rows
}

func newJSONCutter(out *output) *jsonCutter {
	return &jsonCutter{examiner: examiner{out: out}, large: cell.Rows{Unlimited: true}}
}

func (c *jsonCutter) add(text []byte, line int) error {
	if len(c.record)+len(text) > maxJSONRecord || (jsonrows.Decoder{}).Decode(text, &c.rows) != nil {
		if len(c.record) == 0 {
			return c.addLarge(text, line)
		}
		return c.addToNext(text, line)
	}
	next, err := c.examine(c.rows.Row(c.rows.Len()-1), "line", line)
	if err != nil {
		return err
	}
	if len(c.record) >= recordSize && !c.last.continuedBy(next) {
		return c.addToNext(text, line)
	}
	c.record, c.last = append(append(c.record, text...), '\n'), next
	return nil
}

func (c *jsonCutter) addToNext(text []byte, line int) error {
	if err := c.flush(); err != nil {
		return err
	}
	return c.add(text, line)
}

func (c *jsonCutter) flush() error {
	record := c.record
	c.record = nil
	c.rows.Reset()
	if len(record) == 0 {
		return nil
	}
	return c.out.add(record)
}

// addLarge sends a row as Arrow, whose limits are far wider.
func (c *jsonCutter) addLarge(text []byte, line int) error {
	c.rows.Reset()
	defer c.large.Reset()
	scanner := jsonrows.NewScanner(text)
	if _, err := scanner.Next(&c.large); err != nil {
		return fmt.Errorf("line %d: %w", line, err)
	}
	if _, err := c.examine(c.large.Row(0), "line", line); err != nil {
		return err
	}
	var columns []*column
	for _, member := range c.large.Row(0) {
		columns = append(columns, columnOf(member.Field.Name, &member.Value))
	}
	record, err := writeRecord(columns, 1, nil)
	if err != nil {
		return err
	}
	return c.out.add(record)
}

// columnOf makes a column of one value of JSON, with the same meaning in every role.
func columnOf(name string, v *cell.Value) *column {
	field, data := arrow.Field{Name: name, Type: arrow.BinaryTypes.String}, v.Bytes
	switch v.Kind {
	case cell.Null:
		c := newColumn(field)
		c.addNull()
		return c
	case cell.List:
		return listColumn(name, v.List)
	case cell.Bool:
		field.Type, data = arrow.FixedWidthTypes.Boolean, []byte{byte(v.Bits)}
	case cell.Other:
		field.Type = arrow.BinaryTypes.Binary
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

// listColumn keeps no items of a list that is no tensor, since only its type can matter.
func listColumn(name string, items *cell.Items) *column {
	element := map[cell.Kind]arrow.DataType{
		cell.Float64: arrow.PrimitiveTypes.Float64, cell.Int: arrow.PrimitiveTypes.Int64, cell.Text: arrow.BinaryTypes.String, cell.Other: arrow.BinaryTypes.Binary,
	}[items.Kind]
	field, isTensor := arrow.Field{Name: name, Type: arrow.LargeListOf(element)}, items.Kind == cell.Float64 || items.Kind == cell.Int
	if isTensor && len(items.Shape) > 1 {
		field.Metadata = arrow.NewMetadata([]string{"shape"}, []string{strings.ReplaceAll(fmt.Sprint(items.Shape), " ", ",")})
	}
	c := newColumn(field)
	if isTensor {
		elements := c.children[0]
		elements.data = make([]byte, 0, 8*len(items.Words))
		for _, word := range items.Words {
			elements.data = le.AppendUint64(elements.data, word)
		}
		elements.endMany(len(items.Words))
	}
	c.end(true)
	return c
}

func withoutJSONRows(record []byte, skip int) ([]byte, error) {
	stamp, rows := reading.CutStamp(record)
	scanner := jsonrows.NewScanner(rows)
	for range skip {
		if _, err := scanner.Next(nil); err != nil {
			return nil, err
		}
	}
	return reading.OnJSON(stamp, rows[scanner.Offset():]), nil
}
