package sinks

import (
	"context"
	"fmt"
	"io"

	"github.com/fedstreamer/streamer/internal/format/parquetfile"
	"github.com/fedstreamer/streamer/internal/system/atomicfile"
	"github.com/fedstreamer/streamer/schemas"
)

// TableFormat is a format of TableFiles, and the end of its files' names.
type TableFormat string

// The formats. ArrowFile is also known as Feather.
const (
	Parquet   TableFormat = "parquet"
	ArrowFile TableFormat = "arrow"
	JSONLines TableFormat = "jsonl"
)

var tableWriters = map[TableFormat]func(schemas.Table, io.Writer) error{
	Parquet: parquetfile.Write, ArrowFile: schemas.Table.WriteArrowFile, JSONLines: schemas.Table.WriteJSONLines,
}

// TableFiles writes the rows of each release's tables to a file of their own,
// release_<key>.<format>. A file appears whole or not at all.
type TableFiles struct {
	*releaseDir
	write func(schemas.Table, io.Writer) error
}

var _ Durable = (*TableFiles)(nil)

// NewTableFiles locks dir for that format, and creates it if needed.
func NewTableFiles(dir string, format TableFormat) (*TableFiles, error) {
	write := tableWriters[format]
	if write == nil {
		return nil, fmt.Errorf("the format must be %q, %q or %q, not %q", Parquet, ArrowFile, JSONLines, format)
	}
	opened, err := openReleaseDir(dir, releasePrefix, "."+string(format))
	if err != nil {
		return nil, err
	}
	return &TableFiles{opened, write}, nil
}

// Release takes an integer key and a value that holds a table. The rows are those
// of schemas.StackTables, after a column `round` with the key.
func (t *TableFiles) Release(_ context.Context, value, key any) error {
	round, err := integerKey(key)
	if err != nil {
		return err
	}
	table, found, err := tablesOf(value)
	if err != nil {
		return err
	}
	if !found {
		return errNoTable
	}
	table = table.WithRound(round)
	if err := table.Check(); err != nil {
		return fmt.Errorf("%w: %w", ErrUnsupportedValue, err)
	}
	return t.store(round, func(path string) error {
		return atomicfile.Write(path, func(w io.Writer) error { return t.write(table, w) })
	})
}

var errNoTable = fmt.Errorf("%w: it holds no table, and this sink writes only the results of queries", ErrUnsupportedValue)

func tablesOf(value any) (table schemas.Table, found bool, err error) {
	if table, found, err = schemas.StackTables(value); err != nil {
		err = fmt.Errorf("%w: %w", ErrUnsupportedValue, err)
	}
	return table, found, err
}
