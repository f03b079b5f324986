package feed

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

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
	// Timestamp is that of the earliest chunk in the log.
	Timestamp int64
	free      func()
}

// Close frees the value.
func (j *Joined) Close() {
	if free := j.free; free != nil {
		j.free = nil
		free()
	}
}

// maxKeptBatches bounds the bytes of the batches that are kept from one join to the next.
const maxKeptBatches = 16 << 20

// directJoiner reads a value's chunks from the log again.
type directJoiner struct {
	log      Log
	spoolDir string
	buffers  joinBuffers
	// scanners are kept after small values, of which one batch may hold thousands.
	scanners map[sources.Partition]*Scanner
	kept     int
}

func (j *directJoiner) Join(ctx context.Context, at ledger.Position, inMemory int64) (*Joined, error) {
	joined, err := j.buffers.take(j.spoolDir, at.Chunks.Size)
	if err != nil && at.Chunks.Size <= inMemory {
		joined, err = takeMemory(at.Chunks.Size)
	}
	if err != nil {
		return nil, fmt.Errorf("%w of %d bytes: %w", ErrNoRoom, at.Chunks.Size, err)
	}
	scanner := j.takeScanner(at.Partition.Value())
	err = fill(ctx, joined, scanner, at.Chunks.Offsets)
	j.keepScanner(scanner, at.Chunks.Size)
	if err != nil {
		joined.Close()
		return nil, err
	}
	return joined, nil
}

func (j *directJoiner) takeScanner(partition sources.Partition) *Scanner {
	scanner := j.scanners[partition]
	if scanner == nil {
		return j.log.Scan(partition, FreeAtOnce)
	}
	delete(j.scanners, partition)
	j.kept -= scanner.batch.Size
	return scanner
}

func (j *directJoiner) keepScanner(scanner *Scanner, joinedSize int64) {
	if scanner.batch == nil || joinedSize > chunk.Size {
		scanner.Close()
		return
	}
	if j.scanners == nil || j.kept+scanner.batch.Size > maxKeptBatches {
		j.closeScanners()
	}
	j.scanners[scanner.partition] = scanner
	j.kept += scanner.batch.Size
}

func (j *directJoiner) closeScanners() {
	for _, scanner := range j.scanners {
		scanner.Close()
	}
	j.scanners, j.kept = map[sources.Partition]*Scanner{}, 0
}

func (j *directJoiner) Close() {
	j.closeScanners()
	j.buffers.close()
}

// fill reads the log only forwards, since each step back would fetch a whole batch.
func fill(ctx context.Context, joined *Joined, scanner *Scanner, offsets []int64) (err error) {
	rising := slices.Sorted(slices.Values(offsets))
	var sum, stated uint32
	read := func(i int) ([]byte, error) {
		record, err := scanner.At(ctx, rising[i], consecutive(rising[i:]))
		if err != nil {
			return nil, err
		}
		if i == 0 {
			info, _, _ := chunk.Find(record.Headers)
			joined.Key, joined.Timestamp, stated = bytes.Clone(record.Key), record.Timestamp, info.CRC
		}
		return record.Value, nil
	}
	if slices.Equal(offsets, rising) {
		sum, err = chunk.Join(joined.Value, len(offsets), read)
	} else {
		sum, err = joinShuffled(joined.Value, offsets, rising, read)
	}
	if err != nil {
		return err
	}
	if sum != stated {
		return schemas.Reject(schemas.ReasonMalformed, "the joined chunks have checksum %08x, but their header says %08x", sum, stated)
	}
	return nil
}

// joinShuffled is chunk.Join for chunks that came out of order. It reads them
// once for their sizes, which say where each belongs, and once to copy them.
func joinShuffled(whole []byte, offsets, rising []int64, read func(i int) ([]byte, error)) (sum uint32, err error) {
	sizes := make(map[int64]int, len(offsets))
	for i, offset := range rising {
		part, err := read(i)
		if err != nil {
			return 0, err
		}
		sizes[offset] = len(part)
	}
	places, rest := make(map[int64][]byte, len(offsets)), whole
	for _, offset := range offsets {
		size := min(sizes[offset], len(rest))
		places[offset], rest = rest[:size], rest[size:]
	}
	for i, offset := range rising {
		part, err := read(i)
		if err != nil {
			return 0, err
		}
		copy(places[offset], part)
	}
	return chunk.Checksum(whole[:len(whole)-len(rest)]), nil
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
