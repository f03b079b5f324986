package userfiles

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/ipc"
	"github.com/apache/arrow/go/v17/arrow/memory"
)

var le = binary.LittleEndian

// column builds the buffers of one Arrow array.
type column struct {
	field         arrow.Field
	length, nulls int
	// validity is empty until the first null.
	validity, offsets, data []byte
	children                []*column
}

func newColumn(field arrow.Field) *column {
	field.Nullable = true
	c := &column{field: field}
	if nested, ok := field.Type.(arrow.NestedType); ok {
		for _, child := range nested.Fields() {
			c.children = append(c.children, newColumn(child))
		}
	}
	switch field.Type.ID() {
	case arrow.STRING, arrow.BINARY, arrow.LIST, arrow.MAP:
		c.offsets = make([]byte, 4)
	case arrow.LARGE_LIST:
		c.offsets = make([]byte, 8)
	default:
	}
	return c
}

func appendBit(bitmap []byte, at int, set bool) []byte {
	if at%8 == 0 {
		bitmap = append(bitmap, 0)
	}
	if set {
		bitmap[at/8] |= 1 << (at % 8)
	}
	return bitmap
}

// end closes a value whose data or items have been added.
func (c *column) end(present bool) {
	if !present && c.nulls == 0 {
		for i := range c.length {
			c.validity = appendBit(c.validity, i, true)
		}
	}
	if !present {
		c.nulls++
	}
	if c.nulls > 0 {
		c.validity = appendBit(c.validity, c.length, present)
	}
	c.length++
	switch {
	case c.offsets == nil:
	case c.children == nil:
		c.offsets = le.AppendUint32(c.offsets, uint32(len(c.data)))
	case c.field.Type.ID() != arrow.LARGE_LIST:
		c.offsets = le.AppendUint32(c.offsets, uint32(c.children[0].length))
	default:
		c.offsets = le.AppendUint64(c.offsets, uint64(c.children[0].length))
	}
}

// endMany closes values of a fixed width, none of them null.
func (c *column) endMany(count int) {
	if c.nulls == 0 {
		c.length += count
		return
	}
	for range count {
		c.end(true)
	}
}

func (c *column) addNull() {
	switch t := c.field.Type.(type) {
	case *arrow.BooleanType:
		c.data = appendBit(c.data, c.length, false)
	case *arrow.FixedSizeListType:
		for range t.Len() {
			c.children[0].addNull()
		}
	case *arrow.StructType:
		for _, child := range c.children {
			child.addNull()
		}
	case arrow.FixedWidthDataType:
		c.data = append(c.data, make([]byte, t.BitWidth()/8)...)
	}
	c.end(false)
}

func (c *column) arrayData() arrow.ArrayData {
	buffers := []*memory.Buffer{nil}
	if c.nulls > 0 && c.field.Type.ID() != arrow.NULL {
		buffers[0] = memory.NewBufferBytes(c.validity)
	}
	if c.offsets != nil {
		buffers = append(buffers, memory.NewBufferBytes(c.offsets))
	}
	if _, nested := c.field.Type.(arrow.NestedType); !nested && c.field.Type.ID() != arrow.NULL {
		buffers = append(buffers, memory.NewBufferBytes(slices.Clip(c.data)))
	}
	var children []arrow.ArrayData
	for _, child := range c.children {
		children = append(children, child.arrayData())
	}
	return array.NewData(c.field.Type, c.length, buffers, children, c.nulls, 0)
}

func writeRecord(columns []*column, rows int, metadata map[string]string) (_ []byte, err error) {
	// Arrow Go panics at a type that it dislikes, and a file chooses the types.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("its columns cannot be written as Arrow: %v", cause)
		}
	}()
	fields, arrays := make([]arrow.Field, len(columns)), make([]arrow.Array, len(columns))
	for i, c := range columns {
		fields[i], arrays[i] = c.field, array.MakeFromData(c.arrayData())
	}
	sorted := arrow.MetadataFrom(metadata)
	schema := arrow.NewSchema(fields, &sorted)
	var record bytes.Buffer
	writer := ipc.NewWriter(&record, ipc.WithSchema(schema))
	if err := writer.Write(array.NewRecord(schema, arrays, int64(rows))); err != nil {
		return nil, err
	}
	err = writer.Close()
	return record.Bytes(), err
}
