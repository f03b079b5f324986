package userfiles

import (
	"bytes"
	"fmt"
	"io"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/ipc"
	"github.com/apache/arrow/go/v17/arrow/memory"

	"github.com/fedstreamer/streamer/internal/format/cell"
)

// readCSV gives a file as Arrow streams in which every column is text, and an empty
// cell is null. Text with one column or no rows is a table only if named is set.
func readCSV(text io.Reader, named bool, columns Columns, visit func(part []byte, layout cell.Layout) error) error {
	file, err := openCSV(text, named, columns)
	if err != nil || file.names == nil {
		return err
	}
	picks, err := columns.plan(file.names)
	if err != nil {
		return fmt.Errorf("line %d: %w", file.headerLine, err)
	}
	var written *conventions
	var rows []csvRow
	size, enough := 0, csvSampleSize
	flush := func() error {
		if written == nil {
			written = learnConventions(file, columns, picks, rows)
			if columns.RowsRead > 0 && columns.RowsRead < int64(len(rows)) {
				read := rows[:columns.RowsRead]
				if err := written.agreeWith(learnConventions(file, columns, picks, read), read); err != nil {
					return err
				}
			}
		}
		err := written.visitParts(rows, visit)
		rows, size, enough = nil, 0, recordSize
		return err
	}
	err = file.eachRow(func(row csvRow) error {
		rows, size = append(rows, row), size+row.size()
		if size < enough {
			return nil
		}
		return flush()
	})
	if err != nil {
		return err
	}
	return flush()
}

// size is the bytes that the row takes in a part.
func (r csvRow) size() (size int) {
	for _, text := range r.cells {
		size += 4 + len(text)
	}
	return size
}

func (c *conventions) visitParts(rows []csvRow, visit func(part []byte, layout cell.Layout) error) error {
	for len(rows) > 0 {
		count := 0
		for size := 0; size < recordSize && count < len(rows); count++ {
			if err := c.check(rows[count]); err != nil {
				return err
			}
			size += rows[count].size()
		}
		part, err := textPart(c.names, rows[:count])
		if err != nil {
			return err
		}
		if err := visit(part, c.layout); err != nil {
			return err
		}
		rows = rows[count:]
	}
	return nil
}

// textPart leaves out the columns with no name.
func textPart(names []string, rows []csvRow) ([]byte, error) {
	var fields []arrow.Field
	var arrays []arrow.Array
	builder := array.NewStringBuilder(memory.DefaultAllocator)
	for place, name := range names {
		if name == "" {
			continue
		}
		builder.Reserve(len(rows))
		for _, row := range rows {
			if text := row.cells[place]; text == "" {
				builder.AppendNull()
			} else {
				builder.Append(text)
			}
		}
		fields = append(fields, arrow.Field{Name: name, Type: arrow.BinaryTypes.String, Nullable: true})
		arrays = append(arrays, builder.NewArray())
	}
	schema := arrow.NewSchema(fields, nil)
	var part bytes.Buffer
	writer := ipc.NewWriter(&part, ipc.WithSchema(schema))
	if err := writer.Write(array.NewRecord(schema, arrays, int64(len(rows)))); err != nil {
		return nil, err
	}
	err := writer.Close()
	return part.Bytes(), err
}
