// Package jsonrows reads JSON objects as rows: one, several in a row, or an array.
// Unlike encoding/json it builds nothing for a member that is not wanted, keeps a
// number's digits, and takes what Python and people write: NaN, None, True, comments
// and a last comma.
package jsonrows

import (
	"bytes"
	"errors"
	"io"

	"github.com/fedstreamer/streamer/internal/format/cell"
)

// MaxSize is the most bytes in a record of JSON.
const MaxSize = 16 << 20

// Starts reports whether a text starts as rows do.
func Starts(head []byte) bool {
	s := Scanner{data: head}
	first := s.peek()
	if first == '[' {
		s.at++
		return s.peek() == '{' || s.peek() == ']'
	}
	return first == '{'
}

// Decoder is the cell.Decoder of JSON. The zero value is ready for use.
type Decoder struct{}

// Claims implements cell.Decoder.
func (Decoder) Claims(value []byte) bool { return Starts(value) }

// Decode implements cell.Decoder.
func (Decoder) Decode(value []byte, rows *cell.Rows) error {
	if len(value) > MaxSize {
		return cell.TooLarge("the JSON has %d bytes, and the limit is %d; send Arrow", len(value), MaxSize)
	}
	s := Scanner{data: value}
	for {
		if _, err := s.Next(rows); err == io.EOF { //nolint:errorlint // never wrapped, and asked for each record
			return nil
		} else if err != nil {
			return err
		}
		rows.Locate(s.start)
	}
}

// Reopen implements cell.Seeker.
func (Decoder) Reopen(value []byte) func(offset int, rows *cell.Rows) {
	return func(offset int, rows *cell.Rows) {
		s := Scanner{data: value, at: offset}
		_, _ = s.Next(rows) // Decode has read it
	}
}

// Scanner reads one row after another. A copy resumes where the original stood.
type Scanner struct {
	data []byte
	at   int
	// start is where the last row began.
	start   int
	inArray bool
	// spaced lets spaces separate a list's items.
	spaced bool
	rows   *cell.Rows
}

// NewScanner starts at the beginning of a text.
func NewScanner(data []byte) Scanner { return Scanner{data: data} }

// Next adds a row to rows, unless that is nil, and gives its text. After the last it
// gives io.EOF.
func (s *Scanner) Next(rows *cell.Rows) (text []byte, err error) {
	for {
		next := s.peek()
		s.start = s.at
		switch {
		case next == '{':
			return s.row(rows)
		case next == ',':
		case next == '[' && !s.inArray, next == ']' && s.inArray:
			s.inArray = !s.inArray
		case next == endOfInput && !s.inArray:
			return nil, io.EOF
		default:
			return nil, s.expected(`a row, which starts with "{",`)
		}
		s.at++
	}
}

// Offset is where the last row ended.
func (s *Scanner) Offset() int { return s.at }

// IsEmpty reports whether the text of a row has no members.
func IsEmpty(row []byte) bool {
	s := Scanner{data: row}
	return s.take('{') && s.take('}')
}

func (s *Scanner) row(rows *cell.Rows) (text []byte, err error) {
	var root *cell.Field
	if rows != nil {
		root = rows.Begin()
	}
	s.rows = rows
	err = s.object(root, 0)
	if err == nil && rows != nil {
		err = rows.Err()
	}
	return s.data[s.start:s.at], err
}

// ReadList reads a list as JSON, Python or NumPy prints it. With semicolons between
// the items, their decimal mark is a comma.
func ReadList(text []byte, rows *cell.Rows) (cell.Value, error) {
	if bytes.IndexByte(text, ';') >= 0 {
		text = bytes.ReplaceAll(bytes.ReplaceAll(text, []byte(","), []byte(".")), []byte(";"), []byte(","))
	}
	s := Scanner{data: text, spaced: true, rows: rows}
	if s.peek() != '[' {
		return cell.Value{}, s.expected("a list")
	}
	list, err := s.list(true, 1)
	if err == nil && s.peek() != endOfInput {
		return list, errors.New("text follows the list")
	}
	return list, errors.Join(err, rows.Err())
}
