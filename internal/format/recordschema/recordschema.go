// Package recordschema reads the records that need a schema: those in Confluent's
// frame, which names one by its id, and bare ones whose schema is given.
package recordschema

import (
	"encoding/binary"
	"fmt"

	"github.com/fedstreamer/streamer/internal/format/avro"
	"github.com/fedstreamer/streamer/internal/format/cell"
	"github.com/fedstreamer/streamer/internal/format/jsonrows"
	"github.com/fedstreamer/streamer/internal/format/protobuf"
)

// Limits on a schema, with all that it refers to.
const (
	MaxSize       = 1 << 20
	MaxReferences = 256
)

// ErrTooLarge is about those limits.
var ErrTooLarge = fmt.Errorf("a schema may have %d MiB, with up to %d references", MaxSize>>20, MaxReferences)

// The types of schema, as registries name them.
const (
	Avro     = "AVRO"
	Protobuf = "PROTOBUF"
	JSON     = "JSON"
)

// Schema is registry.Schema, as the ledger spells it.
type Schema struct {
	Type       string      `json:"type"`
	Text       string      `json:"text"`
	References []Reference `json:"references,omitempty"`
	Message    string      `json:"message,omitempty"`
}

// Reference is a schema that another refers to.
type Reference = struct {
	Name string `json:"name"`
	Text string `json:"text"`
}

// Size counts the bytes of a schema's texts.
func (s Schema) Size() int {
	size := len(s.Text)
	for _, reference := range s.References {
		size += len(reference.Name) + len(reference.Text)
	}
	return size
}

// FrameSize is that of a zero byte and an id.
const FrameSize = 5

// ID gives the id in a value's frame, if it has one.
func ID(value []byte) (id int32, framed bool) {
	if len(value) < FrameSize || value[0] != 0 {
		return 0, false
	}
	return int32(binary.BigEndian.Uint32(value[1:])), true
}

// Scratch is the memory that one goroutine's reading reuses.
type Scratch struct {
	protobuf protobuf.Decoder
	json     jsonrows.Decoder
}

// Reader adds a record's rows. Goroutines share it.
type Reader func(scratch *Scratch, data []byte, rows *cell.Rows) error

// Framed gives the reader of what follows a frame.
func (s Schema) Framed() (Reader, error) { return s.reader(true) }

// Bare gives the reader of records with no frame.
func (s Schema) Bare() (Reader, error) { return s.reader(false) }

func (s Schema) reader(framed bool) (Reader, error) {
	if s.Size() > MaxSize || len(s.References) > MaxReferences {
		return nil, ErrTooLarge
	}
	switch s.Type {
	case Avro:
		schema, err := s.parseAvro()
		return func(_ *Scratch, data []byte, rows *cell.Rows) error { return schema.Decode(data, rows) }, err
	case Protobuf:
		return s.protobufReader(framed)
	case JSON:
		// JSON names its own members and types, so the schema adds nothing to reading it.
		return func(scratch *Scratch, data []byte, rows *cell.Rows) error { return scratch.json.Decode(data, rows) }, nil
	default:
		return nil, fmt.Errorf("the schema's type %.40q is none of %s, %s and %s", s.Type, Avro, Protobuf, JSON)
	}
}

func (s Schema) parseAvro() (*avro.Schema, error) {
	var references []string
	for _, reference := range s.References {
		references = append(references, reference.Text)
	}
	return avro.Parse(s.Text, references...)
}

func (s Schema) protobufReader(framed bool) (Reader, error) {
	imports := map[string]string{}
	for _, reference := range s.References {
		imports[reference.Name] = reference.Text
	}
	schema, err := protobuf.Parse(s.Text, imports)
	if err != nil {
		return nil, err
	}
	if !framed {
		message, err := schema.Message(s.Message)
		return func(scratch *Scratch, data []byte, rows *cell.Rows) error {
			return scratch.protobuf.Decode(message, data, rows)
		}, err
	}
	return func(scratch *Scratch, data []byte, rows *cell.Rows) error {
		message, data, err := schema.Indexed(data)
		if err != nil {
			return err
		}
		return scratch.protobuf.Decode(message, data, rows)
	}, nil
}

// Replaces reports whether bare records that were written with an earlier schema can
// be read with this one. Protobuf numbers its fields for that, but Avro's have only their order.
func (s Schema) Replaces(earlier Schema) bool {
	if s.Type != Avro || earlier.Type != Avro {
		return s.Type == earlier.Type
	}
	now, err := s.parseAvro()
	before, earlierErr := earlier.parseAvro()
	return err == nil && earlierErr == nil && now.ReadsAs(before)
}
