package csvtable

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/fedstreamer/streamer/internal/format/textfile"
)

// Reader gives the rows of any delimited text, without its empty ones.
type Reader struct{ rows scanner }

// NewReader takes text from textfile.NewReader.
func NewReader(input *bufio.Reader, delimiter byte) *Reader {
	return &Reader{scanner{input: input, delimiter: delimiter}}
}

// Next gives cells that are valid until the next call and their first line, or io.EOF.
func (r *Reader) Next() (cells []string, line int, err error) {
	for {
		row, err := r.rows.next()
		switch {
		case err != nil:
			return nil, 0, err
		case row.openQuote || row.strayQuote:
			return nil, row.line, fmt.Errorf("line %d: a quote is never closed; close or remove it", row.line)
		case !row.blank():
			return row.cells, row.line, nil
		}
	}
}

var separatorLine = regexp.MustCompile(`^"?(?i:sep)=([[:punct:]\t])"?[,;\t]*$`)

// Separator gives the delimiter that Excel's "sep=" line declares.
func Separator(line string) (delimiter byte, found bool) {
	if match := separatorLine.FindStringSubmatch(strings.TrimRight(line, " \r\n")); match != nil {
		return match[1][0], true
	}
	return 0, false
}

// record is one row as the file has it.
type record struct {
	cells []string
	line  int
	// end is the row's line end, and empty if the file ends without one.
	end string
	// openQuote says that the file ends inside the last cell's quotes.
	openQuote bool
	// strayQuote says that quotes span lines and then end inside a cell, as
	// when one that was never closed meets the next.
	strayQuote bool
	// quoted counts the cells in quotes.
	quoted int
	// recoded says that the row is not UTF-8.
	recoded bool
}

func (r *record) blank() bool { return !r.openQuote && allBlank(r.cells) }

func allBlank(cells []string) bool {
	for _, cell := range cells {
		// A power cut can leave zeros, and DOS programs end files with Ctrl-Z.
		if strings.Trim(cell, " \t\x00\x1a") != "" {
			return false
		}
	}
	return true
}

// scanner splits text into records. Unlike encoding/csv it keeps line ends
// inside cells as they are, takes a lone CR for a line end, and says how each
// record ends.
type scanner struct {
	input     *bufio.Reader
	delimiter byte
	lines     int
	text      []byte
	cellEnds  []int
	record    record
}

// next gives a record that is valid until the next call, or io.EOF.
func (s *scanner) next() (*record, error) {
	if _, err := s.input.Peek(1); err != nil {
		return nil, err
	}
	s.lines++
	s.text, s.cellEnds = s.text[:0], s.cellEnds[:0]
	r := &s.record
	*r = record{cells: r.cells[:0], line: s.lines}
	start, onlySpaces := 0, true
	for r.end == "" {
		b, err := s.input.ReadByte()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		switch {
		case r.openQuote && b == '"' && !s.skip('"'):
			r.openQuote = false
			if next, _ := s.input.Peek(1); len(next) == 1 && next[0] > ' ' && next[0] != s.delimiter {
				r.strayQuote = r.strayQuote || bytes.ContainsAny(s.text[start:], "\r\n")
			}
		case r.openQuote:
			if b == '\n' {
				s.lines++
			}
			s.text = append(s.text, b)
		case b == '"' && onlySpaces:
			s.text, r.openQuote, onlySpaces = s.text[:start], true, false
			r.quoted++
		case b == s.delimiter:
			start, onlySpaces = len(s.text), true
			s.cellEnds = append(s.cellEnds, start)
		case b == '\n':
			r.end = "\n"
		case b == '\r':
			r.end = "\r"
			if s.skip('\n') {
				r.end = lineEnd
			}
		default:
			s.text = append(s.text, b)
			onlySpaces = onlySpaces && b == ' '
		}
	}
	s.cutCells()
	return r, nil
}

func (s *scanner) cutCells() {
	r := &s.record
	r.recoded = !utf8.Valid(s.text)
	text, start := string(s.text), 0
	for _, end := range append(s.cellEnds, len(text)) {
		cell := text[start:end]
		if r.recoded {
			cell = textfile.String(s.text[start:end])
		}
		r.cells, start = append(r.cells, cell), end
	}
}

// skip consumes the next byte if it is b.
func (s *scanner) skip(b byte) bool {
	if next, _ := s.input.Peek(1); len(next) == 0 || next[0] != b {
		return false
	}
	_, _ = s.input.Discard(1)
	return true
}
