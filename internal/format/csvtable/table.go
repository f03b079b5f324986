package csvtable

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/spelling"
	"github.com/fedstreamer/streamer/internal/format/textfile"
)

// ErrNoKeyColumn says that no header names the key column.
var ErrNoKeyColumn = errors.New("key column not found")

// Table describes a file without holding its rows.
type Table struct {
	// Columns has the key column first.
	Columns []string
	// Rows counts the rows that are certainly whole, and Highest is their
	// highest key.
	Rows    int
	Highest int64
	// Appendable says that a row can be appended to the file as it is.
	Appendable bool
	// Respelled says that another program has saved the file, so the names
	// in Columns may have changed their case or gained spaces.
	Respelled bool
	// TornLine is the number of a last line that is certainly cut short, or
	// 0. EachRow leaves it out.
	TornLine int
	// Unsure is the key of a last row that has no line end and may or may
	// not be whole. EachRow visits it, and Rows does not count it.
	Unsure *int64

	keyField string
	header   []string
	// positions gives the place in header of each of Columns.
	positions []int
	// native says that the file starts as this package writes it.
	native bool
	// quotesAll says that a program has quoted every cell, so "" may have been a null.
	quotesAll bool
	// commaDivides says that "1,234" is a little more than 1 in this file.
	commaDivides bool
}

// New describes the file that AppendHeader and AppendRow make of columns.
func New(columns []string) *Table {
	t := &Table{Columns: columns, Appendable: true, keyField: columns[0], native: true}
	for i, name := range columns {
		t.header, t.positions = append(t.header, Escape(name)), append(t.positions, i)
	}
	return t
}

// Add notes a whole row.
func (t *Table) Add(key int64) {
	if t.Rows == 0 || key > t.Highest {
		t.Highest = key
	}
	t.Rows++
}

// Survey reads a file once, with memory for one row.
func Survey(file io.ReadSeeker, keyField string) (*Table, error) {
	rows, layout, plain, err := open(file, keyField)
	if err != nil {
		return nil, err
	}
	// Above the header, a row as wide as it is the header of some other table.
	if layout.Line == 0 || layout.widestAbove >= max(layout.Width, 3) {
		return nil, ErrNoKeyColumn
	}
	header, err := rows.next()
	if err != nil {
		return nil, err
	}
	if header.openQuote {
		return nil, header.quoteError()
	}
	t := &Table{keyField: keyField, commaDivides: layout.Separator == ';'}
	t.readHeader(header, plain)
	return t, t.readRows(rows)
}

// open gives a reader whose first row is the header. Plain says that the file is
// UTF-8 with no mark.
func open(file io.ReadSeeker, keyField string) (rows *Reader, layout Layout, plain bool, err error) {
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return nil, layout, false, err
	}
	text, plain := textfile.NewReader(file)
	rows, layout, err = Open(text, Options{ByName: true, Known: func(name string) bool { return Fold(unescape(name)) == Fold(keyField) }})
	if err == nil {
		rows.cells.TrimLeadingSpace = rows.cells.TrimLeadingSpace && layout.padded
	}
	return rows, layout, plain, err
}

func (t *Table) readRows(rows *Reader) error {
	used := make([]bool, len(t.header))
	for {
		row, err := rows.next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		if row.blank() {
			t.Appendable = false
			continue
		}
		t.Appendable = t.Appendable && t.isNativeRow(row) && len(row.cells) == len(t.header)
		if t.isTorn(row) {
			t.TornLine = row.line
			break
		}
		key, err := t.keyOf(row)
		if err != nil {
			return err
		}
		// A whole row that an editor saved without a line end looks just like
		// an append that was cut off in its last cell.
		if !row.hasLineEnd() && (t.native || (len(row.cells) < len(t.header) && !bytes.HasSuffix(row.text, []byte("\r")))) {
			t.Unsure = &key
		} else {
			t.Add(key)
		}
		for i, cell := range row.cells[:min(len(used), len(row.cells))] {
			used[i] = used[i] || cell != ""
			if !t.native && !t.commaDivides {
				n, isNumber := commaNumeral(cell)
				t.commaDivides = isNumber && n.Shows == spelling.Comma
			}
		}
	}
	// Spreadsheets leave columns with no name and no cells.
	for i := len(t.Columns) - 1; i > 0; i-- {
		if strings.TrimSpace(t.Columns[i]) == "" && !used[t.positions[i]] {
			t.Columns, t.positions, t.Appendable = slices.Delete(t.Columns, i, i+1), slices.Delete(t.positions, i, i+1), false
		}
	}
	return nil
}

