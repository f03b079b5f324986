// Package csvtable reads CSV as editors and spreadsheets save it, and keeps files
// of rows with integer keys. It writes one dialect, that of TensorFlow Federated.
package csvtable

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/spelling"
)

const lineEnd = "\r\n"

// emptyText is the cell that is written as "", which tells an empty text from a null.
// No other cell has this byte, since it is not UTF-8.
const emptyText = "\xff"

// AppendRow adds one line: commas between cells, CRLF at the end, and quotes only
// around a cell that holds a comma, a quote, CR or LF, or is the TextCell of "".
func AppendRow(line []byte, cells []string) []byte {
	for i, cell := range cells {
		if i > 0 {
			line = append(line, ',')
		}
		if cell == emptyText {
			cell = `""`
		} else if needsQuotes(cell) {
			cell = `"` + strings.ReplaceAll(cell, `"`, `""`) + `"`
		}
		line = append(line, cell...)
	}
	return append(line, lineEnd...)
}

func needsQuotes(cell string) bool { return strings.ContainsAny(cell, ",\"\r\n") }

// AppendHeader adds the line that names the columns.
func AppendHeader(line []byte, names []string) []byte {
	cells := make([]string, len(names))
	for i, name := range names {
		cells[i] = Escape(name)
	}
	return AppendRow(line, cells)
}

// Escape puts an apostrophe before text that a spreadsheet would run as a
// formula. Text that looks escaped already gets one too, so that no two texts
// give the same cell.
func Escape(text string) string {
	if isFormula(text) {
		return "'" + text
	}
	return text
}

var negativeNumber = regexp.MustCompile(`^-\d+(\.\d+)?([eE][+-]?\d+)?$`)

// TextCell is Escape for the text of a result, which must be UTF-8. A group's key is text
// even if it is a number, and a number is no formula.
func TextCell(text string) string {
	switch {
	case text == "":
		return emptyText
	case negativeNumber.MatchString(text):
		return text
	default:
		return Escape(text)
	}
}

func unescape(cell string) string {
	if isFormula(cell) {
		return strings.TrimPrefix(cell, "'")
	}
	return cell
}

func isFormula(text string) bool {
	text = strings.TrimLeft(text, "' \n")
	return strings.IndexAny(text, "=+-@\t\r＝＋－＠") == 0
}

// wholeNumber allows the decimals of a number format. Three zeros would be ambiguous: "1,000".
var wholeNumber = regexp.MustCompile(`^([+-]?\d+)[.,](00?|0{4,})$`)

func parseKey(cell string) (int64, bool) {
	cell = strings.TrimSpace(cell)
	key, err := strconv.ParseInt(cell, 10, 64)
	if err != nil {
		key, err = strconv.ParseInt(wholeNumber.ReplaceAllString(cell, "$1"), 10, 64)
	}
	return key, err == nil
}

// plainNumber takes the separators of a locale out of a decimal number, and
// leaves any other cell as it is.
func plainNumber(cell string, commaDivides bool) string {
	n, isNumber := commaNumeral(cell)
	if isNumber && strings.Contains(n.Plain, ".") && (commaDivides || !n.Ambiguous) {
		return n.Plain
	}
	return cell
}

// commaNumeral reads a number that has a comma.
func commaNumeral(cell string) (n spelling.Numeral, isNumber bool) {
	if !strings.Contains(cell, ",") {
		return n, false
	}
	return spelling.ReadNumeral(cell)
}
