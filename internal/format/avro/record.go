package avro

import (
	"bytes"
	"encoding/binary"
	"errors"

	"github.com/fedstreamer/streamer/internal/format/cell"
)

// Record gathers datums of one file into a container that a topic can hold. The zero Record is empty.
type Record struct {
	header         header
	data           []byte
	datums, values int
}

// Size counts the bytes of the datums.
func (r *Record) Size() int { return len(r.data) }

// Fits reports whether the record stays within this package's limits with one more datum.
func (r *Record) Fits(d Datum) bool {
	return len(r.data)+len(d.data) <= maxRecord && r.values <= valuesPerByte*len(r.data)
}

// Add copies a datum.
func (r *Record) Add(d Datum) {
	r.header, r.data = d.file.header, append(r.data, d.data...)
	r.datums, r.values = r.datums+1, r.values+d.values
}

// Take gives the container, of one uncompressed block, and empties the record.
func (r *Record) Take() []byte {
	out := binary.AppendVarint([]byte(Magic), 1)
	out = appendBytes(appendBytes(out, []byte(schemaKey)), r.header.schema)
	out = append(binary.AppendVarint(out, 0), r.header.sync...)
	out = appendBytes(binary.AppendVarint(out, int64(r.datums)), r.data)
	out = append(out, r.header.sync...)
	*r = Record{data: r.data[:0]}
	return out
}

func appendBytes(out, data []byte) []byte {
	return append(binary.AppendVarint(out, int64(len(data))), data...)
}

// WithoutRows drops the first rows of what Take gave.
func WithoutRows(record []byte, skip int) ([]byte, error) {
	skipped := &cell.Rows{Wants: func(string) bool { return false }}
	var rest Record
	err := EachDatum(bytes.NewReader(record), func(d Datum) error {
		if skipped.Len() < skip {
			return d.Decode(skipped)
		}
		rest.Add(d)
		return nil
	})
	if err == nil && skipped.Len() != skip {
		err = errors.New("the Avro file has changed within an array of rows")
	}
	return rest.Take(), err
}
