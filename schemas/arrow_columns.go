package schemas

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/bitutil"
	"github.com/apache/arrow/go/v17/arrow/ipc"
	"github.com/apache/arrow/go/v17/arrow/memory"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
)

// arrowColumn is a column to write. Its buffers are ordinary Go memory, shared
// with the tensors, so nothing needs releasing.
type arrowColumn struct {
	field arrow.Field
	data  arrow.ArrayData
}

var arrowTypes = [...]arrow.DataType{
	Float16: arrow.FixedWidthTypes.Float16, BFloat16: arrow.PrimitiveTypes.Uint16,
	Float32: arrow.PrimitiveTypes.Float32, Float64: arrow.PrimitiveTypes.Float64,
	Int8: arrow.PrimitiveTypes.Int8, Int16: arrow.PrimitiveTypes.Int16,
	Int32: arrow.PrimitiveTypes.Int32, Int64: arrow.PrimitiveTypes.Int64,
	Uint8: arrow.PrimitiveTypes.Uint8, Uint16: arrow.PrimitiveTypes.Uint16,
	Uint32: arrow.PrimitiveTypes.Uint32, Uint64: arrow.PrimitiveTypes.Uint64,
}

// newColumn makes a column with a row for each entry of present.
func newColumn(name string, t arrow.DataType, present []bool, children []arrow.ArrayData, buffers ...[]byte) arrowColumn {
	bitmap, nulls := make([]byte, (len(present)+7)/8), 0
	for i, isPresent := range present {
		bitutil.SetBitTo(bitmap, i, isPresent)
		if !isPresent {
			nulls++
		}
	}
	all := []*memory.Buffer{memory.NewBufferBytes(bitmap)}
	for _, buffer := range buffers {
		all = append(all, memory.NewBufferBytes(buffer))
	}
	return arrowColumn{arrow.Field{Name: name, Type: t, Nullable: true}, array.NewData(t, len(present), all, children, nulls, 0)}
}

// tensorColumn holds a tensor like the given one in each row. Data has room
// for absent rows too.
func tensorColumn(name string, like Tensor, present []bool, data []byte) arrowColumn {
	element, count := arrowTypes[like.DType], like.Len()
	items := []arrow.ArrayData{
		array.NewData(element, count*len(present), []*memory.Buffer{nil, memory.NewBufferBytes(data)}, nil, 0, 0),
	}
	shape, _ := json.Marshal(like.Shape) // integers always marshal
	var column arrowColumn
	var keys, values []string
	switch {
	case len(like.Shape) == 0:
		column = newColumn(name, element, present, nil, data)
	case count == 0 || count > math.MaxInt32:
		// Arrow Go has no fixed-size list of these lengths.
		var offsets []byte
		for row := range len(present) + 1 {
			offsets = binary.LittleEndian.AppendUint64(offsets, uint64(row*count))
		}
		column = newColumn(name, arrow.LargeListOf(element), present, items, offsets)
		keys, values = []string{"shape"}, []string{string(shape)}
	default:
		column = newColumn(name, arrow.FixedSizeListOf(int32(count), element), present, items)
		keys = []string{ipc.ExtensionTypeKeyName, ipc.ExtensionMetadataKeyName}
		values = []string{arrowipc.FixedShapeTensor, fmt.Sprintf(`{"shape":%s}`, shape)}
	}
	if like.DType == BFloat16 {
		keys, values = append(keys, "dtype"), append(values, BFloat16.String())
	}
	column.field.Metadata = arrow.NewMetadata(keys, values)
	return column
}

// bytesColumn makes a string or binary column. The texts total under 2 GiB.
func bytesColumn(name string, t arrow.DataType, present []bool, texts ...string) arrowColumn {
	offsets, data := make([]byte, 4), []byte{}
	for _, text := range texts {
		data = append(data, text...)
		offsets = binary.LittleEndian.AppendUint32(offsets, uint32(len(data)))
	}
	return newColumn(name, t, present, nil, offsets, data)
}

func structColumn(name string, rows int, members []arrowColumn) arrowColumn {
	fields, children := make([]arrow.Field, len(members)), make([]arrow.ArrayData, len(members))
	for i, member := range members {
		fields[i], children[i] = member.field, member.data
	}
	return newColumn(name, arrow.StructOf(fields...), slices.Repeat([]bool{true}, rows), children)
}

func newBatch(rows int, columns []arrowColumn) arrow.Record {
	fields, arrays := make([]arrow.Field, len(columns)), make([]arrow.Array, len(columns))
	for i, column := range columns {
		fields[i], arrays[i] = column.field, array.MakeFromData(column.data)
	}
	return array.NewRecord(arrow.NewSchema(fields, nil), arrays, int64(rows))
}

// writeStream writes one batch. Buffers go to w as they are, uncopied.
func writeStream(w io.Writer, rows int, columns []arrowColumn, metadata map[string]string) error {
	batch := newBatch(rows, columns)
	if len(metadata) > 0 {
		batch = array.NewRecord(arrow.NewSchema(batch.Schema().Fields(), new(arrow.MetadataFrom(metadata))), batch.Columns(), batch.NumRows())
	}
	writer := ipc.NewWriter(w, ipc.WithSchema(batch.Schema()))
	if err := writer.Write(batch); err != nil {
		return err
	}
	return writer.Close()
}
