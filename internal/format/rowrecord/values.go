package rowrecord

import (
	"bytes"
	"slices"

	"github.com/fedstreamer/streamer/schemas"
)

// JSON gives each row as an object.
func JSON(table schemas.Table) ([][]byte, error) {
	var text bytes.Buffer
	if err := table.WriteJSONLines(&text); err != nil {
		return nil, err
	}
	values := make([][]byte, 0, table.Rows())
	for line := range bytes.Lines(text.Bytes()) {
		values = append(values, bytes.TrimSuffix(line, []byte("\n")))
	}
	return values, nil
}

// Arrow gives each row as an IPC stream of its own.
func Arrow(table schemas.Table) ([][]byte, error) {
	values := make([][]byte, table.Rows())
	single := schemas.Table{Columns: slices.Clone(table.Columns)}
	var stream bytes.Buffer
	for row := range values {
		for i, column := range table.Columns {
			single.Columns[i].Values = column.Values[row : row+1]
		}
		stream.Reset()
		if err := single.WriteArrow(&stream); err != nil {
			return nil, err
		}
		values[row] = bytes.Clone(stream.Bytes())
	}
	return values, nil
}
