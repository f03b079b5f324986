package userfiles

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"math"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/jsonrows"
)

func namesJSONLines(extension string) bool {
	return strings.EqualFold(extension, ".jsonl") || strings.EqualFold(extension, ".ndjson")
}

// startsDocument recognises JSON whose rows do not keep to lines: an array, or indented objects.
func startsDocument(head []byte) bool {
	first, _, _ := bytes.Cut(bytes.TrimSpace(head), []byte("\n"))
	return bytes.HasPrefix(first, []byte("[")) || string(bytes.TrimSpace(first)) == "{"
}

// eachJSONLine reads each line by itself, so that none can stop the reading or take in another.
func eachJSONLine(text io.Reader, visit visitor) error {
	lines := bufio.NewScanner(text)
	lines.Buffer(make([]byte, 64<<10), math.MaxInt)
	lines.Split(splitLines())
	for number := 1; lines.Scan(); number++ {
		if err := visitJSONLine(lines.Bytes(), number, visit); err != nil {
			return err
		}
	}
	return lines.Err()
}

func visitJSONLine(line []byte, number int, visit visitor) error {
	var rows [][]byte
	for scanner := jsonrows.NewScanner(line); ; {
		row, err := scanner.Next(nil)
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return visit.brokenJSON(line)
		}
		rows = append(rows, row)
	}
	for _, row := range rows {
		if err := visit.json(row, number); err != nil {
			return err
		}
	}
	return nil
}

// splitLines takes either line end, and searches a long line only once.
func splitLines() bufio.SplitFunc {
	searched := 0
	return func(data []byte, atEnd bool) (advance int, line []byte, _ error) {
		length := bytes.IndexAny(data[searched:], "\r\n")
		switch {
		case length >= 0:
			length, searched = searched+length, 0
			return length + 1, data[:length], nil
		case atEnd && len(data) > 0:
			searched = 0
			return len(data), data, nil
		default:
			searched = len(data)
			return 0, nil, nil
		}
	}
}
