package csvtable

import (
	"bufio"
	"fmt"
	"regexp"
	"strings"
)

// Reader gives the rows of any delimited text, without its empty ones.
type Reader struct{ rows scanner }

// NewReader takes text from textfile.NewReader.
func NewReader(input *bufio.Reader, delimiter byte) *Reader {
	return &Reader{scanner{input: input, delimiter: delimiter}}
}

// Next gives cells that are valid until the next call and their first line, or io.EOF.
func (r *Reader) Next() (cells []string, line int, err error) {
	for {
		row, err := r.rows.next()
		switch {
		case err != nil:
			return nil, 0, err
		case row.openQuote || row.strayQuote:
			return nil, row.line, fmt.Errorf("line %d: a quote is never closed; close or remove it", row.line)
		case !row.blank():
			return row.cells, row.line, nil
		}
	}
}

var separatorLine = regexp.MustCompile(`^"?(?i:sep)=([[:punct:]\t])"?[,;\t]*$`)

// Separator gives the delimiter that Excel's "sep=" line declares.
func Separator(line string) (delimiter byte, found bool) {
	if match := separatorLine.FindStringSubmatch(strings.TrimRight(line, " \r\n")); match != nil {
		return match[1][0], true
	}
	return 0, false
}
