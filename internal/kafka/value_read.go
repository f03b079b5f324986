package kafka

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/format/chunk"
	"github.com/fedstreamer/streamer/internal/system/spool"
	"github.com/fedstreamer/streamer/schemas"
)

// FromStart, as the offset to read from, means the oldest record still stored.
const FromStart = -2

const (
	valueFetchBytes = 4 << 20
	followWait      = 5 * time.Second
)

// Value is a record, or a complete set of chunks joined.
type Value struct {
	// Data is nil for a tombstone.
	Key, Data []byte
	// Headers, Offset and Timestamp are those of the record that completed it.
	Headers             []Header
	FirstOffset, Offset int64
	Timestamp           int64
	// Fault, unless nil, is a *schemas.Rejection that says why there is no Data:
	// the producer sent a wrong checksum, wrong chunk headers or a broken batch.
	Fault error
}

// ErrStop, from a visit, ends ReadValues without an error.
var ErrStop = errors.New("stop reading")

// ReadValues visits values from an offset on, in the order of their completing
// records, and skips unfinished sets of chunks. Unless it follows, it stops at
// the end seen at the call, which is past all that this client has written. A
// Value's bytes are valid only during its visit, whose error ends the reading.
func (c *Client) ReadValues(ctx context.Context, topic string, partition int32, from int64, follow bool, visit func(Value) error) error {
	source := cluster.Partition{Topic: topic, Index: partition}
	if from == FromStart {
		bounds, err := c.boundsOf(ctx, source)
		if err != nil {
			return err
		}
		from = bounds.Start
	}
	end := int64(endAtCall)
	if follow {
		end = math.MaxInt64
	}
	sets := new(joiner)
	err := c.scan(ctx, source, from, end, func(record *Record) error {
		value, set, complete := sets.add(record)
		if !complete {
			return nil
		}
		return c.deliver(ctx, source, value, set, visit)
	})
	if errors.Is(err, ErrStop) {
		return nil
	}
	return err
}

// LastValue visits the sound value that was completed last, if there is one. It
// reads back from the end, so its cost does not follow the partition's length.
func (c *Client) LastValue(ctx context.Context, topic string, partition int32, visit func(Value) error) (found bool, err error) {
	source := cluster.Partition{Topic: topic, Index: partition}
	bounds, err := c.boundsOf(ctx, source)
	if err != nil {
		return false, err
	}
	for end, span := bounds.End, int64(1); end > bounds.Start; {
		from := max(end-span, bounds.Start)
		var last Value
		var lastSet *chunkSet
		sets, seen := new(joiner), false
		err := c.scan(ctx, source, from, end, func(record *Record) error {
			if value, set, complete := sets.add(record); complete && value.Fault == nil {
				last, lastSet, seen = value, set, true
				if set == nil {
					last = cloneValue(value)
				}
			}
			return nil
		})
		switch {
		case err != nil:
			return false, err
		case from > bounds.Start && (!seen || sets.mayCompleteAfter(last.Offset, lastSet)):
			span = max(2*span, int64(sets.largestCount))
			continue
		case !seen:
			return false, nil
		}
		err = c.deliver(ctx, source, last, lastSet, func(value Value) error {
			found = value.Fault == nil
			if !found {
				return nil
			}
			return visit(value)
		})
		if found || err != nil {
			return found, err
		}
		end, span = last.Offset, 1
	}
	return false, nil
}

func cloneValue(value Value) Value {
	value.Key, value.Data, value.Headers = slices.Clone(value.Key), slices.Clone(value.Data), slices.Clone(value.Headers)
	for i, header := range value.Headers {
		value.Headers[i] = Header{Key: slices.Clone(header.Key), Value: slices.Clone(header.Value)}
	}
	return value
}

func (c *Client) boundsOf(ctx context.Context, source cluster.Partition) (Bounds, error) {
	all, err := c.Bounds(ctx, source.Topic)
	bounds, exists := all[source.Index]
	if err == nil && !exists {
		err = fmt.Errorf("%s partition %d %w", source.Topic, source.Index, ErrNoTopic)
	}
	return bounds, err
}

// endAtCall makes scan take its end from the first fetch, which saves a round trip.
const endAtCall = -1

