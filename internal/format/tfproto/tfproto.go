// Package tfproto has what TensorFlow's file formats share: protobuf messages,
// built and read by field number, and a masked checksum.
package tfproto

import (
	"hash/crc32"
	"math"
	"math/bits"

	"google.golang.org/protobuf/encoding/protowire"
)

// Message is an encoded protobuf message. Its methods append a field.
type Message []byte

// Int appends an integer, enum or bool field.
func (m Message) Int(field protowire.Number, value int64) Message {
	return protowire.AppendVarint(protowire.AppendTag(m, field, protowire.VarintType), uint64(value))
}

// Fixed32 appends a fixed32 field, or the bits of a float field.
func (m Message) Fixed32(field protowire.Number, value uint32) Message {
	return protowire.AppendFixed32(protowire.AppendTag(m, field, protowire.Fixed32Type), value)
}

// Double appends a double field.
func (m Message) Double(field protowire.Number, value float64) Message {
	return protowire.AppendFixed64(protowire.AppendTag(m, field, protowire.Fixed64Type), math.Float64bits(value))
}

// Doubles appends a packed, repeated double field.
func (m Message) Doubles(field protowire.Number, values []float64) Message {
	var packed []byte
	for _, value := range values {
		packed = protowire.AppendFixed64(packed, math.Float64bits(value))
	}
	return m.Bytes(field, packed)
}

// Bytes appends a bytes or message field.
func (m Message) Bytes(field protowire.Number, value []byte) Message {
	return protowire.AppendBytes(protowire.AppendTag(m, field, protowire.BytesType), value)
}

// Text appends a string field, once for each value.
func (m Message) Text(field protowire.Number, values ...string) Message {
	for _, value := range values {
		m = protowire.AppendString(protowire.AppendTag(m, field, protowire.BytesType), value)
	}
	return m
}

// Entry appends an entry of a map field whose keys are strings.
func (m Message) Entry(field protowire.Number, key string, value Message) Message {
	return m.Bytes(field, Message{}.Text(1, key).Bytes(2, value))
}

// Value is one occurrence of a field: a number of any width, or bytes.
type Value struct {
	Number uint64
	Bytes  []byte
}

// Fields holds the occurrences of each field of a message, in order.
type Fields map[protowire.Number][]Value

// One gives a singular field, or its zero value.
func (f Fields) One(field protowire.Number) Value {
	if values := f[field]; len(values) > 0 {
		return values[len(values)-1]
	}
	return Value{}
}

// Parse splits one level of a message into its fields.
func Parse(message []byte) (Fields, error) {
	fields := Fields{}
	for len(message) > 0 {
		field, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			return nil, protowire.ParseError(size)
		}
		_, _, tagSize := protowire.ConsumeTag(message)
		var value Value
		encoded := message[tagSize:size]
		switch kind {
		case protowire.VarintType:
			value.Number, _ = protowire.ConsumeVarint(encoded)
		case protowire.Fixed32Type:
			narrow, _ := protowire.ConsumeFixed32(encoded)
			value.Number = uint64(narrow)
		case protowire.Fixed64Type:
			value.Number, _ = protowire.ConsumeFixed64(encoded)
		case protowire.BytesType:
			value.Bytes, _ = protowire.ConsumeBytes(encoded)
		}
		fields[field], message = append(fields[field], value), message[size:]
	}
	return fields, nil
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Checksum is the CRC-32C of parts, masked as TensorFlow stores it.
func Checksum(parts ...[]byte) uint32 {
	var crc uint32
	for _, part := range parts {
		crc = crc32.Update(crc, castagnoli, part)
	}
	return bits.RotateLeft32(crc, -15) + 0xa282ead8
}
