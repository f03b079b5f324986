package jsonrows

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
)

// EachRow visits the text of each row of an input, with the line on which it starts.
// The text is sound JSON, and is valid during the call.
func EachRow(input io.Reader, visit func(text []byte, line int) error) error {
	var s Scanner
	line, counted, atEnd := 1, 0, false
	for {
		before := s
		text, err := s.Next(nil)
		// The longest mark that the scanner must see whole has three bytes.
		if err != nil && !atEnd && s.at+3 > len(s.data) {
			s = before
			line += countLines(s.data[counted:s.at])
			counted = 0
			if atEnd, err = s.refill(input); err != nil {
				return err
			}
			continue
		}
		line += countLines(s.data[counted:s.start])
		counted = s.start
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("line %d: %w", line, err)
		}
		if err := visit(text, line); err != nil {
			return err
		}
	}
}

// refill drops what has been read, and at least doubles the rest.
func (s *Scanner) refill(input io.Reader) (atEnd bool, err error) {
	rest := copy(s.data, s.data[s.at:])
	s.data, s.at = slices.Grow(s.data[:rest], max(rest, 64<<10)), 0
	for len(s.data) < cap(s.data) && err == nil {
		var n int
		n, err = input.Read(s.data[len(s.data):cap(s.data)])
		s.data = s.data[:len(s.data)+n]
	}
	if errors.Is(err, io.EOF) {
		return true, nil
	}
	return false, err
}

func countLines(text []byte) int {
	return max(bytes.Count(text, []byte("\n")), bytes.Count(text, []byte("\r")))
}