var (
	rowStart     = regexp.MustCompile(`[\r\n]-?\d+,`)
	endsInQuotes = regexp.MustCompile(`^([^"]|"[^"]*")*("[^"]*|\x00)$`)
)

// isTorn recognises the start of a row that was being appended. Rows are only
// ever appended to native files.
func (t *Table) isTorn(row *record) bool {
	if row.hasLineEnd() || !t.native {
		return false
	}
	last := row.cells[len(row.cells)-1]
	if row.openQuote {
		// A stray quote further up swallows whole rows, and one that does not reach the
		// end of the file has rows below it. Neither may be dropped.
		return !rowStart.MatchString(last) && endsInQuotes.Match(row.text)
	}
	if len(t.header) == 1 {
		key, ok := parseKey(last)
		return !ok || (t.Rows > 0 && key <= t.Highest)
	}
	return len(row.cells) < len(t.header) || strings.HasSuffix(last, "\x00")
}

func (t *Table) keyOf(row *record) (int64, error) {
	if row.openQuote {
		return 0, row.quoteError()
	}
	if len(row.cells) > len(t.header) && !allBlank(row.cells[len(t.header):]) {
		return 0, fmt.Errorf("line %d: %d cells, but the header names %d columns; name the others or remove them", row.line, len(row.cells), len(t.header))
	}
	cell := cellAt(row, t.positions[0])
	key, ok := parseKey(cell)
	if !ok {
		return 0, fmt.Errorf("line %d: %.40q in column %q is not a plain integer; correct it or remove the row", row.line, cell, t.keyField)
	}
	return key, nil
}

func cellAt(row *record, position int) string {
	if position < len(row.cells) {
		return row.cells[position]
	}
	return ""
}

// EachRow visits the rows of the file that t describes, with a cell for each
// of Columns and a point in every decimal. Cells is valid during the call only.
func (t *Table) EachRow(file io.ReadSeeker, visit func(key int64, cells []string) error) error {
	rows, _, _, err := open(file, t.keyField)
	if err == nil {
		_, err = rows.next()
	}
	if err != nil {
		return err
	}
	cells := make([]string, len(t.positions))
	for {
		row, err := rows.next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if row.blank() || row.line == t.TornLine {
			continue
		}
		key, err := t.keyOf(row)
		if err != nil {
			return err
		}
		for i, position := range t.positions {
			cells[i] = t.keptCell(row, position)
			if !t.native {
				cells[i] = plainNumber(cells[i], t.commaDivides)
			}
		}
		cells[0] = strconv.FormatInt(key, 10)
		if err := visit(key, cells); err != nil {
			return err
		}
	}
}

// keptCell is cellAt, but tells an empty text from a null.
func (t *Table) keptCell(row *record, position int) string {
	cell := cellAt(row, position)
	if cell == "" && row.isQuoted(position) && !t.quotesAll && !row.isQuoted(t.positions[0]) {
		return emptyText
	}
	return cell
}

// isNativeRow reports whether AppendRow would write the row as it is.
func (t *Table) isNativeRow(row *record) bool {
	cells := make([]string, len(row.cells))
	for position := range cells {
		cells[position] = t.keptCell(row, position)
	}
	return bytes.Equal(row.text, AppendRow(nil, cells))
}

func (t *Table) readHeader(header *record, plain bool) {
	t.header = slices.Clone(header.cells)
	key := slices.IndexFunc(t.header, func(cell string) bool { return unescape(cell) == t.keyField })
	t.native = plain && header.line == 1 && bytes.Equal(header.text, AppendRow(nil, header.cells))
	t.Respelled = !t.native || key < 0
	if key < 0 {
		key = slices.IndexFunc(t.header, func(cell string) bool { return Fold(unescape(cell)) == Fold(t.keyField) })
	}
	t.quotesAll = header.isQuoted(key) && !needsQuotes(t.keyField)
	t.Columns, t.positions = []string{t.keyField}, []int{key}
	for i, cell := range t.header {
		if i != key {
			t.Columns, t.positions = append(t.Columns, unescape(cell)), append(t.positions, i)
		}
	}
	t.Appendable = !t.Respelled && slices.Equal(t.header, New(t.Columns).header)
}

// Fold gives the form that a name shares with its respellings.
func Fold(name string) string { return strings.ToLower(strings.TrimSpace(name)) }
