package recording

import (
	"bytes"
	"errors"

	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// RecordTree copies a record as [offset, timestamp, key, value, headers, fault].
// Headers alternate keys and values, and a fault is [reason, detail].
func RecordTree(r *sources.Record) []any {
	headers := []any{}
	for _, header := range r.Headers {
		headers = append(headers, bytesOrNil(header.Key), bytesOrNil(header.Value))
	}
	var fault any
	if rejection, ok := errors.AsType[*schemas.Rejection](r.Fault); ok {
		fault = []any{string(rejection.Reason), rejection.Detail}
	}
	return []any{r.Offset, r.Timestamp, bytesOrNil(r.Key), bytesOrNil(r.Value), headers, fault}
}

func bytesOrNil(data []byte) any {
	if data == nil {
		return nil
	}
	return bytes.Clone(data)
}

// RecordOf reads a RecordTree, whose bytes it shares.
func RecordOf(tree any) (r sources.Record, sound bool) {
	fields, _ := tree.([]any)
	if len(fields) != 6 {
		return r, false
	}
	r.Offset, sound = fields[0].(int64)
	r.Timestamp, _ = fields[1].(int64)
	r.Key, _ = fields[2].([]byte)
	r.Value, _ = fields[3].([]byte)
	for headers, _ := fields[4].([]any); len(headers) >= 2; headers = headers[2:] {
		key, _ := headers[0].([]byte)
		value, _ := headers[1].([]byte)
		r.Headers = append(r.Headers, sources.Header{Key: key, Value: value})
	}
	if fault, _ := fields[5].([]any); len(fault) == 2 {
		reason, _ := fault[0].(string)
		detail, _ := fault[1].(string)
		r.Fault = &schemas.Rejection{Reason: schemas.Reason(reason), Detail: detail}
	}
	return r, sound
}
