package csvtable

import (
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/textfile"
)

// maxTitleRows bounds the rows above the header.
const maxTitleRows = 20

// start reads up to the header, past empty rows, titles and Excel's "sep=" line.
// Plain says that the header is the very start of a UTF-8 file.
func (t *Table) start(file io.ReadSeeker) (rows *scanner, header *record, plain bool, err error) {
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return nil, nil, false, err
	}
	input, plain := textfile.NewReader(file)
	rows = &scanner{input: input, delimiter: t.delimiter}
	for titles := 0; ; {
		if header, err = rows.next(); err != nil {
			return nil, nil, false, err
		}
		if match := separatorLine.FindStringSubmatch(strings.Join(header.cells, string(rows.delimiter))); match != nil {
			rows.delimiter, t.delimiter = match[1][0], match[1][0]
		} else if !header.blank() {
			titles++
			if titles > maxTitleRows || !t.isTitle(header) {
				return rows, header, plain && header.line == 1, nil
			}
			t.titled = true
		}
	}
}

// isTitle takes a row for a note above the header if it lacks the key column
// and has at most two cells. A wider one is the header of some other table.
func (t *Table) isTitle(row *record) bool {
	filled := 0
	for _, cell := range row.cells {
		if Fold(unescape(cell)) == Fold(t.keyField) {
			return false
		}
		if strings.TrimSpace(cell) != "" {
			filled++
		}
	}
	return filled <= 2 || strings.HasPrefix(row.cells[0], "#")
}

func (t *Table) readHeader(header *record, plain bool) bool {
	t.header = slices.Clone(header.cells)
	key := slices.IndexFunc(t.header, func(cell string) bool { return unescape(cell) == t.keyField })
	needQuotes := slices.DeleteFunc(slices.Clone(t.header), func(cell string) bool { return !needsQuotes(cell) })
	t.native = plain && t.delimiter == ',' && header.end == lineEnd && !header.recoded && header.quoted == len(needQuotes)
	t.Respelled = !t.native || key < 0
	if key < 0 {
		key = slices.IndexFunc(t.header, func(cell string) bool { return Fold(unescape(cell)) == Fold(t.keyField) })
	}
	// Below the first line, a row with numbers is data that mentions the key.
	if key < 0 || header.openQuote || (t.titled && slices.ContainsFunc(t.header, isNumber)) {
		return false
	}
	t.Columns, t.positions = []string{t.keyField}, []int{key}
	t.padded = len(t.header) > 2
	for i, cell := range t.header {
		if i != key {
			t.Columns, t.positions = append(t.Columns, unescape(cell)), append(t.positions, i)
			t.padded = t.padded && strings.HasPrefix(cell, " ")
		}
	}
	for i := 1; t.padded && i < len(t.Columns); i++ {
		t.Columns[i] = strings.TrimPrefix(t.Columns[i], " ")
	}
	t.Respelled = t.Respelled || t.padded
	t.Appendable = !t.Respelled && slices.Equal(t.header, New(t.Columns).header)
	return true
}

func isNumber(cell string) bool {
	_, err := strconv.ParseFloat(strings.TrimSpace(cell), 64)
	return err == nil
}

// Fold gives the form that a name shares with its respellings.
func Fold(name string) string { return strings.ToLower(strings.TrimSpace(name)) }
