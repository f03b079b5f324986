package parquetfile

import (
	"io"
	"slices"
	"time"

	"github.com/parquet-go/parquet-go"

	"github.com/fedstreamer/streamer/schemas"
)

// Write takes a table that has passed its Check. Every column is optional.
func Write(table schemas.Table, w io.Writer) error {
	writer := parquet.NewWriter(w, parquet.NewSchema("table", schemaOf(table)), parquet.Compression(&parquet.Snappy))
	rows := []parquet.Row{make(parquet.Row, len(table.Columns))}
	for i := range table.Rows() {
		for n, column := range table.Columns {
			rows[0][n] = valueOf(column.Values[i], n)
		}
		if _, err := writer.WriteRows(rows); err != nil {
			return err
		}
	}
	return writer.Close()
}

func valueOf(cell any, column int) parquet.Value {
	switch typed := cell.(type) {
	case nil:
		return parquet.NullValue().Level(0, 0, column)
	case time.Time:
		cell = typed.UnixMilli()
	}
	return parquet.ValueOf(cell).Level(0, 1, column)
}

// ordered keeps the table's order of columns, which a parquet.Group would sort.
type ordered struct {
	parquet.Group
	fields []parquet.Field
}

func (o ordered) Fields() []parquet.Field { return o.fields }

func schemaOf(table schemas.Table) parquet.Node {
	nodes := map[schemas.CellType]parquet.Node{
		schemas.TextCell: parquet.String(), schemas.IntCell: parquet.Int(64),
		schemas.FloatCell: parquet.Leaf(parquet.DoubleType), schemas.TimeCell: parquet.Timestamp(parquet.Millisecond),
	}
	group, places := parquet.Group{}, map[string]int{}
	for i, column := range table.Columns {
		group[column.Name], places[column.Name] = parquet.Optional(nodes[column.Type]), i
	}
	fields := group.Fields()
	slices.SortFunc(fields, func(a, b parquet.Field) int { return places[a.Name()] - places[b.Name()] })
	return ordered{group, fields}
}
