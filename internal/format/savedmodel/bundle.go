package savedmodel

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"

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

// A tensor bundle's index is a LevelDB table: blocks of sorted pairs, an index
// of the blocks, and a footer. These tables are uncompressed and share no key
// prefixes, and the reader takes no others.
const (
	tableMagic   = 0xdb4775248b80fb57
	footerSize   = 48
	trailerSize  = 5
	pairsInBlock = 64
	uncompressed = 0
)

var errIndexDamaged = errors.New(indexFile + " is damaged")

type pair struct {
	key   string
	value []byte
}

// encodeTable takes pairs in the order of their keys.
func encodeTable(pairs []pair) []byte {
	var table []byte
	// add appends a block and gives its handle: where it starts and its size.
	add := func(pairs []pair) []byte {
		block := encodeBlock(pairs)
		handle := binary.AppendUvarint(binary.AppendUvarint(nil, uint64(len(table))), uint64(len(block)))
		block = append(block, uncompressed)
		table = binary.LittleEndian.AppendUint32(append(table, block...), tfproto.Checksum(block))
		return handle
	}
	var index []pair
	for block := range slices.Chunk(pairs, pairsInBlock) {
		index = append(index, pair{block[len(block)-1].key, add(block)})
	}
	metaHandle := add(nil)
	indexHandle := add(index)
	footer := make([]byte, footerSize-8)
	copy(footer, append(metaHandle, indexHandle...))
	return binary.LittleEndian.AppendUint64(append(table, footer...), tableMagic)
}

func encodeBlock(pairs []pair) []byte {
	var block []byte
	// Each pair is a restart point, and even an empty block has one.
	restarts := make([]byte, 4*max(len(pairs), 1))
	for i, p := range pairs {
		binary.LittleEndian.PutUint32(restarts[4*i:], uint32(len(block)))
		for _, size := range []int{0, len(p.key), len(p.value)} {
			block = binary.AppendUvarint(block, uint64(size))
		}
		block = append(append(block, p.key...), p.value...)
	}
	return binary.LittleEndian.AppendUint32(append(block, restarts...), uint32(len(restarts)/4))
}

func decodeTable(table []byte) ([]pair, error) {
	if len(table) < footerSize || binary.LittleEndian.Uint64(table[len(table)-8:]) != tableMagic {
		return nil, errIndexDamaged
	}
	footer := cursor.New(table[len(table)-footerSize:])
	footer.Uvarint()
	footer.Uvarint()
	index, err := decodeBlock(table, footer.Rest())
	if err != nil {
		return nil, err
	}
	var pairs []pair
	for _, entry := range index {
		block, err := decodeBlock(table, entry.value)
		if err != nil {
			return nil, err
		}
		pairs = append(pairs, block...)
	}
	return pairs, nil
}

func decodeBlock(table, handle []byte) ([]pair, error) {
	place, file := cursor.New(handle), cursor.New(table)
	file.Take(int64(place.Uvarint()))
	block, trailer := file.Take(int64(place.Uvarint())), file.Take(trailerSize)
	if place.Failed() || file.Failed() || len(block) < 4 || trailer[0] != uncompressed ||
		binary.LittleEndian.Uint32(trailer[1:]) != tfproto.Checksum(block, trailer[:1]) {
		return nil, errIndexDamaged
	}
	end := int64(len(block)) - 4 - 4*int64(binary.LittleEndian.Uint32(block[len(block)-4:]))
	if end < 0 {
		return nil, errIndexDamaged
	}
	var pairs []pair
	for entries := cursor.New(block[:end]); entries.Len() > 0; {
		shared, keySize, valueSize := entries.Uvarint(), entries.Uvarint(), entries.Uvarint()
		pairs = append(pairs, pair{string(entries.Take(int64(keySize))), entries.Take(int64(valueSize))})
		if entries.Failed() || shared != 0 {
			return nil, errIndexDamaged
		}
	}
	return pairs, nil
}
