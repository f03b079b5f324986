package arrowipc

import (
	"bytes"
	"errors"
	"io"
	"strings"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/fedstreamer/streamer/internal/system/spool"
)

type codec struct {
	name string
	// maxRatio is the most that the format can expand, so that a false length
	// is refused before it is allocated.
	maxRatio int
}

var (
	lz4Codec  = &codec{"lz4", 256}
	zstdCodec = &codec{"zstd", 32 << 10}
)

// codecOf gives nil for an uncompressed batch.
func codecOf(m *message, batch table) (*codec, error) {
	if compression := m.table(batch, 3); !compression.absent() {
		chosen, known := choose(m.uint8(compression, 0), lz4Codec, zstdCodec)
		if !known || m.uint8(compression, 1) != 0 {
			return nil, malformed("a batch has an unknown compression; use lz4 or zstd")
		}
		return chosen, nil
	}
	if m.version != metadataV4 {
		return nil, nil
	}
	switch name := string(m.lookUp(m.root, 4, "ARROW:experimental_compression")); strings.ToLower(name) {
	case "":
		return nil, nil
	case "lz4", "lz4_frame":
		return lz4Codec, nil
	case "zstd":
		return zstdCodec, nil
	default:
		return nil, malformed("a batch has the unknown compression %s; use lz4 or zstd", Quote(name))
	}
}

type decompressor struct {
	// total counts the bytes made for the present input, up to limit.
	total, limit int
	// With spools, what does not fit the heap is taken from pager.
	spools  bool
	pager   spool.Pager
	touches spool.Touches

	source bytes.Reader
	lz4    *lz4.Reader
	// zstd takes a buffer in one call, and zstdStream in steps.
	zstd, zstdStream *zstd.Decoder
}

func (d *decompressor) reset(limit int, spools bool) {
	d.pager.Reset()
	d.total, d.limit, d.spools = 0, limit, spools
}

func (d *decompressor) take(size int, scratch *Arena) ([]byte, error) {
	d.total += size
	if !d.spools || d.total <= spool.HeapLimit {
		return scratch.Take(size), nil
	}
	buffer, err := d.pager.Take(size)
	if err != nil {
		return nil, tooLarge("it cannot be decompressed: %v", err)
	}
	return buffer, nil
}

// expand opens one buffer of a compressed batch.
func (d *decompressor) expand(c *codec, buffer []byte, scratch *Arena) ([]byte, error) {
	const storedAsIs = -1
	if len(buffer) < 8 {
		return nil, malformed("a compressed buffer is cut short")
	}
	d.touches.Add()
	size, packed := int(le.Uint64(buffer)), buffer[8:]
	switch {
	case size == storedAsIs:
		return packed, nil
	case size == 0:
		return nil, nil
	case size > d.limit-d.total:
		return nil, tooLarge("it decompresses to more than %d bytes, the limit for its size; send it uncompressed", d.limit)
	case size < 0 || size > c.maxRatio*len(packed):
		return nil, malformed("%d bytes of %s data cannot hold the %d that they declare", len(packed), c.name, size)
	}
	plain, err := d.take(size, scratch)
	if err != nil {
		return nil, err
	}
	switch {
	case c == lz4Codec:
		err = d.expandLZ4(plain, packed)
	case d.pager.Taken() > 0:
		err = d.streamZstd(plain, packed)
	default:
		err = d.expandZstd(plain, packed)
	}
	if err != nil {
		return nil, malformed("a buffer's %s data is damaged: %v", c.name, err)
	}
	return plain, nil
}

var errWrongLength = errors.New("its length is not the declared one")

func (d *decompressor) expandLZ4(plain, packed []byte) error {
	d.source.Reset(packed)
	defer d.source.Reset(nil)
	if d.lz4 == nil {
		d.lz4 = lz4.NewReader(nil)
	}
	d.lz4.Reset(&d.source)
	err := d.readFrame(plain, d.lz4)
	if err != nil {
		// Nothing of a damaged frame may reach the next input.
		d.lz4 = nil
	}
	return err
}

func (d *decompressor) streamZstd(plain, packed []byte) (err error) {
	d.source.Reset(packed)
	defer d.source.Reset(nil)
	if d.zstdStream == nil {
		if d.zstdStream, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true)); err != nil {
			return err
		}
	}
	if err := d.zstdStream.Reset(&d.source); err != nil {
		return err
	}
	return d.readFrame(plain, d.zstdStream)
}

func (d *decompressor) readFrame(plain []byte, frame io.Reader) (err error) {
	if d.spools {
		err = spool.Fill(plain, frame)
	} else {
		_, err = io.ReadFull(frame, plain)
	}
	if err != nil {
		return err
	}
	// Reading to the end also verifies the frame's checksum.
	var extra [1]byte
	if _, err = io.ReadFull(frame, extra[:]); err == nil {
		return errWrongLength
	} else if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func (d *decompressor) expandZstd(plain, packed []byte) (err error) {
	if d.zstd == nil {
		// With the cap limit, no declared window or content size is allocated.
		d.zstd, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true),
			zstd.WithDecoderMaxWindow(maxDecompressed))
		if err != nil {
			return err
		}
	}
	result, err := d.zstd.DecodeAll(packed, plain[:0])
	if err != nil {
		return err
	}
	if len(result) != len(plain) {
		return errWrongLength
	}
	if &result[0] != &plain[0] {
		copy(plain, result)
	}
	return nil
}
