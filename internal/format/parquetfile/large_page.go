package parquetfile

import (
	"bytes"
	"errors"
	"io"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"

	"github.com/fedstreamer/streamer/internal/system/spool"
)

// expandInSteps decompresses a page that lies in a temporary file, and trims as it goes.
// One call of a codec would make all of it resident, both as stored and as expanded.
// Snappy and LZ4 have only that call.
func expandInSteps(codec format.CompressionCodec, room, data []byte) ([]byte, error) {
	switch codec {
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
		defer spool.Trim()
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
