package fleet

import (
	"encoding/binary"
	"errors"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/chunk"
	"github.com/fedstreamer/streamer/pipeline/internal/catalog"
	"github.com/fedstreamer/streamer/pipeline/internal/feed"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// A summary stands for a record's value: its size and fingerprint as two
// uint32s, then for each row a flag byte, the client id, the update id, the
// round, the time, the file and part, and any rejection. Only the first and last records of a batch
// have a fingerprint, which costs a tenth of the work on a small update.
const summaryPrefix = 8

const (
	// unreadable rejects a row at once. unsound rejects it only if it would
	// otherwise count, as the fold's own check does.
	unreadable = 1 << iota
	unsound
	// asBefore repeats the last rejection, and timed marks a row with a time.
	asBefore
	timed
	// inFile marks a row that names its file.
	inFile
)

// What follows a record's summary.
const (
	onlyRows = iota
	withEnvelope
)

const maxDetail = 1024

// Checker is the checks of a fold, without the folding.
type Checker interface {
	Check(*schemas.Update) error
}

// summarizer reads records on a worker.
type summarizer struct {
	decoder *schemas.Decoder
	checker Checker
	// schemas is nil if records have none.
	schemas *catalog.Table
	update  schemas.Update
	// ignored is told of columns that are not numbers.
	ignored func([]string)
	value   []byte
	// allSound says that every record of the last batch had rows, all of them sound.
	allSound bool
}

// appendBatch writes the batch's bounds and kind of time, then each record's offset, timestamp and
// summary. One that has no rows to show also has its key, headers and rejection.
func (s *summarizer) appendBatch(out []byte, partition sources.Partition, batch *sources.Batch) ([]byte, error) {
	var brokerTime int64
	if batch.BrokerTime {
		brokerTime = 1
	}
	out = appendInts(out, batch.Next, batch.End, brokerTime, int64(len(batch.Records)))
	var offset, timestamp int64
	s.allSound = true
	for i := range batch.Records {
		record := &batch.Records[i]
		_, chunked, badHeaders := chunk.Find(record.Headers)
		s.value = binary.LittleEndian.AppendUint32(s.value[:0], uint32(len(record.Value)))
		var hash uint32
		if i == 0 || i == len(batch.Records)-1 {
			hash = feed.Direct{}.Hash(record)
		}
		s.value = binary.LittleEndian.AppendUint32(s.value, hash)
		err, headers := reportLacking(s.schemas, partition, record), record.Headers
		plain := err == nil && !chunked && badHeaders == nil
		if plain {
			s.value, err = s.appendRows(s.value, record.Key, record.Value, record.Timestamp)
			plain, headers = err == nil, nil
		}
		s.allSound = s.allSound && plain
		out = appendBytes(appendInts(out, record.Offset-offset, record.Timestamp-timestamp), s.value)
		if plain {
			out = appendInts(out, onlyRows)
		} else if out, err = appendEnvelope(out, record.Key, headers, err); err != nil {
			return nil, err
		}
		offset, timestamp = record.Offset, record.Timestamp
	}
	return out, nil
}

func appendEnvelope(out, key []byte, headers []sources.Header, fault error) ([]byte, error) {
	rejection, err := asRejection(fault)
	out = appendBytes(appendInts(out, withEnvelope), key)
	out = appendInts(out, int64(len(headers)))
	for _, header := range headers {
		out = appendBytes(appendBytes(out, header.Key), header.Value)
	}
	return appendRejection(out, rejection), err
}

func (s *summarizer) appendRows(out, key, value []byte, timestamp int64) ([]byte, error) {
	defer s.decoder.Recycle()
	s.decoder.SetTimestamp(timestamp)
	rows, err := s.decoder.Decode(key, value)
	if err != nil {
		return out, err
	}
	var last schemas.Rejection
	for row := range rows {
		flags, u := byte(unreadable), &s.update
		err := s.decoder.Row(row, u)
		if err == nil {
			flags, err = unsound, s.checker.Check(u)
			s.ignored(u.Columns.Ignored)
		}
		rejection, err := asRejection(err)
		switch {
		case err != nil:
			return out, err
		case rejection == nil:
			flags = 0
		case *rejection == last:
			flags |= asBefore
		default:
			last = *rejection
		}
		s.allSound = s.allSound && rejection == nil
		if !u.Time.IsZero() {
			flags |= timed
		}
		if u.File != 0 {
			flags |= inFile
		}
		out = appendInts(appendBytes(appendBytes(append(out, flags), u.ClientID), u.UpdateID), u.Round)
		if flags&timed != 0 {
			out = appendInts(out, u.Time.Unix(), int64(u.Time.Nanosecond()))
		}
		if flags&inFile != 0 {
			out = appendInts(out, u.File, u.Part)
		}
		if rejection != nil && flags&asBefore == 0 {
			out = appendRejection(out, rejection)
		}
		if rows > 1 {
			s.decoder.Recycle()
		}
	}
	return out, nil
}

func asRejection(err error) (*schemas.Rejection, error) {
	if err == nil {
		return nil, nil
	}
	if rejection, ok := errors.AsType[*schemas.Rejection](err); ok {
		return rejection, nil
	}
	return nil, err
}

func appendInts(out []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		out = binary.AppendVarint(out, n)
	}
	return out
}

func appendBytes[T string | []byte](out []byte, data T) []byte {
	return append(binary.AppendVarint(out, int64(len(data))), data...)
}

func appendRejection(out []byte, r *schemas.Rejection) []byte {
	if r == nil {
		return appendBytes(out, "")
	}
	return appendBytes(appendBytes(out, string(r.Reason)), strings.ToValidUTF8(r.Detail[:min(len(r.Detail), maxDetail)], ""))
}
