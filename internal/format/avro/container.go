package avro

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"

	"github.com/fedstreamer/streamer/internal/format/cell"
)

// Magic starts a container.
const Magic = "Obj\x01"

const (
	syncSize            = 16
	schemaKey, codecKey = "avro.schema", "avro.codec"
	noCodec             = "null"
)

var errNoSync = errors.New("an Avro block does not end with the container's marker")

type header struct {
	schema, sync []byte
	codec        string
}

func (in *input) header() (h header) {
	in.take(int64(len(Magic)))
	in.each(func() {
		switch key, value := in.bytes(), in.bytes(); string(key) {
		case schemaKey:
			h.schema = value
		case codecKey:
			h.codec = string(value)
		}
	})
	h.sync, h.codec = in.take(syncSize), cmp.Or(h.codec, noCodec)
	return h
}

// Containers is the format of records that are uncompressed containers, as Record makes them.
type Containers struct{}

// NewDecoder implements cell.Format.
func (Containers) NewDecoder() cell.Decoder { return new(containerDecoder) }

// containerDecoder keeps the last schema, which a file's records share.
type containerDecoder struct {
	text   string
	schema *Schema
}

func (*containerDecoder) Claims(value []byte) bool { return bytes.HasPrefix(value, []byte(Magic)) }

// open reads the header, and has the decoder keep its schema.
func (d *containerDecoder) open(in *input) (header, error) {
	h := in.header()
	if in.err != nil {
		return h, in.err
	}
	if h.codec != noCodec {
		return h, fmt.Errorf("an Avro container in a record must not be compressed, and this has the codec %.40q; `streamer produce` sends such a file", h.codec)
	}
	if d.schema == nil || d.text != string(h.schema) {
		schema, err := Parse(string(h.schema))
		if err != nil {
			return h, err
		}
		d.text, d.schema = string(h.schema), schema
	}
	return h, nil
}

func (d *containerDecoder) Decode(value []byte, rows *cell.Rows) error {
	in := newInput(value)
	h, err := d.open(&in)
	if err != nil {
		return err
	}
	// The blocks share one count of values, or each would bring freeValues more.
	r := reader{input: in, rows: rows}
	for len(r.data) > 0 {
		datums, size := r.varint(), r.varint()
		end := int64(len(r.data)) - size
		for ; datums > 0 && r.err == nil; datums-- {
			offset := r.consumed()
			r.datum(d.schema.root)
			if d.schema.root.encoding == asRecord {
				rows.Locate(offset)
			}
		}
		if int64(len(r.data)) != end || !bytes.Equal(r.take(syncSize), h.sync) {
			r.fail(errNoSync)
		}
	}
	return r.err
}

func (d *containerDecoder) Reopen(value []byte) func(offset int, rows *cell.Rows) {
	in := newInput(value)
	_, _ = d.open(&in) // Decode has read it
	root := d.schema.root
	return func(offset int, rows *cell.Rows) {
		// The bytes before the row count toward its limits, as they did in Decode.
		r := reader{input: input{data: value[offset:], size: len(value)}, rows: rows}
		r.datum(root)
	}
}
