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
	rows *csv.Reader
	// unread is the text that rows has buffered, from offset on.
	unread  limitedBuffer
	offset  int64
	current record
	// from is the line of the first row to give.
	from int
}

var errLongRow = errors.New("a row is too long")

// limitedBuffer refuses to grow past a limit, unless that is 0.
type limitedBuffer struct {
	bytes.Buffer
	limit int
}

func (b *limitedBuffer) Write(text []byte) (int, error) {
	if b.limit > 0 && b.Len() > b.limit {
		return 0, errLongRow
	}
	return b.Buffer.Write(text)
}

func newReader(text io.Reader, separator byte) *Reader {
	r := new(Reader)
	mended := &mender{text: bufio.NewReader(text)}
	r.rows = csv.NewReader(io.TeeReader(mended, &r.unread))
	mended.dialect = r.rows
	// Lazy quotes are for 5" and ="007". Trimming a tab would drop an empty cell.
	r.rows.Comma, r.rows.LazyQuotes, r.rows.TrimLeadingSpace = rune(separator), true, separator != '\t'
	r.rows.FieldsPerRecord, r.rows.ReuseRecord = -1, true
	return r
}

// record is one row as the file has it.
type record struct {
	cells []string
	line  int
	// text has the row's line end, and any empty lines above it.
	text []byte
	// openQuote says that a cell starts with a quote, and does not end at its match.
	openQuote bool
}

func (r *record) hasLineEnd() bool { return !r.openQuote && bytes.HasSuffix(r.text, []byte("\n")) }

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
		case err != nil:
			return nil, 0, err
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
		cells, err := r.rows.Read()
		if errors.Is(err, errLongRow) {
			line, _ := r.rows.FieldPos(0)
			return nil, fmt.Errorf("line %d: the row is over the limit of %d MiB, or a quote is never closed", line, r.unread.limit>>20)
		} else if err != nil {
			return nil, err
		}
		*row = record{cells: cells, text: r.unread.Next(int(r.rows.InputOffset() - r.offset))}
		row.line, _ = r.rows.FieldPos(0)
		r.offset = r.rows.InputOffset()
	}
	if bytes.IndexByte(row.text, '"') >= 0 {
		r.checkQuotes(row)
	}
	if !utf8.Valid(row.text) {
		for i, cell := range row.cells {
			row.cells[i] = textfile.String([]byte(cell))
		}
	}
	return row, nil
}

// checkQuotes reads a row strictly if a lazy quote may have swallowed cells or rows.
func (r *Reader) checkQuotes(row *record) {
	has := func(marks string) bool {
		return slices.ContainsFunc(row.cells, func(cell string) bool { return strings.ContainsAny(cell, marks) })
	}
	if !has("\"\n") && row.hasLineEnd() {
		return
	}
	// The library drops one CR before each LF, also within a cell.
	text := bytes.ReplaceAll(bytes.Trim(row.text, "\r\n"), []byte("\r\n"), []byte("\r\r\n"))
	strict := csv.NewReader(bytes.NewReader(text))
	strict.Comma, strict.TrimLeadingSpace = r.rows.Comma, r.rows.TrimLeadingSpace
	if cells, err := strict.Read(); err == nil {
		row.cells = cells
	} else {
		row.openQuote = errors.Is(err, csv.ErrQuote) || has("\n")
	}
}
