// Package firstreading is version 1 of reading a topic's record: it made JSON, and Arrow
// with mapped columns, into Arrow with the standard names. Rounds that were committed
// then must replay to the same bits, so nothing here may change, and nothing new uses it.
package firstreading

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"math"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
	"github.com/fedstreamer/streamer/internal/format/reading"
	"github.com/fedstreamer/streamer/schemas"
)

// maxJSONValue is the most bytes of JSON in a record.
const maxJSONValue = 16 << 20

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

// Convert turns a record that is not chunked into one of Arrow, which is the value itself
// if that needs no change. An admitted record has the widest limits that a round ever had.
// It is safe on any bytes, and its errors are *schemas.Rejection.
func Convert(value []byte, settings *reading.Settings, admitted bool) (record []byte, err error) {
	columns := mapping{
		ClientID: settings.ClientID, Round: settings.Round, Weight: settings.Weight, Time: settings.Time,
		Use: settings.Use, DateOrder: settings.DateOrder, Decimal: settings.Decimal,
	}
	limits := limitsFor(len(value), admitted)
	record = value
	if !arrowipc.Starts(value) && startsJSON(bytes.TrimPrefix(value, []byte("\uFEFF"))) {
		record, err = convertJSON(value, columns, limits)
	} else if len(value) > 0 && (columns.renames() || len(columns.Use) > 0) {
		copier := arrowCopier{reader: arrowipc.Reader{MaxExpansion: limits.expansion, IgnoreFooter: true}}
		record, err = copier.convert(value, columns)
	}
	if err != nil {
		return nil, rejectionOf(err)
	}
	return record, nil
}

func convertJSON(value []byte, columns mapping, limits valueLimits) ([]byte, error) {
	if len(value) > maxJSONValue {
		return nil, tooLarge("the JSON has %d bytes, and the limit is %d; send Arrow", len(value), maxJSONValue)
	}
	rows := &typer{columns: columns, out: batcher{limits: limits}, dates: dateReader{order: columns.DateOrder}}
	text := bufio.NewReaderSize(bytes.NewReader(value), min(len(value), 4096))
	reader := jsonReader{input: text, nodes: maxValueNodes, maxNumbers: limits.numbers, maxMembers: limits.columns}
	if err := reader.eachRow(rows.add); err != nil {
		return nil, err
	}
	if err := rows.settle(); err != nil {
		return nil, err
	}
	return rows.out.write()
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
