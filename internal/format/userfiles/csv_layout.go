package userfiles

import (
	"bufio"
	"bytes"
	"slices"

	"github.com/fedstreamer/streamer/internal/format/csvtable"
)

// layout is one guess at a file's delimiter and header.
type layout struct {
	delimiter byte
	// line is that of the header, or 0 if there is none.
	line int
	// known counts the header's expected names, and agreeing the rows that
	// have as many cells as it.
	known, agreeing, width int
}

func (l layout) rank() []int {
	return []int{l.known, min(l.line, 1) * min(l.width/2, 1), l.agreeing, l.width}
}

func findLayout(head []byte, known map[string]bool) layout {
	first := bytes.TrimLeft(head, "\r\n")
	if end := bytes.IndexAny(first, "\r\n"); end >= 0 {
		if delimiter, found := csvtable.Separator(string(first[:end])); found {
			return layoutWith(head, delimiter, 1, known)
		}
	}
	best := layoutWith(head, ',', 0, known)
	for _, delimiter := range []byte(";\t|") {
		if other := layoutWith(head, delimiter, 0, known); slices.Compare(other.rank(), best.rank()) > 0 {
			best = other
		}
	}
	return best
}

// layoutWith takes for the header the best of the rows above the data. Titles
// and notes are narrower than it, or lack the expected names.
func layoutWith(head []byte, delimiter byte, skipped int, known map[string]bool) layout {
	var rows []headRow
	widths := map[int]int{}
	usual := 0
	reader := csvtable.NewReader(bufio.NewReader(bytes.NewReader(head)), delimiter)
	for n := range headRows {
		cells, line, err := reader.Next()
		if err != nil {
			break
		}
		if r := describeRow(cells, line, known); n >= skipped && r.width > 0 {
			r.hasData = r.hasData && (len(rows) > 0 || !numbersColumns(cells))
			rows = append(rows, r)
			widths[r.width]++
			if r.hasData && (widths[r.width] >= widths[usual] || r.width > 2*usual) {
				usual = r.width
			}
		}
	}
	best, at := layout{delimiter: delimiter}, 0
	for i, r := range rows {
		if r.hasData && r.known == 0 && r.width >= usual {
			if best.line == 0 {
				best.width = r.width
			}
			break
		}
		// Data may hold a word such as "time", and so may a note.
		isData := best.line > 0 && best.width >= usual && (r.width < best.width || (r.hasData && r.width == best.width))
		isNote := r.hasData && r.width < usual && r.known < 2
		if !isData && !isNote && slices.Compare([]int{r.known, r.width}, []int{best.known, best.width}) > 0 {
			best.line, best.known, best.width, at = r.line, r.known, r.width, i
		}
	}
	for _, r := range rows[min(at+1, len(rows)):] {
		if r.cells == rows[at].cells || r.width == best.width {
			best.agreeing++
		}
	}
	return best
}

// numbersColumns recognises the names that pandas gives to an array's columns.
func numbersColumns(cells []string) bool {
	start := slices.Index(cells, "0")
	return start >= 0 && slices.Equal(cells[start:min(start+3, len(cells))], []string{"0", "1", "2"})
}

type headRow struct {
	line, cells, width, known int
	hasData                   bool
}

func describeRow(cells []string, line int, known map[string]bool) headRow {
	r := headRow{line: line, cells: len(cells), width: usedWidth(cells)}
	for _, cell := range cells {
		cell = cleanCell(cell)
		if len(cell) <= maxNameLength && known[Fold(cell)] {
			r.known++
		}
		if !r.hasData {
			_, isNumber := readNumeral(cell)
			r.hasData = isNumber || startsList(cell)
		}
	}
	return r
}
