package kafka

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/produce"

	"github.com/fedstreamer/streamer/cluster"
)

const (
	// maxProduceBytes is under the default batch limit of brokers and clients.
	maxProduceBytes = 1_000_000
	// replicationTimeout is how long the leader waits for its followers.
	replicationTimeout = 15 * time.Second
)

// Message is a record to write.
type Message struct {
	// A nil Value is a tombstone.
	Key, Value []byte
	Headers    []Header
	// Timestamp is in Unix milliseconds. Zero means now.
	Timestamp int64
}

// PartitionFor chooses a key's partition as librdkafka does by default, which
// is at random for an empty key.
func PartitionFor(key []byte, partitions int) int32 {
	if len(key) == 0 {
		return rand.Int32N(int32(partitions))
	}
	return int32(crc32.ChecksumIEEE(key) % uint32(partitions))
}

// JavaPartitionFor chooses a key's partition as Kafka's Java producer does.
func JavaPartitionFor(key []byte, partitions int) int32 {
	choices := make([]int, partitions)
	for i := range choices {
		choices[i] = i
	}
	return int32(kafkago.Murmur2Balancer{Consistent: true}.Balance(kafkago.Message{Key: key}, choices...))
}

// Produce writes messages in order, and returns once every in-sync replica has
// them. It gives the first one's offset, or -1 for none. Messages that fill
// several batches may interleave with another writer's. After an error any of
// them may be stored, but Produce itself never writes one twice.
func (c *Client) Produce(ctx context.Context, topic string, partition int32, messages ...Message) (firstOffset int64, err error) {
	firstOffset = -1
	for len(messages) > 0 {
		count, size := nextBatch(messages)
		request, err := encodeProduce(topic, partition, messages[:count], size, nil)
		if err != nil {
			return -1, err
		}
		offset, err := c.sendBatch(ctx, topic, partition, request)
		if err != nil {
			return -1, err
		}
		c.mu.Lock()
		key := cluster.Partition{Topic: topic, Index: partition}
		c.written[key] = max(c.written[key], offset+int64(count))
		c.mu.Unlock()
		if firstOffset < 0 {
			firstOffset = offset
		}
		messages = messages[count:]
	}
	return firstOffset, nil
}

// nextBatch says how many of the messages fit one batch, and bounds its size.
func nextBatch(messages []Message) (count, size int) {
	count, size = 1, batchHeaderSize+maxEncodedSize(messages[0])
	for ; count < len(messages) && size+maxEncodedSize(messages[count]) <= maxProduceBytes; count++ {
		size += maxEncodedSize(messages[count])
	}
	return count, size
}

// sendBatch gives the batch's first offset, and takes over the request's buffer.
func (c *Client) sendBatch(ctx context.Context, topic string, partition int32, request produceRequest) (int64, error) {
	offset, err := withLeader(ctx, c, topic, partition, isPassingOrNew, func(head *leader) (int64, error) {
		return c.produceTo(ctx, head, request)
	})
	if err != nil {
		// The buffer is not reused, since a cancelled write may still be reading it.
		return -1, fmt.Errorf("writing to %s partition %d: %w", topic, partition, err)
	}
	bytePool.put(request)
	return offset, nil
}

func maxEncodedSize(message Message) int {
	const recordOverhead, headerOverhead = 36, 10
	size := recordOverhead + len(message.Key) + len(message.Value)
	for _, header := range message.Headers {
		size += headerOverhead + len(header.Key) + len(header.Value)
	}
	return size
}

// produceRequest is an encoded request for one batch, in a pooled buffer. Client.Produce
// would send it 64 KiB at a time, and go on reading the messages after it was cancelled.
type produceRequest []byte

func (produceRequest) ApiKey() protocol.ApiKey { return protocol.Produce } //nolint:revive // kafka-go names it.

// encodeProduce takes a nil signature for a batch outside any transaction.
func encodeProduce(topic string, partition int32, messages []Message, maxBatchSize int, by *signature) (produceRequest, error) {
	request := &produce.Request{
		Acks: int16(kafkago.RequireAll), Timeout: milliseconds(replicationTimeout),
		Topics: []produce.RequestTopic{{Topic: topic, Partitions: []produce.RequestPartition{{Partition: partition, RecordSet: *recordSet(messages)}}}},
	}
	if by != nil {
		request.TransactionalID = by.transactionalID
	}
	// The batch follows the request's header and fields, whose fixed parts have 40 bytes.
	batchAt := 40 + len(clientID) + len(request.TransactionalID) + len(topic)
	frame := bytes.NewBuffer(bytePool.get(batchAt + maxBatchSize)[:0])
	// Versions 3 to 8 have one layout, so the exchange only fills the number in.
	err := protocol.WriteRequest(frame, 3, 0, clientID, request)
	if err == nil && by != nil {
		by.sign(frame.Bytes()[batchAt:])
	}
	return frame.Bytes(), err
}

func recordSet(messages []Message) *protocol.RecordSet {
	records := make([]protocol.Record, len(messages))
	for i, message := range messages {
		records[i] = protocol.Record{Time: time.UnixMilli(message.Timestamp), Key: protocol.NewBytes(message.Key), Value: protocol.NewBytes(message.Value)}
		for _, header := range message.Headers {
			records[i].Headers = append(records[i].Headers, protocol.Header{Key: string(header.Key), Value: header.Value})
		}
	}
	return &protocol.RecordSet{Version: batchMagic, Records: protocol.NewRecordReader(records...)}
}

func (c *Client) produceTo(ctx context.Context, head *leader, request produceRequest) (int64, error) {
	answer, err := call[*produce.Response](ctx, c, head.address, request, stallTimeout)
	if _, lost := errors.AsType[*lostError](err); lost {
		return 0, fmt.Errorf("%w; %w", err, errUnknownOutcome)
	}
	if err != nil {
		return 0, err
	}
	if len(answer.Topics) != 1 || len(answer.Topics[0].Partitions) != 1 {
		return 0, unavailable("the broker's answer names no partition; %w", errUnknownOutcome)
	}
	result := answer.Topics[0].Partitions[0]
	switch err := refused(result.ErrorCode, result.ErrorMessage); {
	case err == nil:
		// An acknowledgement means that the leader's end offset is past the write.
		head.settled.Store(true)
		return result.BaseOffset, nil
	case errors.Is(err, kafkago.MessageSizeTooLarge), errors.Is(err, kafkago.RecordListTooLarge):
		return 0, fmt.Errorf("a write of %d bytes is too large; raise the topic's max.message.bytes: %w", len(request), err)
	case isPassing(err) && mayBeStored(result):
		return 0, fmt.Errorf("%w; %w", err, errUnknownOutcome)
	default:
		return 0, err
	}
}

func mayBeStored(result produce.ResponsePartition) bool {
	switch kafkago.Error(result.ErrorCode) {
	case kafkago.NotEnoughReplicas:
		return false
	case kafkago.NotLeaderForPartition, kafkago.UnknownTopicOrPartition, kafkago.LeaderNotAvailable:
		// A leader that is deposed while it waits for its followers says the
		// same as one that never took the write, but fills in the offsets.
		return result.BaseOffset >= 0 && result.LogStartOffset >= 0
	default:
		return true
	}
}
