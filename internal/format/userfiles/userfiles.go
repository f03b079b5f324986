// Package userfiles turns the files that users have into records. It reads Arrow,
// Parquet, Avro, CSV, TSV and JSON, as people really save them. Columns keep their names and
// cells their values: what those mean is for schemas.Decoder to say.
package userfiles

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
	"github.com/fedstreamer/streamer/internal/format/avro"
	"github.com/fedstreamer/streamer/internal/format/cell"
	"github.com/fedstreamer/streamer/internal/format/jsonrows"
	"github.com/fedstreamer/streamer/internal/format/parquetfile"
	"github.com/fedstreamer/streamer/internal/format/reading"
	"github.com/fedstreamer/streamer/internal/format/textfile"
)

const (
	// recordSize is about the most that a record of several rows holds.
	recordSize = 512 << 10
	// maxUploadSize bounds a record of Arrow that is kept whole for its update_id.
	maxUploadSize = 64 << 20
	maxNameLength = cell.MaxName
)

// ErrUnreadable marks an input that is no table at all, or is damaged Arrow.
var ErrUnreadable = errors.New("not a readable Arrow, Parquet, CSV, TSV or JSON file")

// Convert reads a file of any format, which may be gzipped, and emits its rows in
// order, as records of JSON or Avro if it is that, and otherwise of Arrow. Each is within the
// limits of a topic's record, and is valid until emit returns. The same input gives the
// same records. An Arrow file that needs no change is emitted as it is. An error of emit
// is returned as it is, and any other starts with name.
func Convert(r io.Reader, name string, columns Columns, emit func(record []byte) error) error {
	var stopped error
	columns.folders = hiveColumns(name)
	out := newOutput(columns, func(record []byte) error {
		stopped = emit(record)
		return stopped
	})
	arrow, json := &arrowCutter{out: out, reader: arrowipc.Reader{FromFile: true}}, newJSONCutter(out)
	defer arrow.reader.Close()
	datums := &avroCutter{examiner: examiner{out: out}}
	err := readFile(r, name, columns, visitor{arrow.add, json.add, json.addBroken, datums.add})
	for _, finish := range []func() error{arrow.finish, json.flush, datums.flush, out.finish} {
		if err == nil {
			err = finish()
		}
	}
	if err == nil || stopped != nil {
		return stopped
	}
	return fmt.Errorf("%s: %w", name, err)
}

// visitor takes a file's content in one of three forms.
type visitor struct {
	arrow func(part []byte, layout cell.Layout) error
	json  func(row []byte, line int) error
	// brokenJSON takes a line that costs only itself.
	brokenJSON func(line []byte) error
	avro       func(avro.Datum) error
}

func (v visitor) typed(part []byte) error { return v.arrow(part, cell.Layout{}) }

func readFile(r io.Reader, path string, columns Columns, visit visitor) error {
	input := bufio.NewReaderSize(r, 64<<10)
	head, err := input.Peek(8)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	starts := func(magic string) bool { return bytes.HasPrefix(head, []byte(magic)) }
	switch {
	case starts("\x1f\x8b\x08"):
		expanded, err := gzip.NewReader(input)
		if err != nil {
			return err
		}
		if strings.EqualFold(filepath.Ext(path), ".gz") {
			path = path[:len(path)-len(".gz")]
		}
		return readFile(expanded, path, columns, visit)
	case columns.Private && namesJSONLines(filepath.Ext(path)):
		// The first line is a device's too, and may not decide the format.
		text, _ := textfile.NewReader(input)
		return eachJSONLine(text, visit)
	case arrowipc.Starts(head):
		err := readArrow(r, input, visit.typed)
		if _, damaged := errors.AsType[*arrowipc.Error](err); damaged {
			return fmt.Errorf("%w: %w", ErrUnreadable, err)
		}
		return err
	case starts(avro.Magic):
		return avro.EachDatum(input, visit.avro)
	case starts("PAR1"):
		return withFile(r, input, func(file *io.SectionReader) error { return parquetfile.Read(file, recordSize, visit.typed) })
	case starts("PK\x03\x04"), starts("\xd0\xcf\x11\xe0"):
		return fmt.Errorf("%w: it is an archive or a workbook; unpack it, or save the sheet as CSV", ErrUnreadable)
	default:
		return readText(input, strings.ToLower(filepath.Ext(path)), columns, visit)
	}
}

func readText(input io.Reader, extension string, columns Columns, visit visitor) error {
	text, _ := textfile.NewReader(input)
	head, err := text.Peek(text.Size())
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	isTable, telling := slices.Contains([]string{".csv", ".tsv", ".tab"}, extension), head
	if columns.Private {
		telling, _, _ = bytes.Cut(head, []byte("\n"))
	}
	switch {
	case bytes.Count(bytes.TrimRight(telling, "\x00"), []byte{0}) > 1+len(telling)/1000:
		return fmt.Errorf("%w: it is binary data of another kind", ErrUnreadable)
	case jsonrows.Starts(telling), !isTable && (jsonrows.Starts(head) || namesJSONLines(extension) || extension == ".json"):
		if columns.Private && !startsDocument(head) {
			return eachJSONLine(text, visit)
		}
		return jsonrows.EachRow(text, visit.json)
	default:
		return readCSV(text, isTable, columns, visit.arrow)
	}
}

// WithoutRows drops the first rows of a record that Convert gave, which has more than those.
func WithoutRows(record []byte, skip int) ([]byte, error) {
	if arrowipc.Starts(record) {
		return withoutArrowRows(record, skip)
	}
	if stamp, rest := reading.CutStamp(record); bytes.HasPrefix(rest, []byte(avro.Magic)) {
		return withoutAvroRows(stamp, rest, skip)
	}
	return withoutJSONRows(record, skip)
}
