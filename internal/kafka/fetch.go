package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/fetch"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/format/cursor"
)

const defaultFetchBytes = 1 << 20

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
// before it have been read.
func (c *Client) Fetch(ctx context.Context, request FetchRequest) (batch *Batch, err error) {
	if request.MaxBytes <= 0 {
		request.MaxBytes = defaultFetchBytes
	}
	request.MaxBytes = min(request.MaxBytes, 1<<30)
	err = retryBriefly(ctx, isPassingOrNew, func() error {
		return c.withLeader(ctx, request.Topic, request.Partition, func(head *leader) error {
			batch, err = c.fetchFrom(ctx, head, request)
			return err
		})
	})
	return batch, err
}

func (c *Client) fetchFrom(ctx context.Context, head *leader, request FetchRequest) (*Batch, error) {
	if !head.settled.Load() {
		if _, err := c.partitionBounds(ctx, request.Topic, request.Partition, head); err != nil {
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
		batch, err = unpack(answer, request.Offset, request.MaxBytes)
	}
	if err == nil && answer.borrowed {
		batch.buffers = append(batch.buffers, raw.frame)
		batch.Size += cap(raw.frame)
		return batch, nil
	}
	bytePool.put(raw.frame)
	if errors.Is(err, kafkago.OffsetOutOfRange) {
		return nil, c.confirmOutOfRange(ctx, head, request)
	}
	if past, is := errors.AsType[*pastEndError](err); is {
		err = c.confirmPastEnd(ctx, head, request, past)
	}
	if err != nil {
		return nil, fmt.Errorf("reading %s partition %d at offset %d: %w", request.Topic, request.Partition, request.Offset, err)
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

// confirmOutOfRange asks again, in the way that a lagging leader cannot get
// wrong, since this error stops a pipeline.
func (c *Client) confirmOutOfRange(ctx context.Context, head *leader, request FetchRequest) error {
	bounds, err := c.partitionBounds(ctx, request.Topic, request.Partition, head)
	if err != nil {
		return err
	}
	if request.Offset >= bounds.Start && request.Offset <= bounds.End {
		return unavailable("the leader of %s partition %d does not serve offset %d yet", request.Topic, request.Partition, request.Offset)
	}
	return &OutOfRangeError{Partition: cluster.Partition{Topic: request.Topic, Index: request.Partition}, Offset: request.Offset, Bounds: bounds}
}

// confirmPastEnd has a sound batch fetched again. A broker notes a response's end
// offsets before it reads the log, so a write in between shows up past them.
func (c *Client) confirmPastEnd(ctx context.Context, head *leader, request FetchRequest, past *pastEndError) error {
	bounds, err := c.partitionBounds(ctx, request.Topic, request.Partition, head)
	if err != nil {
		return err
	}
	if past.last < bounds.End {
		return unavailable("the partition grew while the broker answered")
	}
	return past
}

// fetchAnswer is a fetch response for one partition. It points into the frame.
type fetchAnswer struct {
	highWatermark, lastStable int64
	aborted                   []abortedTransaction
	batches                   []byte
	// borrowed is set by unpack if its records point into batches.
	borrowed bool
}

type abortedTransaction struct{ producer, firstOffset int64 }

// parseFetchAnswer reads versions 4 to 11 of the response.
func parseFetchAnswer(in cursor.Cursor, version int16) (*fetchAnswer, error) {
	throttled := time.Duration(in.Int32()) * time.Millisecond
	if version >= 7 {
		if err := refused(in.Int16(), ""); err != nil {
			return nil, err
		}
		in.Int32() // session
	}
	if topics := in.Int32(); topics == 0 {
		// The end offset is unknown, so this cannot pass for an empty batch.
		return nil, unavailable("the broker holds this reader back for %s, by a quota", throttled)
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
