package csvtable

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"unicode"
)

// rowText finds where each row ends, and respells it for encoding/csv. That knows no
// lone CR and no text after a closing quote, and cannot keep a row to its line.
type rowText struct {
	input     *bufio.Reader
	separator byte
	// maxRow, unless 0, bounds the bytes of a row.
	maxRow int
	// oneLine ends a row at any line end, even within quotes.
	oneLine bool
	lines   int
	// tidy has the row for encoding/csv to read.
	tidy bytes.Buffer
}

var errLongRow = errors.New("a row is too long")

// read fills all of a record but its cells, or gives io.EOF.
func (t *rowText) read(row *record) error {
	*row = record{line: t.lines + 1, text: row.text[:0], quoted: row.quoted[:0]}
	t.tidy.Reset()
	line, end, err := t.readLine(row)
	switch {
	case err != nil:
		return err
	case len(row.text) == 0:
		return io.EOF
	case bytes.IndexByte(line, '"') < 0:
		t.tidy.Write(line)
		return nil
	}
	for more := true; more; {
		inside, isQuoted := bytes.CutPrefix(bytes.TrimLeftFunc(line, t.isPadding), []byte{'"'})
		start := t.tidy.Len()
		if isQuoted {
			if line, end, err = t.copyQuoted(row, inside, end); err != nil {
				return err
			}
		}
		var rest []byte
		rest, line, more = bytes.Cut(line, []byte{t.separator})
		row.quoted = append(row.quoted, isQuoted && len(rest) == 0)
		if isQuoted {
			// Quotes that span lines and end inside a cell are one that was never closed, and the next.
			if len(rest) > 0 && rest[0] > ' ' && bytes.ContainsAny(t.tidy.Bytes()[start:], "\r\n") {
				row.openQuote = true
			}
			rest = append(bytes.ReplaceAll(rest, []byte(`"`), []byte(`""`)), '"')
		}
		t.tidy.Write(rest)
		if more {
			t.tidy.WriteByte(t.separator)
		}
	}
	return nil
}

func (t *rowText) isPadding(r rune) bool { return r != rune(t.separator) && unicode.IsSpace(r) }

// copyQuoted copies a cell up to its closing quote, and gives the rest of that line.
func (t *rowText) copyQuoted(row *record, line, end []byte) (rest, restEnd []byte, err error) {
	t.tidy.WriteByte('"')
	for {
		text, after, found := bytes.Cut(line, []byte{'"'})
		t.tidy.Write(text)
		switch {
		case bytes.HasPrefix(after, []byte{'"'}):
			t.tidy.WriteString(`""`)
			line = after[1:]
		case found:
			return after, end, nil
		case t.oneLine || len(end) == 0:
			row.openQuote = true
			return nil, end, nil
		default:
			// The library drops one CR before each LF, also within a cell.
			if string(end) == lineEnd {
				t.tidy.WriteByte('\r')
			}
			t.tidy.Write(end)
			if line, end, err = t.readLine(row); err != nil {
				return nil, nil, err
			}
		}
	}
}

// readLine adds a line to the row's text. Its end is CR, LF or both, or nothing in the last line.
func (t *rowText) readLine(row *record) (line, end []byte, err error) {
	t.lines++
	start, endSize, tooLong := len(row.text), 0, false
	for endSize == 0 {
		if _, err := t.input.Peek(1); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, nil, err
		}
		piece, _ := t.input.Peek(t.input.Buffered())
		if at := bytes.IndexAny(piece, "\r\n"); at >= 0 {
			piece, endSize = piece[:at+1], 1
		}
		tooLong = tooLong || (t.maxRow > 0 && len(row.text)+len(piece) > t.maxRow)
		if tooLong && !t.oneLine {
			break
		} else if !tooLong {
			row.text = append(row.text, piece...)
		}
		_, _ = t.input.Discard(len(piece)) // they are buffered
	}
	if tooLong {
		return nil, nil, errLongRow
	}
	if endSize > 0 && row.text[len(row.text)-1] == '\r' {
		if next, _ := t.input.Peek(1); string(next) == "\n" {
			row.text, endSize = append(row.text, '\n'), 2
			_, _ = t.input.Discard(1)
		}
	}
	split := len(row.text) - endSize
	return row.text[start:split], row.text[split:], nil
}
