// Package rowtest writes rows of measurements and reads tables, for tests.
package rowtest

import (
	"bytes"
	"maps"
	"slices"
	"time"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/ipc"
	"github.com/apache/arrow/go/v17/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/schemas"
)

// Row maps a column to a string, int, float64, bool, time.Time or nil.
type Row map[string]any

// Encode writes rows as one Arrow stream. A column that a row lacks is null in it.
func Encode(t require.TestingT, rows ...Row) []byte {
	types := map[string]arrow.DataType{}
	for _, row := range rows {
		for name, cell := range row {
			if cell != nil {
				types[name] = typeOf(cell)
			}
		}
	}
	var fields []arrow.Field
	for _, name := range slices.Sorted(maps.Keys(types)) {
		fields = append(fields, arrow.Field{Name: name, Type: types[name], Nullable: true})
	}
	builder := array.NewRecordBuilder(memory.DefaultAllocator, arrow.NewSchema(fields, nil))
	for _, row := range rows {
		for i, field := range fields {
			appendCell(builder.Field(i), row[field.Name])
		}
	}
	var stream bytes.Buffer
	writer := ipc.NewWriter(&stream, ipc.WithSchema(builder.Schema()))
	require.NoError(t, writer.Write(builder.NewRecord()))
	require.NoError(t, writer.Close())
	return stream.Bytes()
}

func typeOf(cell any) arrow.DataType {
	switch cell.(type) {
	case int:
		return arrow.PrimitiveTypes.Int64
	case float64:
		return arrow.PrimitiveTypes.Float64
	case bool:
		return arrow.FixedWidthTypes.Boolean
	case time.Time:
		return arrow.FixedWidthTypes.Timestamp_us
	default:
		return arrow.BinaryTypes.String
	}
}

func appendCell(builder array.Builder, cell any) {
	switch cell := cell.(type) {
	case int:
		builder.(*array.Int64Builder).Append(int64(cell))
	case float64:
		builder.(*array.Float64Builder).Append(cell)
	case bool:
		builder.(*array.BooleanBuilder).Append(cell)
	case time.Time:
		builder.(*array.TimestampBuilder).Append(arrow.Timestamp(cell.UnixMicro()))
	case string:
		builder.(*array.StringBuilder).Append(cell)
	default:
		builder.AppendNull()
	}
}

// Cells lists some columns of each row of the tables in a value tree.
func Cells(t require.TestingT, tree any, names ...string) [][]any {
	table, found, err := schemas.StackTables(tree)
	require.NoError(t, err)
	require.True(t, found, "the value holds no table")
	var rows [][]any
	for row := range table.Rows() {
		var cells []any
		for _, name := range names {
			at := slices.IndexFunc(table.Columns, func(c schemas.TableColumn) bool { return c.Name == name })
			require.GreaterOrEqual(t, at, 0, "no column %q", name)
			cells = append(cells, table.Columns[at].Values[row])
		}
		rows = append(rows, cells)
	}
	return rows
}

// Compress rewrites a stream of one batch with a codec, such as ipc.WithZstd().
func Compress(t require.TestingT, codec ipc.Option, stream []byte) []byte {
	reader, err := ipc.NewReader(bytes.NewReader(stream))
	require.NoError(t, err)
	defer reader.Release()
	var packed bytes.Buffer
	writer := ipc.NewWriter(&packed, ipc.WithSchema(reader.Schema()), codec)
	require.True(t, reader.Next())
	require.NoError(t, writer.Write(reader.Record()))
	require.NoError(t, writer.Close())
	return packed.Bytes()
}
