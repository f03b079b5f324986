package avro

import (
	"bytes"
	"compress/bzip2"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/mikelolasagasti/xz"

	"github.com/fedstreamer/streamer/internal/format/cell"
)

// These bound what a codec holds in memory: the window of Zstandard and of xz, or a
// whole block of Snappy, which has no streaming form.
const (
	maxWindow      = 64 << 20
	maxSnappyBlock = 32 << 20
)

// codec opens a block. What it gives is valid until its next call.
type codec func(block *io.LimitedReader) (io.Reader, error)

func newCodec(name string) (codec, error) {
	switch name {
	case noCodec:
		return func(block *io.LimitedReader) (io.Reader, error) { return block, nil }, nil
	case "deflate":
		reader := flate.NewReader(nil)
		return func(block *io.LimitedReader) (io.Reader, error) {
			return reader, reader.(flate.Resetter).Reset(block, nil)
		}, nil
	case "snappy":
		return openSnappy, nil
	case "zstandard":
		// With no concurrency it starts no goroutine, and so needs no Close.
		reader, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxWindow), zstd.WithDecoderLowmem(true))
		return func(block *io.LimitedReader) (io.Reader, error) { return reader, reader.Reset(block) }, err
	case "bzip2":
		return func(block *io.LimitedReader) (io.Reader, error) { return bzip2.NewReader(block), nil }, nil
	case "xz":
		reader, err := xz.NewReader(nil, maxWindow)
		return func(block *io.LimitedReader) (io.Reader, error) { return reader, reader.Reset(block) }, err
	default:
		return nil, fmt.Errorf("the Avro codec %.40q is none of null, deflate, snappy, zstandard, bzip2 and xz", name)
	}
}

func openSnappy(block *io.LimitedReader) (io.Reader, error) {
	tooLarge := cell.TooLarge("a Snappy block has more than %d MiB; write smaller blocks, or use another codec", maxSnappyBlock>>20)
	if block.N > maxSnappyBlock {
		return nil, tooLarge
	}
	stored := make([]byte, block.N)
	if _, err := io.ReadFull(block, stored); err != nil {
		return nil, err
	}
	if len(stored) < crc32.Size {
		return nil, io.ErrUnexpectedEOF
	}
	stored, checksum := stored[:len(stored)-crc32.Size], stored[len(stored)-crc32.Size:]
	// A damaged size fails again in Decode.
	if size, _ := snappy.DecodedLen(stored); size > maxSnappyBlock {
		return nil, tooLarge
	}
	data, err := snappy.Decode(nil, stored)
	if err == nil && crc32.ChecksumIEEE(data) != binary.BigEndian.Uint32(checksum) {
		err = errors.New("its checksum is wrong")
	}
	return bytes.NewReader(data), err
}
