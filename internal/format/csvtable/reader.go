package csvtable

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/fedstreamer/streamer/internal/format/textfile"
)

// Reader gives the rows of delimited text.
type Reader struct {
	text    rowText
	cells   *csv.Reader
	current record
	// from is the line of the first row to give.
	from int
}

func newReader(text io.Reader, separator byte) *Reader {
	r := &Reader{text: rowText{input: bufio.NewReaderSize(text, 64<<10), separator: separator}}
	r.cells = csv.NewReader(&r.text.tidy)
	// Lazy quotes are for 5" and ="007". Trimming a tab would drop an empty cell.
	r.cells.Comma, r.cells.LazyQuotes, r.cells.TrimLeadingSpace = rune(separator), true, separator != '\t'
	r.cells.FieldsPerRecord, r.cells.ReuseRecord = -1, true
	return r
}

// KeepToLines makes each further line a row by itself, so that none can decide how
// another is read. Next gives no cells for one with an open quote, or that is too long.
func (r *Reader) KeepToLines() { r.text.oneLine = true }

// Quoted says which cells of the last row were wholly in quotes. It is empty if none had any.
func (r *Reader) Quoted() []bool { return r.current.quoted }

// record is one row as the file has it.
type record struct {
	cells  []string
	quoted []bool
	line   int
	// text has the row's line end.
	text []byte
	// openQuote says that a cell starts with a quote that has no match.
	openQuote bool
}

func (r *record) hasLineEnd() bool { return !r.openQuote && bytes.HasSuffix(r.text, []byte("\n")) }

func (r *record) isQuoted(position int) bool { return position < len(r.quoted) && r.quoted[position] }

func (r *record) blank() bool { return !r.openQuote && allBlank(r.cells) }

func allBlank(cells []string) bool {
	// A power cut can leave zeros, and DOS programs end files with Ctrl-Z.
	return !slices.ContainsFunc(cells, func(cell string) bool { return strings.Trim(cell, " \t\r\x00\x1a") != "" })
}

func (r *record) quoteError() error {
	return fmt.Errorf("line %d: a quote is never closed; close or remove it", r.line)
}

// Next gives the cells of a row that is not empty and their first line, or io.EOF.
// The slice is valid until the next call.
func (r *Reader) Next() (cells []string, line int, err error) {
	for {
		row, err := r.next()
		switch {
		case errors.Is(err, errLongRow) && r.text.oneLine:
			return nil, r.current.line, nil
		case errors.Is(err, errLongRow):
			return nil, 0, fmt.Errorf("line %d: the row is over the limit of %d MiB, or a quote is never closed", r.current.line, r.text.maxRow>>20)
		case err != nil:
			return nil, 0, err
		case row.openQuote && r.text.oneLine:
			return nil, row.line, nil
		case row.openQuote:
			return nil, 0, row.quoteError()
		case !row.blank():
			return row.cells, row.line, nil
		}
	}
}

// next gives a record that is valid until the next call, or io.EOF.
func (r *Reader) next() (*record, error) {
	row := &r.current
	for row.line = -1; row.line < r.from; {
		if err := r.text.read(row); err != nil {
			return nil, err
		}
	}
	if r.text.tidy.Len() == 0 {
		return row, nil
	}
	r.text.tidy.WriteByte('\n')
	var err error
	if row.cells, err = r.cells.Read(); err != nil {
		return nil, err
	}
	if !utf8.Valid(row.text) {
		for i, cell := range row.cells {
			row.cells[i] = textfile.String([]byte(cell))
		}
	}
	return row, nil
}
