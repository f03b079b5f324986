package savedmodel

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/fedstreamer/streamer/internal/format/cursor"
	"github.com/fedstreamer/streamer/internal/format/tfproto"
)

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
