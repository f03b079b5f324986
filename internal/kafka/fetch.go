package kafka

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/fetch"

	"github.com/fedstreamer/streamer/internal/format/cursor"
	"github.com/fedstreamer/streamer/internal/system/retry"
)

const (
	defaultFetchBytes = 1 << 20
	// smallFetchBytes is where reading starts that may turn out to be wasted.
	smallFetchBytes = 4 << 10
	maxFetchBytes   = 1 << 30
	// quotaPatience is longer than the 11 s over which a broker measures a quota by default.
	quotaPatience = 30 * time.Second
)

// errThrottled is a fetch that a quota emptied.
var errThrottled = errors.New("the broker holds this reader back; raise its consumer_byte_rate quota")

// FetchRequest asks for the committed records of one partition.
type FetchRequest struct {
	Topic     string
	Partition int32
	Offset    int64
	// MaxBytes is a soft limit, on the bytes fetched and on what they unpack
	// to: the producer's batch that crosses it comes whole. Zero means 1 MiB.
	MaxBytes int
	// Wait is how long to wait when there is nothing to read yet.
	Wait time.Duration
	// LimitExpansion gives a Fault to records that are out of all proportion to
	// the bytes that their batch stored.
	LimitExpansion bool
}

// Record is one record. It is the same type as the sources package's.
type Record = struct {
	Offset    int64
	Timestamp int64
	Key       []byte
	// Value is nil for a tombstone.
	Value   []byte
	Headers []Header
	// Fault, unless nil, is a *schemas.Rejection. The record then stands, at
	// the last of their offsets, for a producer's batch that cannot be unpacked.
	Fault error
}

// Header is a record header.
type Header = struct{ Key, Value []byte }

// Batch is the answer to a FetchRequest.
type Batch struct {
	// Records are in offset order, none before the offset asked for.
	Records []Record
	// Next is the offset to ask for next. It can advance with no Records.
	Next int64
	// End is the partition's Bounds.End when it was read.
	End int64
	// Size is the number of bytes of memory that the batch holds.
	Size int
	// BrokerTime says that the records' timestamps are when the broker stored them.
	BrokerTime bool

	// highWatermark is End, or more while a transaction is open.
	highWatermark int64
	buffers       [][]byte
	pooledRecords []Record
}

// Release gives the batch's memory back. Its records must not be used afterwards.
func (b *Batch) Release() {
	for _, buffer := range b.buffers {
		bytePool.put(buffer)
	}
	clear(b.pooledRecords)
	recordPool.put(b.pooledRecords)
	b.Records, b.pooledRecords, b.buffers = nil, nil, nil
}

// Fetch reads committed records. An offset outside the partition gives an
// *OutOfRangeError, and a damaged batch gives ErrCorrupt once the records
// before it have been read. It waits for as long as a quota holds it back.
func (c *Client) Fetch(ctx context.Context, request FetchRequest) (*Batch, error) {
	if request.MaxBytes <= 0 {
		request.MaxBytes = defaultFetchBytes
	}
	stall := retry.Stall{What: "read topic " + request.Topic, Patience: quotaPatience}
	defer stall.Note(ctx, nil)
	for wanted := int64(request.MaxBytes); ; {
		request.MaxBytes = int(min(wanted, c.fetchAllowance.Load(), maxFetchBytes))
		batch, err := withLeader(ctx, c, request.Topic, request.Partition, isPassingOrNew, func(head *leader) (*Batch, error) {
			return c.fetchFrom(ctx, head, request)
		})
		if !errors.Is(err, errThrottled) {
			return batch, err
		}
		stall.Note(ctx, err)
		// The exchange has waited. A smaller fetch fits what the quota has left sooner.
		c.fetchAllowance.Store(int64(max(min(request.MaxBytes/2, smallFetchBytes), 1)))
	}
}

func (c *Client) fetchFrom(ctx context.Context, head *leader, request FetchRequest) (*Batch, error) {
	if !head.settled.Load() {
		if _, err := c.boundsAt(ctx, head); err != nil {
			return nil, err
		}
	}
	raw, err := c.exchange(ctx, head.address, fetchMessage(request, head), max(request.Wait, 0)+stallTimeout)
	if err != nil {
		return nil, err
	}
	answer, err := parseFetchAnswer(raw.body(), raw.version)
	var batch *Batch
	if err == nil {
		if size := largestBatch(answer.batches); size > 0 {
			head.batchSize.Store(int64(size))
		}
		c.fetchAllowance.Add(int64(len(answer.batches)))
		answer.limitExpansion = request.LimitExpansion
		batch, err = unpack(answer, request.Offset, request.MaxBytes)
	}
	if err == nil && batch.Next == request.Offset && request.Offset < batch.End {
		// No caller may take this for records that were deleted.
		err = unavailable("the broker sent nothing, although the partition reaches offset %d", batch.End)
	}
	if err == nil && answer.borrowed {
		batch.buffers = append(batch.buffers, raw.frame)
		batch.Size += cap(raw.frame)
		return batch, nil
	}
	bytePool.put(raw.frame)
	if err != nil {
		return nil, c.confirm(ctx, head, request.Offset, err)
	}
	return batch, nil
}

