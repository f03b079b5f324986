// Package parquetfile turns Parquet files into Arrow, and tables into Parquet files.
//
// Arrow's own pqarrow would do both, but it links gRPC, which nearly triples the time
// that Parquet adds to a cold build, and it refuses LZ4 pages and 32-bit decimals. So
// parquet-go reads the footer, the codecs and the encodings.
package parquetfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/ipc"
	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"
)

// Limits, in bytes. A page may be as large as the format allows.
const (
	maxFooterSize = 64 << 20
	maxRowSize    = 1 << 30
)

var errLargeRow = unsupported("a row takes more than %d bytes", maxRowSize)

// Read gives a file's rows as Arrow streams of about partSize bytes, which visit
// may keep. Columns have their own types, and the metadata that Arrow's writers
// store for them.
func Read(file *io.SectionReader, partSize int, visit func(part []byte) error) error {
	r := reader{input: file, pages: pageMemory{budget: heapForPages, maxPage: math.MaxInt32, maxRow: maxRowSize}}
	return r.read(partSize, visit)
}

type reader struct {
	input *io.SectionReader
	pages pageMemory

	table *table
	// groups are the row groups not yet begun, and rowsLeft is of the one before them.
	groups   []format.RowGroup
	rowsLeft int64
}

func (r *reader) read(partSize int, visit func(part []byte) error) error {
	if err := guarded(r.open); err != nil {
		return err
	}
	defer r.endGroup()
	for {
		var part []byte
		err := guarded(func() (err error) {
			part, err = r.nextPart(partSize)
			return err
		})
		if part == nil || err != nil {
			return err
		}
		if err := visit(part); err != nil {
			return err
		}
	}
}

// unsupportedError is about a file that may well be sound.
type unsupportedError struct{ error }

func unsupported(format string, args ...any) error {
	return unsupportedError{fmt.Errorf("the Parquet file cannot be read: "+format, args...)}
}

// guarded calls a failure damage. That includes a panic, which is how the libraries
// and the slices of a page meet lengths that are wrong.
func guarded(read func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
		if _, sound := errors.AsType[unsupportedError](err); err != nil && !sound {
			err = fmt.Errorf("the Parquet file is damaged or cut short: %w", err)
		}
	}()
	return read()
}

func (r *reader) open() error {
	var tail [8]byte
	if _, err := r.input.ReadAt(tail[:], max(r.input.Size()-8, 0)); err != nil {
		return err
	}
	if size := int64(le.Uint32(tail[:])); string(tail[4:]) == "PAR1" && size > maxFooterSize && size < r.input.Size() {
		return unsupported("its footer takes %d bytes, and the limit is %d; write fewer row groups to a file", size, maxFooterSize)
	}
	file, err := parquet.OpenFile(r.input, r.input.Size(), parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true))
	if err != nil {
		return err
	}
	r.groups = file.Metadata().RowGroups
	r.table, err = newTable(file)
	return err
}

// nextPart gives nil after the last row.
func (r *reader) nextPart(partSize int) ([]byte, error) {
	rows := 0
	for size := 0; size < partSize; rows++ {
		for r.rowsLeft <= 0 && len(r.groups) > 0 {
			r.beginGroup()
		}
		if r.rowsLeft <= 0 {
			break
		}
		rowSize, err := r.readRow()
		if err != nil {
			return nil, err
		}
		size += rowSize
	}
	if rows == 0 {
		return nil, nil
	}
	return r.table.flush(rows)
}

func (r *reader) beginGroup() {
	r.endGroup()
	group := &r.groups[0]
	r.groups, r.rowsLeft = r.groups[1:], group.NumRows
	r.pages.columns = len(r.table.leaves)
	for i, l := range r.table.leaves {
		l.chunk = newChunk(r.input, l.column, &group.Columns[i].MetaData, &r.pages)
	}
}

func (r *reader) endGroup() {
	for _, l := range r.table.leaves {
		if l.chunk != nil {
			l.chunk.close()
		}
	}
	r.pages.closeFile()
}

// readRow gives about the bytes that the row adds.
func (r *reader) readRow() (size int, err error) {
	r.rowsLeft--
	for _, l := range r.table.leaves {
		added, err := l.readRow(r.pages.maxRow - size)
		if err == nil && r.rowsLeft == 0 && l.chunk.hasEntry {
			err = errors.New("it has more rows than its row group")
		}
		if err != nil {
			return 0, fmt.Errorf("column %.100q: %w", l.column.Path()[0], err)
		}
		size += added
	}
	return size + r.table.addGenerated(), nil
}

// flush writes the rows that the columns hold, and empties them.
func (t *table) flush(rows int) ([]byte, error) {
	arrays := make([]arrow.Array, len(t.columns))
	for i, column := range t.columns {
		arrays[i] = array.MakeFromData(column.take())
	}
	var part bytes.Buffer
	writer := ipc.NewWriter(&part, ipc.WithSchema(t.schema))
	if err := writer.Write(array.NewRecord(t.schema, arrays, int64(rows))); err != nil {
		return nil, err
	}
	err := writer.Close()
	return part.Bytes(), err
}
