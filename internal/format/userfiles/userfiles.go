// Package userfiles turns the files that users have into Arrow update records.
// It reads Arrow, Parquet, CSV, TSV and JSON, as people really save them.
package userfiles

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"math"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
	"github.com/fedstreamer/streamer/internal/format/textfile"
	"github.com/fedstreamer/streamer/schemas"
)

const (
	// recordSize is about the most that a record of several rows holds.
	recordSize = 512 << 10
	// maxJSONValue is the most bytes of JSON that ConvertValue takes.
	maxJSONValue = 16 << 20
)

// valueLimits bound what one record of a topic may grow to.
type valueLimits struct {
	// numbers counts those in lists, and cells is rows times columns.
	numbers, columns, cells int
	// expansion is in bytes, for Arrow whose columns are mapped.
	expansion int
}

func limitsFor(size int, admitted bool) valueLimits {
	if admitted {
		return valueLimits{numbers: math.MaxInt, columns: math.MaxInt, cells: 1 << 22}
	}
	return valueLimits{numbers: 1 << 21, columns: 1 << 14, cells: min(1<<16+8*size, 1<<21), expansion: 32<<20 + size}
}

// ErrUnreadable marks an input that is no table at all, or is damaged Arrow.
var ErrUnreadable = errors.New("not a readable Arrow, Parquet, CSV, TSV or JSON file")

// Convert reads a file of any format, which may be gzipped, and emits its rows
// in order. The same input gives the same records, and emit may keep them. An
// Arrow file that needs no change is emitted as it is. An error of emit is
// returned as it is, and any other starts with name.
func Convert(r io.Reader, name string, columns Columns, emit func(record []byte) error) error {
	var stopped error
	err := convert(r, strings.ToLower(name), columns, func(record []byte) error {
		stopped = emit(record)
		return stopped
	})
	if err == nil || stopped != nil {
		return stopped
	}
	return fmt.Errorf("%s: %w", name, err)
}

func convert(r io.Reader, name string, columns Columns, emit func([]byte) error) error {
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
		return convert(expanded, strings.TrimSuffix(name, ".gz"), columns, emit)
	case arrowipc.Starts(head):
		return convertArrow(r, input, columns, emit)
	case starts("PK\x03\x04"), starts("\xd0\xcf\x11\xe0"):
		return fmt.Errorf("%w: it is an archive or a workbook; unpack it, or save the sheet as CSV", ErrUnreadable)
	}
	rows := newTyper(columns, &batcher{emit: emit, mapped: columns.renames()})
	if starts("PAR1") {
		err = readParquetRows(r, input, rows.add)
	} else {
		err = readText(input, name, rows)
	}
	if err != nil {
		return err
	}
	return rows.finish()
}

func readText(input io.Reader, name string, rows *typer) error {
	text, _ := textfile.NewReader(input)
	head, err := text.Peek(text.Size())
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	extension := filepath.Ext(name)
	isTable := slices.Contains([]string{".csv", ".tsv", ".tab"}, extension)
	switch {
	case bytes.Count(bytes.TrimRight(head, "\x00"), []byte{0}) > 1+len(head)/1000:
		return fmt.Errorf("%w: it is binary data of another kind", ErrUnreadable)
	case startsJSON(head), !isTable && slices.Contains([]string{".json", ".jsonl", ".ndjson"}, extension):
		return newJSONReader(text, maxFileNodes).eachRow(rows.add)
	default:
		return readCSVRows(text, isTable, rows)
	}
}

// ConvertValue turns one record of a topic, JSON or Arrow, into one Arrow
// record, which is the value itself if that needs no change. It is safe on any
// bytes, and its errors are *schemas.Rejection.
func ConvertValue(value []byte, columns Columns) (record []byte, err error) {
	return convertValue(value, columns, limitsFor(len(value), false))
}

// ConvertAdmitted is ConvertValue with the widest limits that a round ever had.
func ConvertAdmitted(value []byte, columns Columns) (record []byte, err error) {
	return convertValue(value, columns, limitsFor(len(value), true))
}

func convertValue(value []byte, columns Columns, limits valueLimits) (record []byte, err error) {
	columns.lenient = true
	record = value
	if IsJSON(value) {
		record, err = convertJSONValue(value, columns, limits)
	} else if columns.Maps() {
		copier := arrowCopier{reader: arrowipc.Reader{MaxExpansion: limits.expansion}}
		err = copier.convert(value, columns, false, func(converted []byte) error {
			record = converted
			return nil
		})
	}
	if err != nil {
		return nil, rejectionOf(err)
	}
	return record, nil
}

// IsJSON reports whether a record's value starts as JSON rows do.
func IsJSON(value []byte) bool {
	return !arrowipc.Starts(value) && startsJSON(bytes.TrimPrefix(value, []byte("\uFEFF")))
}

func convertJSONValue(value []byte, columns Columns, limits valueLimits) (record []byte, err error) {
	if len(value) > maxJSONValue {
		return nil, tooLarge("the JSON has %d bytes, and the limit is %d; send Arrow", len(value), maxJSONValue)
	}
	rows := newTyper(columns, &batcher{whole: true, limits: limits, emit: func(converted []byte) error {
		record = converted
		return nil
	}})
	text := bufio.NewReaderSize(bytes.NewReader(value), min(len(value), 4096))
	reader := newJSONReader(text, maxValueNodes)
	reader.maxNumbers, reader.maxMembers = limits.numbers, limits.columns
	if err := reader.eachRow(rows.add); err != nil {
		return nil, err
	}
	if err := rows.finish(); err != nil {
		return nil, err
	}
	if record == nil {
		return nil, errors.New("the JSON has no rows")
	}
	return record, nil
}

// unfitError is about input that is sound but cannot serve.
type unfitError struct {
	reason schemas.Reason
	error
}

func unfit(format string, args ...any) error {
	return unfitError{schemas.ReasonSchema, fmt.Errorf(format, args...)}
}

func tooLarge(format string, args ...any) error {
	return unfitError{schemas.ReasonTooLarge, fmt.Errorf(format, args...)}
}

func rejectionOf(err error) *schemas.Rejection {
	reason := schemas.ReasonMalformed
	if known, ok := errors.AsType[unfitError](err); ok {
		reason = known.reason
	} else if ipc, ok := errors.AsType[*arrowipc.Error](err); ok {
		reason = schemas.Reason(ipc.Cause)
	}
	return schemas.Reject(reason, "%v", err)
}
