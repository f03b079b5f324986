package savedmodel

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/fedstreamer/streamer/internal/format/cursor"
	"github.com/fedstreamer/streamer/internal/format/tfproto"
	"github.com/fedstreamer/streamer/schemas"
)

// Field numbers of tensorflow/core/protobuf/tensor_bundle.proto.
const (
	headerShards  = 1
	headerVersion = 3

	versionProducer = 1

	entryType     = 1
	entryShape    = 2
	entryOffset   = 4
	entrySize     = 5
	entryChecksum = 6
)

// encodeBundle takes variables sorted by name. The data file is the parts of
// data in order, which share the variables' memory.
func encodeBundle(variables []variable) (index []byte, data [][]byte) {
	header := tfproto.Message{}.Int(headerShards, 1).Bytes(headerVersion, tfproto.Message{}.Int(versionProducer, 1))
	pairs := []pair{{"", header}}
	var offset int64
	for _, v := range variables {
		var stored, checked []byte
		if v.dtype == typeString {
			stored, checked = stringPrefix(len(v.data))
		}
		size := int64(len(stored) + len(v.data))
		pairs = append(pairs, pair{v.name, tfproto.Message{}.Int(entryType, v.dtype).Bytes(entryShape, encodeShape(v.shape)).
			Int(entryOffset, offset).Int(entrySize, size).Fixed32(entryChecksum, tfproto.Checksum(checked, v.data))})
		data, offset = append(data, stored, v.data), offset+size
	}
	return encodeTable(pairs), data
}

// stringPrefix gives what precedes a string: its length and a checksum of that.
// The length is stored as a varint, but goes into checksums at a fixed width.
func stringPrefix(length int) (stored, checked []byte) {
	checked = binary.LittleEndian.AppendUint64(nil, uint64(length))
	if uint64(length) <= math.MaxUint32 {
		checked = checked[:4]
	}
	checksum := tfproto.Checksum(checked)
	stored = binary.AppendUvarint(nil, uint64(length))
	return binary.LittleEndian.AppendUint32(stored, checksum), binary.LittleEndian.AppendUint32(checked, checksum)
}

func decodeBundle(index, data []byte) (map[string]any, error) {
	pairs, err := decodeTable(index)
	if err != nil {
		return nil, err
	}
	values := make(map[string]any, len(pairs))
	for _, p := range pairs {
		if p.key == "" {
			continue
		}
		if values[p.key], err = decodeEntry(p.value, data); err != nil {
			return nil, fmt.Errorf("tensor %q: %w", p.key, err)
		}
	}
	return values, nil
}

func decodeEntry(message, data []byte) (any, error) {
	entry, err := tfproto.Parse(message)
	if err != nil {
		return nil, err
	}
	file := cursor.New(data)
	file.Take(int64(entry.One(entryOffset).Number))
	content := cursor.New(file.Take(int64(entry.One(entrySize).Number)))
	dtype := int64(entry.One(entryType).Number)
	var checked []byte
	if dtype == typeString {
		content.Uvarint()
		content.Take(4)
		_, checked = stringPrefix(content.Len())
	}
	if file.Failed() || content.Failed() || uint64(tfproto.Checksum(checked, content.Rest())) != entry.One(entryChecksum).Number {
		return nil, errors.New(dataFile + " is cut short or damaged")
	}
	switch dtype {
	case typeString:
		return content.Rest(), nil
	case typeBool:
		return string(content.Rest()) == "\x01", nil
	}
	tensor := schemas.Tensor{Data: content.Rest()}
	for candidate, number := range tensorTypes {
		if number == dtype {
			tensor.DType = candidate
		}
	}
	if tensor.Shape, err = decodeShape(entry.One(entryShape).Bytes); err != nil {
		return nil, err
	}
	return tensor, tensor.Check()
}
