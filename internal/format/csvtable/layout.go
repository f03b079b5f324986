package csvtable

import (
	"bytes"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/fedstreamer/streamer/internal/format/spelling"
)

const (
	// The header is looked for in this much of a file.
	headSize = 4 << 20
	headRows = 100
)

// Options says what is known of a file before it is read.
type Options struct {
	// Known recognises the names that the header is expected to have.
	Known func(name string) bool
	// Separator is 0 if the file must show it.
	Separator byte
	// ByName takes for the header the first row with a known name, so that no row
	// below it has a say.
	ByName bool
	// MaxRow, unless 0, bounds the bytes of a row.
	MaxRow int
}

// Layout is where a file's header is, and how sure that is.
type Layout struct {
	Separator byte
	// Line is that of the header, or 0 if there is none.
	Line int
	// Width counts the header's cells, Known its expected names, and Agreeing the rows
	// that have as many cells as it.
	Width, Known, Agreeing int
	// With ByName, widestAbove is the width of the titles, and padded says that a space
	// follows each separator of the header.
	widestAbove int
	padded      bool
}

var separatorLine = regexp.MustCompile(`^[\r\n]*"?(?i:sep)=([^\w\s"[:^ascii:][:cntrl:]]|\t)"?[,;\t]* *[\r\n]`)

// Open finds the header of text from textfile.NewReader, and reads from there on.
func Open(text io.Reader, options Options) (*Reader, Layout, error) {
	head, err := io.ReadAll(io.LimitReader(text, headSize))
	if err != nil {
		return nil, Layout{}, err
	}
	layout := findLayout(head, options)
	reader := newReader(io.MultiReader(bytes.NewReader(head), text), layout.Separator)
	reader.from, reader.text.maxRow = layout.Line, options.MaxRow
	return reader, layout, nil
}

func findLayout(head []byte, options Options) Layout {
	separators, skipped := []byte(",;\t|"), 0
	if declared := separatorLine.FindSubmatch(head); declared != nil {
		separators, skipped = declared[1], 1
	}
	if options.Separator != 0 {
		separators = []byte{options.Separator}
	}
	choose := byShape
	if options.ByName {
		choose = byName
	}
	var best Layout
	var bestRank []int
	for _, separator := range separators {
		layout, rank := choose(describeRows(head, separator, skipped, options.Known))
		if slices.Compare(rank, bestRank) > 0 {
			layout.Separator = separator
			best, bestRank = layout, rank
		}
	}
	return best
}

type headRow struct {
	line, cells, width, known int
	hasData, padded           bool
}

// describeRows leaves out empty rows.
func describeRows(head []byte, separator byte, skipped int, known func(string) bool) (rows []headRow) {
	reader := newReader(bytes.NewReader(head), separator)
	for n := range headRows {
		row, err := reader.next()
		for err == nil && len(row.cells) == 0 {
			row, err = reader.next()
		}
		if err != nil {
			break
		}
		r := headRow{line: row.line, cells: len(row.cells), width: UsedWidth(row.cells)}
		r.padded = r.cells > 2 && bytes.Count(row.text, []byte{separator, ' '}) >= r.cells-1
		for _, cell := range row.cells {
			if known(cell) {
				r.known++
			}
			r.hasData = r.hasData || isData(Clean(cell))
		}
		r.hasData = r.hasData && (len(rows) > 0 || !numbersColumns(row.cells))
		if n >= skipped && r.width > 0 {
			rows = append(rows, r)
		}
	}
	return rows
}

func isData(cell string) bool {
	_, isNumber := spelling.ReadNumeral(cell)
	return isNumber || spelling.StartsList(cell)
}

// numbersColumns recognises the names that pandas gives to an array's columns.
func numbersColumns(cells []string) bool {
	start := slices.Index(cells, "0")
	return start >= 0 && slices.Equal(cells[start:min(start+3, len(cells))], []string{"0", "1", "2"})
}

func byName(rows []headRow) (_ Layout, rank []int) {
	widest := 0
	for i, r := range rows {
		// Below the first line, a row with numbers is data that mentions the name.
		if r.known > 0 && (i == 0 || !r.hasData) {
			return Layout{Line: r.line, Width: r.width, Known: r.known, widestAbove: widest, padded: r.padded}, []int{1, -r.line}
		}
		widest = max(widest, r.width)
	}
	return Layout{}, []int{0}
}

// byShape takes for the header the best of the rows above the data. Titles
// and notes are narrower than it, or lack the expected names.
func byShape(rows []headRow) (best Layout, rank []int) {
	widths, usual := map[int]int{}, 0
	for _, r := range rows {
		widths[r.width]++
		if r.hasData && (widths[r.width] >= widths[usual] || r.width > 2*usual) {
			usual = r.width
		}
	}
	at := 0
	for i, r := range rows {
		if r.hasData && r.known == 0 && r.width >= usual {
			if best.Line == 0 {
				best.Width = r.width
			}
			break
		}
		// Data may hold a word such as "time", and so may a note.
		isData := best.Line > 0 && best.Width >= usual && (r.width < best.Width || (r.hasData && r.width == best.Width))
		isNote := r.hasData && r.width < usual && r.known < 2
		if !isData && !isNote && slices.Compare([]int{r.known, r.width}, []int{best.Known, best.Width}) > 0 {
			best.Line, best.Known, best.Width, at = r.line, r.known, r.width, i
		}
	}
	for _, r := range rows[min(at+1, len(rows)):] {
		if r.cells == rows[at].cells || r.width == best.Width {
			best.Agreeing++
		}
	}
	return best, []int{best.Known, min(best.Line, 1) * min(best.Width/2, 1), best.Agreeing, best.Width}
}

var plainSpacing = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\u00a0", " ")

// Clean takes from a cell what people do not see or mean.
func Clean(cell string) string {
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

// UsedWidth leaves out the empty cells at the end of a row.
func UsedWidth(cells []string) int {
	width := len(cells)
	for width > 0 && Clean(cells[width-1]) == "" {
		width--
	}
	return width
}
