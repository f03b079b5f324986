package csvtable

import (
	"bufio"
	"bytes"
	"encoding/csv"
)

// mender rewrites the two forms that encoding/csv has no setting for. A CR that ends
// a row by itself becomes LF, and text after a closing quote, as in "a" b, moves inside it.
type mender struct {
	text    *bufio.Reader
	dialect *csv.Reader
	mended  bytes.Buffer

	place place
	// spansLines says that the cell's quotes hold a line end.
	spansLines bool
}

// place is where in a cell the next byte stands.
type place uint8

const (
	atStart place = iota
	inPlainText
	inQuotes
	// In these two, a closing quote has been read and not yet written.
	afterQuote
	inTail
)

func (m *mender) Read(into []byte) (int, error) {
	for m.mended.Len() < len(into) {
		b, err := m.text.ReadByte()
		if err == nil {
			m.add(b)
			continue
		}
		m.endCell()
		if m.mended.Len() == 0 {
			return 0, err
		}
		break
	}
	return m.mended.Read(into)
}

func (m *mender) add(b byte) {
	endsLine := b == '\r' || b == '\n'
	switch {
	case m.place == inQuotes && b == '"':
		m.place = afterQuote
		return
	case m.place == inQuotes:
		m.spansLines = m.spansLines || endsLine
	case endsLine || rune(b) == m.dialect.Comma:
		m.endCell()
		if b == '\r' && !m.lineFeedFollows() {
			b = '\n'
		}
	case m.place == inPlainText:
	case m.place == atStart && b == '"':
		m.place = inQuotes
	case m.place == atStart:
		if !m.dialect.TrimLeadingSpace || (b != ' ' && b != '\t') {
			m.place = inPlainText
		}
	case b == '"':
		m.mended.WriteByte('"')
		if m.place == afterQuote {
			m.place = inQuotes
		}
	case m.place == afterQuote && m.spansLines && b > ' ':
		// A quote that was never closed has met the next. That stays an error.
		m.endCell()
		m.place = inPlainText
	default:
		m.place = inTail
	}
	m.mended.WriteByte(b)
}

func (m *mender) endCell() {
	if m.place == afterQuote || m.place == inTail {
		m.mended.WriteByte('"')
	}
	m.place, m.spansLines = atStart, false
}

func (m *mender) lineFeedFollows() bool {
	next, _ := m.text.Peek(1) // a failure comes again in Read
	return string(next) == "\n"
}