// scan visits the records from one offset to before another. Its fetches start small,
// since many callers stop at the first value, and a quota charges for the rest.
func (c *Client) scan(ctx context.Context, source cluster.Partition, from, end int64, visit func(*Record) error) error {
	c.mu.Lock()
	written := c.written[source]
	c.mu.Unlock()
	request := FetchRequest{Topic: source.Topic, Partition: source.Index, Offset: from, MaxBytes: smallFetchBytes}
	fetch := c.Fetch
	for progressed := time.Now(); end == endAtCall || request.Offset < end; request.Wait = followWait {
		batch, err := fetch(ctx, request)
		if err != nil {
			return err
		}
		if end == endAtCall {
			// Another writer's open transaction may hide this client's records.
			end = max(batch.End, min(written, batch.highWatermark))
		}
		for i := 0; i < len(batch.Records) && batch.Records[i].Offset < end && err == nil; i++ {
			err = visit(&batch.Records[i])
		}
		fetch = c.Fetch
		if endsAmongChunks(batch) {
			fetch = c.fetchAmongChunks
		}
		request.MaxBytes = min(4*max(request.MaxBytes, batch.Size), valueFetchBytes)
		batch.Release()
		if err != nil {
			return err
		}
		if batch.Next > request.Offset {
			request.Offset, progressed = batch.Next, time.Now()
		} else if end != math.MaxInt64 && time.Since(progressed) >= followWait {
			return unavailable("%s partition %d gives nothing from offset %d on, although it reaches %d; a transaction may be open",
				source.Topic, source.Index, request.Offset, end)
		}
	}
	return nil
}

func endsAmongChunks(batch *Batch) bool {
	if len(batch.Records) == 0 {
		return false
	}
	info, isChunk, _ := chunk.Find(batch.Records[len(batch.Records)-1].Headers)
	return isChunk && info.Index < info.Count
}

func (c *Client) fetchAmongChunks(ctx context.Context, request FetchRequest) (*Batch, error) {
	return resume(ctx, "read the rest of a value from topic "+request.Topic, isPassing, func() (*Batch, error) { return c.Fetch(ctx, request) })
}

// deliver visits a value, after joining its chunks if it has any.
func (c *Client) deliver(ctx context.Context, source cluster.Partition, value Value, set *chunkSet, visit func(Value) error) error {
	if set == nil {
		return visit(value)
	}
	buffer, err := spool.New("", set.Size)
	if err != nil {
		return err
	}
	defer buffer.Close()
	sum, err := c.join(ctx, source, set, buffer.Bytes())
	switch {
	case IsOutOfRange(err), errors.Is(err, errChunkGone):
		value.Fault = schemas.Reject(schemas.ReasonExpired, "its first chunks were deleted before it was complete")
	case err != nil:
		return err
	case sum != set.Notes.crc:
		value.Fault = schemas.Reject(schemas.ReasonMalformed, "its %d chunks do not match header %s", set.Count, chunk.HeaderCRC)
	default:
		value.Data = buffer.Bytes()
	}
	return visit(value)
}

var errChunkGone = errors.New("a chunk is no longer stored")

// join copies a set's chunks into place, and fetches those again that were not kept.
func (c *Client) join(ctx context.Context, source cluster.Partition, set *chunkSet, whole []byte) (sum uint32, err error) {
	batch, offsets := &Batch{}, set.InOrder()
	defer func() { batch.Release() }()
	return chunk.Join(whole, set.Count, func(i int) ([]byte, error) {
		if data, kept := set.Notes.kept[offsets[i]]; kept {
			return data, nil
		}
		if valueAt(batch, offsets[i]) == nil {
			batch.Release()
			next, err := c.fetchAmongChunks(ctx, FetchRequest{Topic: source.Topic, Partition: source.Index, Offset: offsets[i], MaxBytes: chunk.Size})
			if err != nil {
				return nil, err
			}
			batch = next
		}
		if data := valueAt(batch, offsets[i]); data != nil {
			return data, nil
		}
		if batch.Next <= offsets[i] {
			return nil, unavailable("%s gives nothing at offset %d, which it gave before", source, offsets[i])
		}
		return nil, errChunkGone
	})
}

func valueAt(batch *Batch, offset int64) []byte {
	i, found := slices.BinarySearchFunc(batch.Records, offset, func(record Record, offset int64) int { return int(record.Offset - offset) })
	if !found {
		return nil
	}
	return batch.Records[i].Value
}
