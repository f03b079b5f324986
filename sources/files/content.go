package files

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"io"

	"github.com/fedstreamer/streamer/internal/format/avro"
)

// content is the first bytes of an open file.
type content struct {
	file io.ReaderAt
	size int64
}

func (c content) bytes(from, to int64) []byte {
	from, to = max(from, 0), min(to, c.size)
	data := make([]byte, max(to-from, 0))
	// A failing read fails again when the file is hashed.
	n, _ := c.file.ReadAt(data, from)
	return data[:n]
}

func (c content) isUTF16() bool {
	mark := string(c.bytes(0, 2))
	return mark == "\xff\xfe" || mark == "\xfe\xff"
}

// isPlainText tells text of one byte a unit from Arrow, Parquet, Avro, gzip and UTF-16.
func (c content) isPlainText() bool {
	head := c.bytes(0, 4096)
	starts := func(magic string) bool { return bytes.HasPrefix(head, []byte(magic)) }
	return bytes.IndexByte(head, 0) < 0 && !starts("PAR1") && !starts(avro.Magic) && !starts("\x1f\x8b") && !c.isUTF16()
}

// endOfLastLine is 0 if no line has ended.
func (c content) endOfLastLine() int64 {
	const block = 64 << 10
	for end := c.size; end > 0; end -= block {
		if at := bytes.LastIndexAny(c.bytes(end-block, end), "\r\n"); at >= 0 {
			return max(end-block, 0) + int64(at) + 1
		}
	}
	return 0
}

// splitsLine reports whether text goes on in one line across a position.
func (c content) splitsLine(at int64) bool {
	unit := int64(1)
	if c.isUTF16() {
		unit = 2
	} else if !c.isPlainText() {
		return false
	}
	return at > 0 && at < c.size && !bytes.ContainsAny(c.bytes(at-unit, at+unit), "\r\n")
}

// hashes gives the SHA-256 of the bytes before each of some rising positions.
func (c content) hashes(ctx context.Context, positions ...int64) (sums []string, err error) {
	hash, from, buffer := sha256.New(), int64(0), make([]byte, 32<<10)
	for _, to := range positions {
		if _, err := io.CopyBuffer(hash, stoppable{ctx, io.NewSectionReader(c.file, from, to-from)}, buffer); err != nil {
			return nil, err
		}
		sums, from = append(sums, hex.EncodeToString(hash.Sum(nil))), to
	}
	return sums, nil
}

type stoppable struct {
	ctx context.Context
	io.Reader
}

func (r stoppable) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.Reader.Read(p)
}
