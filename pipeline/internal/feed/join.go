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

// directJoiner reads a value's chunks from the log again.
type directJoiner struct {
	log      Log
	spoolDir string
	buffers  joinBuffers
}

func (j *directJoiner) Join(ctx context.Context, at ledger.Position) (*Joined, error) {
	joined, err := j.buffers.take(j.spoolDir, at.Chunks.Size)
	if err != nil {
		return nil, fmt.Errorf("%w of %d bytes: %w", ErrNoRoom, at.Chunks.Size, err)
	}
	if err := j.fill(ctx, joined, at.Partition.Value(), at.Chunks.Offsets); err != nil {
		joined.Close()
		return nil, err
	}
	return joined, nil
}

func (j *directJoiner) Close() { j.buffers.close() }

func (j *directJoiner) fill(ctx context.Context, joined *Joined, partition sources.Partition, offsets []int64) error {
	scanner := j.log.Scan(partition, FreeAtOnce)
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
