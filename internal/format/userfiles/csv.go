package userfiles

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/csvtable"
	"github.com/fedstreamer/streamer/internal/format/spelling"
)

// maxCSVRow is in bytes.
const maxCSVRow = 32 << 20

// csvFile gives the rows of data under a header, as cleaned text.
type csvFile struct {
	// names has "" for a column with no name.
	names     []string
	separator byte

	reader     *csvtable.Reader
	headerLine int
	private    bool
}

// csvRow has a cell for each name.
type csvRow struct {
	line  int
	cells []string
	// quoted is as csvtable.Reader gives it, until the row is cleaned.
	quoted []bool
}

// trimmed gives a cell as a number or a time is read from it.
func (r csvRow) trimmed(place int) string { return strings.TrimSpace(r.cells[place]) }

// openCSV takes text with one column or no rows for a table only if named is set.
func openCSV(text io.Reader, named bool, columns Columns) (*csvFile, error) {
	known := columns.known()
	options := csvtable.Options{ByName: columns.Private, MaxRow: maxCSVRow, Known: func(name string) bool {
		return len(name) <= maxNameLength && known[spelling.Fold(strings.TrimPrefix(csvtable.Clean(name), "#"))]
	}}
	if columns.Separator != "" {
		options.Separator = columns.Separator[0]
	}
	reader, shape, err := csvtable.Open(text, options)
	switch {
	case err != nil:
		return nil, err
	case !named && (shape.Width < 2 || (shape.Agreeing == 0 && shape.Known == 0)):
		return nil, fmt.Errorf("%w: it has no header with rows under it", ErrUnreadable)
	case shape.Line == 0 && shape.Width > 0:
		return nil, errors.New("the first row holds data; add a header that names the columns")
	}
	f := &csvFile{separator: shape.Separator, reader: reader, headerLine: shape.Line, private: columns.Private}
	header, _, err := reader.Next()
	switch {
	case errors.Is(err, io.EOF):
		return f, nil
	case err != nil:
		return nil, err
	case shape.Line == 0 && columns.Private:
		return nil, errors.New("no header names a column that the config reads; check source.columns")
	case shape.Line > 0:
		f.names = headerNames(header)
	}
	if columns.Private {
		reader.KeepToLines()
	}
	return f, nil
}

// eachRow gives rows that visit may keep.
func (f *csvFile) eachRow(visit func(csvRow) error) error {
	// total is a row of totals, which is dropped if it is the last.
	var total csvRow
	for first := true; ; first = false {
		cells, line, err := f.reader.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if cells == nil {
			// A broken line is a row of nulls, which the pipeline rejects.
			if err := visit(csvRow{line: line, cells: make([]string, len(f.names))}); err != nil {
				return err
			}
			continue
		}
		// With privacy a row's place may not matter, since other rows decide it.
		if ((first || f.private) && isUnits(cells)) || (f.private && isTotal(cells)) {
			continue
		}
		if total.cells != nil {
			if err := f.clean(total, visit); err != nil {
				return err
			}
		}
		total = csvRow{}
		if isTotal(cells) {
			total = csvRow{line: line, cells: slices.Clone(cells)}
		} else if err := f.clean(csvRow{line, cells, f.reader.Quoted()}, visit); err != nil {
			return err
		}
	}
}

// isUnits recognises a row such as ",(%),[ms]".
func isUnits(cells []string) bool {
	return !slices.ContainsFunc(cells, func(cell string) bool {
		cell = csvtable.Clean(cell)
		_, isNumber := spelling.ReadNumeral(cell)
		return !spelling.IsMissing(cell) && (isNumber || spelling.StartsList(cell) || !strings.ContainsAny(cell[:1], "(["))
	})
}

// isTotal recognises a label followed only by sums.
func isTotal(cells []string) bool {
	if label := cells[0]; len(label) < 3 || len(label) > 16 || !totalLabel.MatchString(label) {
		return false
	}
	return !slices.ContainsFunc(cells[1:], func(cell string) bool {
		_, isNumber := spelling.ReadNumeral(csvtable.Clean(cell))
		return !isNumber && csvtable.Clean(cell) != ""
	})
}

var totalLabel = regexp.MustCompile(`^(?i)\s*((grand )?totals?|sum|summe|gesamt):?\s*$`)

func headerNames(cells []string) []string {
	names := make([]string, csvtable.UsedWidth(cells))
	for i := range names {
		// pandas gives this name to an index that it has read back.
		if name := csvtable.Clean(cells[i]); !strings.HasPrefix(name, "Unnamed: ") {
			names[i] = strings.Join(strings.Fields(name), " ")
		}
	}
	if first, isComment := strings.CutPrefix(names[0], "#"); isComment {
		names[0] = strings.TrimSpace(first)
	}
	return names
}

// clean visits a row unless it is a note or the header again.
func (f *csvFile) clean(row csvRow, visit func(csvRow) error) error {
	cells, quoted := row.cells, row.quoted
	if csvtable.UsedWidth(cells) > len(f.names) {
		cells, quoted = joinLists(cells, string(f.separator)), nil
	}
	width := csvtable.UsedWidth(cells)
	row.cells, row.quoted = make([]string, len(f.names)), nil
	switch {
	case width == 0, width < len(f.names) && strings.HasPrefix(cells[0], "# "):
		return nil
	case width > len(f.names) && f.private:
		// One device's row may not decide whether the others count.
		return visit(row)
	case width > len(f.names):
		return fmt.Errorf("line %d: %d cells, but the header names %d columns; put quotes around a cell that holds a %q",
			row.line, width, len(f.names), f.separator)
	}
	repeatsHeader := width == len(f.names)
	for i, cell := range cells[:width] {
		row.cells[i] = csvtable.Clean(cell)
		repeatsHeader = repeatsHeader && strings.EqualFold(row.cells[i], f.names[i])
		if i < len(quoted) && quoted[i] && keepsSpaces(cell, row.cells[i]) {
			row.cells[i] = cell
		}
	}
	if repeatsHeader {
		return nil // as when files were joined
	}
	return visit(row)
}

// keepsSpaces reports whether cleaning took only spaces from around a cell that may be a key.
func keepsSpaces(cell, cleaned string) bool {
	return cell != cleaned && cleaned != "" && strings.TrimSpace(cell) == cleaned && !spelling.StartsList(cleaned)
}

// joinLists mends a list, such as [1, 2], that was typed without quotes.
func joinLists(cells []string, delimiter string) (joined []string) {
	for start, end, open := 0, 0, 0; end < len(cells); end++ {
		if open > 0 || strings.HasPrefix(strings.TrimSpace(cells[end]), "[") {
			open += strings.Count(cells[end], "[") - strings.Count(cells[end], "]")
		}
		if open <= 0 {
			joined, start, open = append(joined, strings.Join(cells[start:end+1], delimiter)), end+1, 0
		} else if end == len(cells)-1 {
			return cells
		}
	}
	return joined
}
