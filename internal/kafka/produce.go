package kafka

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"time"

	kafkago "github.com/segmentio/kafka-go"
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

// Produce writes messages in order, and returns once every in-sync replica has
// them. It gives the first one's offset, or -1 for none. Messages that fill
// several batches may interleave with another writer's. After an error any of
// them may be stored, but Produce itself never writes one twice.
func (c *Client) Produce(ctx context.Context, topic string, partition int32, messages ...Message) (firstOffset int64, err error) {
	firstOffset = -1
	for len(messages) > 0 {
		count, size := 1, batchHeaderSize+maxEncodedSize(messages[0])
		for ; count < len(messages) && size+maxEncodedSize(messages[count]) <= maxProduceBytes; count++ {
			size += maxEncodedSize(messages[count])
		}
		request := newProduceRequest(topic, partition, messages[:count], size)
		offset, err := withLeader(ctx, c, topic, partition, isPassingOrNew, func(head *leader) (int64, error) {
			return c.produceTo(ctx, head, request)
		})
		if err != nil {
			// The buffer is not reused, since a cancelled write may still be reading it.
			return -1, fmt.Errorf("writing to %s partition %d: %w", topic, partition, err)
		}
		bytePool.put(request.frame)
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
		return 0, fmt.Errorf("a batch of %d bytes is too large; raise the topic's max.message.bytes: %w", request.batchSize, err)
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