func fetchMessage(request FetchRequest, head *leader) *fetch.Request {
	limit := int32(fetchLimit(request.MaxBytes, int(head.batchSize.Load())))
	return &fetch.Request{
		ReplicaID: consumerReplica, IsolationLevel: readCommitted, SessionEpoch: -1,
		MaxWaitTime: milliseconds(request.Wait), MinBytes: 1, MaxBytes: limit,
		Topics: []fetch.RequestTopic{{Topic: request.Topic, Partitions: []fetch.RequestPartition{{
			Partition: request.Partition, CurrentLeaderEpoch: head.epoch, FetchOffset: request.Offset,
			LogStartOffset: -1, PartitionMaxBytes: limit,
		}}}},
	}
}

// confirm checks a failed fetch against the partition's bounds, which a lagging leader
// cannot get wrong, if the error is one that would stop a pipeline.
func (c *Client) confirm(ctx context.Context, head *leader, offset int64, cause error) error {
	past, isPastEnd := errors.AsType[*pastEndError](cause)
	if isPastEnd || errors.Is(cause, kafkago.OffsetOutOfRange) {
		all, err := c.boundsAt(ctx, head)
		switch bounds := all[head.Index]; {
		case err != nil:
			return err
		case isPastEnd && past.last < bounds.End:
			// A broker notes a response's end offsets before it reads the log.
			cause = unavailable("the partition grew while the broker answered")
		case isPastEnd:
		case offset < bounds.Start || offset > bounds.End:
			return &OutOfRangeError{Partition: head.Partition, Offset: offset, Bounds: bounds}
		default:
			cause = unavailable("the leader does not serve that offset yet")
		}
	}
	return fmt.Errorf("reading %s at offset %d: %w", head, offset, cause)
}

// fetchAnswer is a fetch response for one partition. It points into the frame.
type fetchAnswer struct {
	highWatermark, lastStable int64
	aborted                   []abortedTransaction
	batches                   []byte
	// limitExpansion is the request's.
	limitExpansion bool
	// borrowed is set by unpack if its records point into batches.
	borrowed bool
}

type abortedTransaction struct{ producer, firstOffset int64 }

// parseFetchAnswer reads versions 4 to 11 of the response.
func parseFetchAnswer(in cursor.Cursor, version int16) (*fetchAnswer, error) {
	throttled := in.Int32() > 0
	if version >= 7 {
		if err := refused(in.Int16(), ""); err != nil {
			return nil, err
		}
		in.Int32() // session
	}
	// With no topic the end offset is unknown, so the answer cannot pass for an empty batch.
	switch topics := in.Int32(); {
	case topics == 0 && throttled:
		return nil, errThrottled
	case topics == 0:
		return nil, unavailable("the broker's answer names no partition")
	}
	in.Take(int64(in.Int16())) // topic
	partitions := in.Int32()
	in.Int32() // partition
	if err := refused(in.Int16(), ""); err != nil {
		return nil, err
	}
	answer := &fetchAnswer{highWatermark: in.Int64(), lastStable: in.Int64()}
	if version >= 5 {
		in.Int64() // log start
	}
	for count := in.Int32(); count > 0 && !in.Failed(); count-- {
		answer.aborted = append(answer.aborted, abortedTransaction{producer: in.Int64(), firstOffset: in.Int64()})
	}
	if version >= 11 {
		in.Int32() // preferred replica
	}
	answer.batches = in.Take(int64(max(in.Int32(), 0)))
	if in.Failed() || partitions != 1 {
		return nil, errMalformedAnswer
	}
	if answer.lastStable < 0 {
		answer.lastStable = answer.highWatermark
	}
	return answer, nil
}

// A broker fills a fetch to its limit with a cut-off batch, which the next fetch
// brings again. Producers under load write batches of one size, so a limit just
// above a multiple of the last ones' size leaves little to fetch twice.

// fetchLimit is at most a little over maxBytes. A batchSize of 0 is unknown.
func fetchLimit(maxBytes, batchSize int) int {
	if batchSize < maxBytes/32 || batchSize == 0 || batchSize > maxBytes {
		return maxBytes
	}
	whole := maxBytes / batchSize * batchSize
	return whole + whole/128
}

// largestBatch counts the cut-off one too. It reads lengths that are not checked yet.
func largestBatch(batches []byte) (largest int) {
	for len(batches) >= lengthEnd {
		size := lengthEnd + int(binary.BigEndian.Uint32(batches[lengthAt:]))
		largest, batches = max(largest, size), batches[min(size, len(batches)):]
	}
	return largest
}
