package feed

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/fedstreamer/streamer/internal/format/chunk"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// ErrNoRoom marks a chunked value that could not be given memory or disk.
var ErrNoRoom = errors.New("no room to join a chunked value")

// Joined is a chunked value in one piece. A large one is backed by a file.
type Joined struct {
	Key, Value []byte
	free       func()
}

// Close frees the value.
func (j *Joined) Close() {
	if free := j.free; free != nil {
		j.free = nil
		free()
	}
}

// Join reads a value's chunks from the log. A wrong checksum is a
// *schemas.Rejection.
func (l Log) Join(ctx context.Context, partition sources.Partition, offset int64, chunks *ledger.Chunks) (*Joined, error) {
	var room joinRoom
	defer room.close()
	return l.join(ctx, &room, partition, offset, chunks)
}

func (l Log) join(ctx context.Context, room *joinRoom, partition sources.Partition, offset int64, chunks *ledger.Chunks) (*Joined, error) {
	if proxy, ok := l.Source.(Proxy); ok {
		joined := new(Joined)
		return joined, l.Retrier.WhileUnavailable(ctx, "join a chunked update", func() (err error) {
			joined.Value, err = proxy.Join(ctx, partition, offset, chunks)
			return err
		})
	}
	joined, err := room.take(l.SpoolDir, chunks.Size)
	if err != nil {
		return nil, fmt.Errorf("%w of %d bytes: %w", ErrNoRoom, chunks.Size, err)
	}
	if err := l.fill(ctx, joined, partition, chunks.Offsets); err != nil {
		joined.Close()
		return nil, err
	}
	return joined, nil
}

func (l Log) fill(ctx context.Context, joined *Joined, partition sources.Partition, offsets []int64) error {
	scanner := l.Scan(partition, nil)
	defer scanner.Close()
	var stated uint32
	sum, err := chunk.Join(joined.Value, len(offsets), func(i int) ([]byte, error) {
		record, err := scanner.At(ctx, offsets[i], consecutive(offsets[i:]))
		if err != nil {
			return nil, err
		}
		if i == 0 {
			info, _, _ := chunk.Find(record.Headers)
			joined.Key, stated = bytes.Clone(record.Key), info.CRC
		}
		return record.Value, nil
	})
	if err != nil {
		return err
	}
	if sum != stated {
		return schemas.Reject(schemas.ReasonMalformed, "the joined chunks have checksum %08x, but their header says %08x", sum, stated)
	}
	return nil
}

// consecutive counts the leading offsets that follow one another, as far as
// one read could reach.
func consecutive(offsets []int64) int64 {
	count := 1
	for count < min(len(offsets), 1024) && offsets[count] == offsets[0]+int64(count) {
		count++
	}
	return int64(count)
}
