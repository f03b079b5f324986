package kafka

import (
	"bytes"
	"errors"
	"io"
	"runtime"
	"sync"

	"github.com/klauspost/compress/snappy/xerial"
	"github.com/klauspost/compress/zstd"

	"github.com/segmentio/kafka-go/compress"
	"golang.org/x/sys/unix"

	"github.com/fedstreamer/streamer/internal/format/cursor"
	"github.com/fedstreamer/streamer/schemas"
)

// codec decompresses into a buffer, and fails with errNoRoom if it is too small.
type codec struct {
	name   string
	decode func(dst, src []byte) (int, error)
}

var codecs = map[int16]codec{
	1: {"gzip", decodeStream(compress.Gzip)}, 2: {"snappy", decodeSnappy},
	3: {"lz4", decodeStream(compress.Lz4)}, 4: {"zstd", decodeZstd},
}

var errNoRoom = xerial.ErrDstTooSmall

const (
	minBlock = 16 << 10
	// largeBlock is the size above which one batch is decompressed at a time,
	// so that oversized batches on many partitions do not add up.
	largeBlock = 8 << 20
)

var largeBlockTurn sync.Mutex

// arena holds the decompressed batches of one fetch in pooled blocks.
type arena struct {
	blocks [][]byte
	// free is the unused end of the last block.
	free []byte
}

func (a *arena) size() (total int) {
	for _, block := range a.blocks {
		total += cap(block)
	}
	return total
}

// decompress also gives the bytes of output that it took to succeed or fail.
// Sizes that the data declares are not trusted: it starts again in a larger
// block until the output fits.
func (a *arena) decompress(id int16, src []byte) (data []byte, work int, fault *schemas.Rejection) {
	codec, known := codecs[id]
	if !known {
		return nil, 0, schemas.Reject(schemas.ReasonMalformed, "has the unknown compression %d", id)
	}
	n, err := 0, errNoRoom
	if len(a.free) >= len(src) {
		n, err = codec.decode(a.free, src)
	}
	// Blocks grow with the arena, so that there are few of them.
	for size := max(minBlock, 2*len(src), 2*len(a.free), a.size()/2); errors.Is(err, errNoRoom); size *= 4 {
		switch {
		case work == maxBatchBytes:
			return nil, work, schemas.Reject(schemas.ReasonTooLarge, "expands to more than %d MiB", maxBatchBytes>>20)
		case size > largeBlock:
			work = maxBatchBytes
			n, err = a.decodeLarge(codec, src)
		default:
			work = size
			n, err = a.decodeInNewBlock(codec, src, size)
		}
	}
	if err != nil {
		return nil, work, schemas.Reject(schemas.ReasonMalformed, "is not valid %s", codec.name)
	}
	data, a.free = a.free[:n:n], a.free[n:]
	return data, n, nil
}

func (a *arena) decodeInNewBlock(codec codec, src []byte, size int) (int, error) {
	block := bytePool.get(size)
	n, err := codec.decode(block[:size:size], src)
	if err != nil {
		bytePool.put(block)
		return 0, err
	}
	a.blocks, a.free = append(a.blocks, block), block[:size:size]
	return n, nil
}

// decodeLarge makes a block of just the size that is needed. It finds that size outside the
// heap, where room that is not used costs nothing.
func (a *arena) decodeLarge(codec codec, src []byte) (int, error) {
	largeBlockTurn.Lock()
	defer largeBlockTurn.Unlock()
	room, err := unix.Mmap(-1, 0, maxBatchBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		// That is no fault of the batch's.
		return a.decodeInNewBlock(codec, src, maxBatchBytes)
	}
	defer func() { _ = unix.Munmap(room) }() // unmapping what was mapped does not fail
	n, err := codec.decode(room, src)
	if err != nil {
		return 0, err
	}
	if n > largeBlock {
		// The collector's own pace would let several such blocks pile up.
		runtime.GC()
	}
	block := bytePool.get(n)
	copy(block, room)
	a.blocks, a.free = append(a.blocks, block), block
	return n, nil
}

// readInto reads a whole stream, up to its closing checksum.
func readInto(dst []byte, stream io.Reader) (n int, err error) {
	for err == nil && n < len(dst) {
		var read int
		read, err = stream.Read(dst[n:])
		n += read
	}
	if err == nil {
		if _, err = io.ReadFull(stream, make([]byte, 1)); err == nil {
			return 0, errNoRoom
		}
	}
	if err == io.EOF {
		return n, nil
	}
	return 0, err
}

// decodeStream serves the codecs whose readers in kafka-go allocate within bounds.
func decodeStream(codec compress.Compression) func(dst, src []byte) (int, error) {
	return func(dst, src []byte) (int, error) {
		stream := codec.Codec().NewReader(bytes.NewReader(src))
		defer stream.Close()
		return readInto(dst, stream)
	}
}

var zstdDecoder = sync.OnceValues(func() (*zstd.Decoder, error) {
	return zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecodeAllCapLimit(true))
})

// decodeZstd uses the output as its window, so a frame that declares a huge
// one allocates nothing.
func decodeZstd(dst, src []byte) (int, error) {
	decoder, err := zstdDecoder()
	if err != nil {
		return 0, err
	}
	out, err := decoder.DecodeAll(src, dst[:0:len(dst)])
	if errors.Is(err, zstd.ErrDecoderSizeExceeded) || len(out) > len(dst) {
		return 0, errNoRoom
	}
	if err == nil && len(out) > 0 && &out[0] != &dst[0] {
		copy(dst, out) // The decoder moved to a slice with room to spare.
	}
	return len(out), err
}

// xerialMagic starts the framing that Java puts around snappy blocks.
// librdkafka writes one bare block.
var xerialMagic = []byte("\x82SNAPPY\x00")

func decodeSnappy(dst, src []byte) (int, error) {
	if !bytes.HasPrefix(src, xerialMagic) {
		return decodeSnappyBlock(dst, src)
	}
	in, total := cursor.New(src), 0
	for in.Len() > 0 {
		if bytes.HasPrefix(in.Rest(), xerialMagic) {
			in.Take(16) // magic and two versions
			continue
		}
		n, err := decodeSnappyBlock(dst[total:], in.Take(int64(in.Int32())))
		if err != nil {
			return 0, err
		}
		total += n
	}
	return total, nil
}

func decodeSnappyBlock(dst, src []byte) (int, error) {
	out, err := xerial.DecodeCapped(dst[:0:len(dst)], src)
	return len(out), err
}
