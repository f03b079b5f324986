package parquetfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"

	"github.com/fedstreamer/streamer/internal/system/spool"
)

// expandInSteps decompresses a page that lies in a temporary file, and trims as it goes.
// One call of a codec would make all of it resident, both as stored and as expanded.
// No library takes a block of Snappy or LZ4 in steps.
func expandInSteps(codec format.CompressionCodec, room, data []byte) ([]byte, error) {
	switch codec {
	case format.Snappy:
		_, n := binary.Uvarint(data)
		return room, expandBlock(room, data[n:], nextOfSnappy)
	case format.Lz4Raw:
		return room, expandBlock(room, data, nextOfLZ4)
	case format.Brotli:
		return room, expandStream(room, brotli.NewReader(bytes.NewReader(data)))
	case format.Gzip:
		stream, err := gzip.NewReader(bytes.NewReader(data))
		if err != nil {
			return nil, err
		}
		return room, expandStream(room, stream)
	case format.Zstd:
		stream, err := zstd.NewReader(bytes.NewReader(data), zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true))
		if err != nil {
			return nil, err
		}
		defer stream.Close()
		return room, expandStream(room, stream)
	default:
		return parquet.LookupCompressionCodec(codec).Decode(room, data)
	}
}

var errPageSizes = errors.New("a page's sizes disagree")

func expandStream(room []byte, stream io.Reader) error {
	if err := spool.Fill(room, stream); err != nil {
		return err
	}
	// Reading to the end has the codec verify its checksum.
	extra, err := io.CopyN(io.Discard, stream, 1)
	if extra > 0 {
		return errPageSizes
	} else if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// sequence is new bytes, and then a repeat of length bytes from distance before.
type sequence struct {
	literal          []byte
	distance, length int
}

// expandBlock leaves lengths that are wrong to the bounds of its slices.
func expandBlock(room, data []byte, next func(data []byte) (_ sequence, rest []byte)) error {
	end, trimmedAt := 0, 0
	add := func(piece []byte) {
		end += copy(room[end:][:len(piece)], piece)
		if end-trimmedAt >= spool.TrimStep {
			spool.Trim()
			trimmedAt = end
		}
	}
	for room, data = slices.Clip(room), slices.Clip(data); len(data) > 0; {
		var s sequence
		s, data = next(data)
		for piece := range slices.Chunk(s.literal, spool.TrimStep) {
			add(piece)
		}
		if s.length > 0 && s.distance == 0 {
			return errors.New("a page repeats bytes that it does not have")
		}
		// A repeat may overlap itself, and then each piece is twice the last.
		for from, last := end-s.distance, end+s.length; end < last; {
			size := min(last-end, end-from, spool.TrimStep)
			add(room[from : from+size])
			if size == spool.TrimStep {
				from += size
			}
		}
	}
	if end != len(room) {
		return errPageSizes
	}
	return nil
}

func nextOfSnappy(data []byte) (_ sequence, rest []byte) {
	count := int(data[0] >> 2)
	switch data[0] & 3 {
	case 0:
		start := 1 + max(count-59, 0)
		if start > 1 {
			count = int(littleEndian(data[1:start]))
		}
		return sequence{literal: data[start:][:count+1]}, data[start+count+1:]
	case 1:
		return sequence{distance: count>>3<<8 | int(data[1]), length: 4 + count&7}, data[2:]
	case 2:
		return sequence{distance: int(le.Uint16(data[1:])), length: count + 1}, data[3:]
	default:
		return sequence{distance: int(le.Uint32(data[1:])), length: count + 1}, data[5:]
	}
}

func nextOfLZ4(data []byte) (s sequence, rest []byte) {
	count, rest := lz4Length(data[0]>>4, data[1:])
	s.literal, rest = rest[:count], rest[count:]
	if len(rest) > 0 {
		s.distance = int(le.Uint16(rest))
		count, rest = lz4Length(data[0]&15, rest[2:])
		s.length = 4 + count
	}
	return s, rest
}

func lz4Length(start byte, data []byte) (length int, rest []byte) {
	length = int(start)
	for more := start == 15; more; data = data[1:] {
		length, more = length+int(data[0]), data[0] == 255
	}
	return length, data
}
