package userfiles

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/fedstreamer/streamer/internal/format/csvtable"
)

const (
	// The header is looked for in this much of a file.
	headSize = 4 << 20
	headRows = 100
)

// readCSV takes text with one column or no rows for a table only if named is set.
func readCSV(text *bufio.Reader, named bool, rows *typer) error {
	head, err := io.ReadAll(io.LimitReader(text, headSize))
	if err != nil {
		return err
	}
	shape := findLayout(head, rows.columns.known())
	switch {
	case !named && (shape.width < 2 || (shape.agreeing == 0 && shape.known == 0)):
		return fmt.Errorf("%w: it has no header with rows under it", ErrUnreadable)
	case shape.line == 0 && shape.width > 0:
		return errors.New("the first row holds data; add a header that names the columns")
	}
	rows.delimiter = shape.delimiter
	reader := csvtable.NewReader(bufio.NewReader(io.MultiReader(bytes.NewReader(head), text)), shape.delimiter)
	var names []string
	// total is a row of totals, which is dropped if it is the last.
	var total []string
	for rowsSeen, totalLine := 0, 0; ; {
		cells, line, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if line < shape.line {
			continue
		}
		if names == nil {
			names = headerNames(cells)
			if _, err := rows.columns.plan(names, true); err != nil {
				return atLine(line, err)
			}
			continue
		}
		rowsSeen++
		if (rowsSeen == 1 && isUnits(cells)) || strings.HasPrefix(cells[0], "```") {
			continue
		}
		if total != nil {
			if err := addCSVRow(rows, names, total, totalLine); err != nil {
				return err
			}
		}
		total = nil
		if isTotal(cells) {
			total, totalLine = slices.Clone(cells), line
		} else if err := addCSVRow(rows, names, cells, line); err != nil {
			return err
		}
	}
}

// isUnits recognises a row such as ",(%),[ms]".
func isUnits(cells []string) bool {
	return !slices.ContainsFunc(cells, func(cell string) bool {
		cell = cleanCell(cell)
		_, isNumber := readNumeral(cell)
		return !isMissing(cell) && (isNumber || startsList(cell) || !strings.ContainsAny(cell[:1], "(["))
	})
}

// isTotal recognises a label followed only by sums.
func isTotal(cells []string) bool {
	if label := cells[0]; len(label) < 3 || len(label) > 16 || !totalLabel.MatchString(label) {
		return false
	}
	return !slices.ContainsFunc(cells[1:], func(cell string) bool {
		_, isNumber := readNumeral(cleanCell(cell))
		return !isNumber && cleanCell(cell) != ""
	})
}

var totalLabel = regexp.MustCompile(`^(?i)\s*((grand )?totals?|sum|summe|gesamt):?\s*$`)

func headerNames(cells []string) []string {
	names := make([]string, usedWidth(cells))
	for i := range names {
		// pandas gives this name to an index that it has read back.
		if name := cleanCell(cells[i]); !strings.HasPrefix(name, "Unnamed: ") {
			names[i] = strings.Join(strings.Fields(name), " ")
		}
	}
	if first, isComment := strings.CutPrefix(names[0], "#"); isComment {
		names[0] = strings.TrimSpace(first)
	}
	return names
}

func addCSVRow(rows *typer, names, cells []string, line int) error {
	if usedWidth(cells) > len(names) {
		cells = joinLists(cells, string(rows.delimiter))
	}
	width := usedWidth(cells)
	switch {
	case width == 0, width < len(names) && strings.HasPrefix(cells[0], "# "):
		return nil
	case width > len(names):
		return fmt.Errorf("line %d: %d cells, but the header names %d columns; put quotes around a cell that holds a %q",
			line, width, len(names), rows.delimiter)
	}
	r := row{line, names, make([]value, len(names))}
	repeatsHeader := width == len(names)
	for i, cell := range cells[:width] {
		if cell = cleanCell(cell); cell != "" {
			r.cells[i] = value{kind: rawKind, text: cell}
		}
		repeatsHeader = repeatsHeader && strings.EqualFold(cell, names[i])
	}
	if repeatsHeader {
		return nil // as when files were joined
	}
	return rows.add(r)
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

var plainSpacing = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\u00a0", " ")

func cleanCell(cell string) string {
	cell = strings.TrimFunc(cell, func(r rune) bool { return r <= ' ' || r == '\uFEFF' || r == '\u200B' || unicode.IsSpace(r) })
	// ="007" is how exports keep Excel from dropping the zeros.
	if len(cell) >= 3 && strings.HasPrefix(cell, `="`) && strings.HasSuffix(cell, `"`) {
		cell = cell[2 : len(cell)-1]
	}
	if strings.Contains(cell, "\r") || strings.Contains(cell, "\u00a0") {
		return plainSpacing.Replace(cell)
	}
	return cell
}

// usedWidth leaves out the empty cells at the end of a row.
func usedWidth(cells []string) int {
	width := len(cells)
	for width > 0 && cleanCell(cells[width-1]) == "" {
		width--
	}
	return width
}
