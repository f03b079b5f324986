package csvtable

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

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

	keyField  string
	delimiter byte
	header    []string
	// positions gives the place in header of each of Columns.
	positions []int
	// native says that the file starts as this package writes it.
	native bool
	// titled says that there are notes above the header.
	titled bool
	// padded says that a space follows each delimiter.
	padded bool
	// commaDivides says that "1,234" is a little more than 1 in this file.
	commaDivides bool
}

// New describes the file that AppendHeader and AppendRow make of columns.
func New(columns []string) *Table {
	t := &Table{Columns: columns, Appendable: true, keyField: columns[0], delimiter: ',', native: true}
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
	for _, delimiter := range []byte(",;\t|") {
		t := &Table{keyField: keyField, delimiter: delimiter}
		rows, header, plain, err := t.start(file)
		if errors.Is(err, io.EOF) {
			continue
		} else if err != nil {
			return nil, err
		}
		if t.readHeader(header, plain) {
			return t, t.readRows(rows)
		}
	}
	return nil, ErrNoKeyColumn
}

func (t *Table) readRows(rows *scanner) error {
	used := make([]bool, len(t.header))
	t.commaDivides = t.delimiter == ';'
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
		t.Appendable = t.Appendable && row.end == lineEnd && len(row.cells) == len(t.header) && !row.recoded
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
		if row.end == "" && (t.native || len(row.cells) < len(t.header)) {
			t.Unsure = &key
		} else {
			t.Add(key)
		}
		for i, cell := range row.cells[:min(len(used), len(row.cells))] {
			used[i] = used[i] || cell != ""
			t.commaDivides = t.commaDivides || (!t.native && hasDecimalComma(cell) && !thousands.MatchString(cell))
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

var rowStart = regexp.MustCompile(`[\r\n]-?\d+,`)

// isTorn recognises the start of a row that was being appended. Rows are only
// ever appended to native files.
func (t *Table) isTorn(row *record) bool {
	if row.end != "" || !t.native {
		return false
	}
	last := row.cells[len(row.cells)-1]
	if row.openQuote {
		// A stray quote further up swallows whole rows, which must not be dropped.
		return !rowStart.MatchString(last)
	}
	if len(t.header) == 1 {
		key, ok := parseKey(last)
		return !ok || (t.Rows > 0 && key <= t.Highest)
	}
	return len(row.cells) < len(t.header) || strings.HasSuffix(last, "\x00")
}

func (t *Table) keyOf(row *record) (int64, error) {
	if row.openQuote {
		return 0, fmt.Errorf("line %d: a quote is never closed; close or remove it", row.line)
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
	rows, _, _, err := t.start(file)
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
			cells[i] = cellAt(row, position)
			if t.padded {
				cells[i] = strings.TrimPrefix(cells[i], " ")
			}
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
