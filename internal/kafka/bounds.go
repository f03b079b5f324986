package kafka

import (
	"context"
	"fmt"
	"maps"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/listoffsets"

	"github.com/fedstreamer/streamer/cluster"
)

const (
	readUncommitted, readCommitted = 0, 1
	// consumerReplica is the replica id of a reader that is not a broker.
	consumerReplica = -1
)

// Bounds are the offsets that a partition holds.
type Bounds = cluster.Bounds

// Bounds gives the bounds of each partition that a topic has now.
// It leaves Held at 0.
func (c *Client) Bounds(ctx context.Context, topic string) (map[int32]Bounds, error) {
	return retryBriefly(ctx, c.passingFor(topic), func() (map[int32]Bounds, error) { return askLeaders(ctx, c, topic, c.boundsAt) })
}

// BoundsWithHeld is Bounds with one more request to each leader, which gives Held.
func (c *Client) BoundsWithHeld(ctx context.Context, topic string) (map[int32]Bounds, error) {
	return retryBriefly(ctx, c.passingFor(topic), func() (map[int32]Bounds, error) { return askLeaders(ctx, c, topic, c.boundsWithHeldAt) })
}

// boundsWithHeldAt asks for the high watermarks first, so that a write in between does not seem held.
func (c *Client) boundsWithHeldAt(ctx context.Context, led ...*leader) (map[int32]Bounds, error) {
	highWatermarks, err := c.listOffsets(ctx, led, kafkago.LastOffset, readUncommitted)
	if err != nil {
		return nil, err
	}
	all, err := c.boundsAt(ctx, led...)
	for index, bounds := range all {
		bounds.Held = max(highWatermarks[index]-bounds.End, 0)
		all[index] = bounds
	}
	return all, err
}

// askLeaders asks each broker about the partitions of a topic that it leads.
func askLeaders[T any](ctx context.Context, c *Client, topic string, ask func(context.Context, ...*leader) (map[int32]T, error)) (map[int32]T, error) {
	leaders, err := c.lookUp(ctx, topic)
	if err != nil {
		return nil, err
	}
	byBroker := map[string][]*leader{}
	for _, head := range leaders {
		if head.address == "" {
			return nil, unavailable("%s has no leader", head)
		}
		byBroker[head.address] = append(byBroker[head.address], head)
	}
	answers := make(map[int32]T, len(leaders))
	for _, led := range byBroker {
		some, err := ask(ctx, led...)
		if err != nil {
			return nil, err
		}
		maps.Copy(answers, some)
	}
	return answers, nil
}

// boundsAt gives the bounds of a topic's partitions that one broker leads. A new leader
// refuses to name its end offset until it has caught up, so an answer settles it.
func (c *Client) boundsAt(ctx context.Context, led ...*leader) (map[int32]Bounds, error) {
	starts, err := c.listOffsets(ctx, led, kafkago.FirstOffset, readCommitted)
	if err != nil {
		return nil, err
	}
	ends, err := c.listOffsets(ctx, led, kafkago.LastOffset, readCommitted)
	if err != nil {
		return nil, err
	}
	bounds := make(map[int32]Bounds, len(led))
	for _, head := range led {
		bounds[head.Index] = Bounds{Start: starts[head.Index], End: max(starts[head.Index], ends[head.Index])}
		head.settled.Store(true)
	}
	return bounds, nil
}

// OffsetsAt gives each partition's first record with a timestamp at or after a time,
// and leaves out a partition that has none.
func (c *Client) OffsetsAt(ctx context.Context, topic string, at time.Time) (map[int32]int64, error) {
	ask := func(ctx context.Context, led ...*leader) (map[int32]int64, error) {
		return c.listOffsets(ctx, led, at.UnixMilli(), readCommitted)
	}
	offsets, err := retryBriefly(ctx, c.passingFor(topic), func() (map[int32]int64, error) { return askLeaders(ctx, c, topic, ask) })
	maps.DeleteFunc(offsets, func(_ int32, offset int64) bool { return offset < 0 })
	return offsets, err
}

func (c *Client) listOffsets(ctx context.Context, led []*leader, timestamp int64, isolation int8) (map[int32]int64, error) {
	asked := listoffsets.RequestTopic{Topic: led[0].Topic}
	for _, head := range led {
		asked.Partitions = append(asked.Partitions, listoffsets.RequestPartition{Partition: head.Index, CurrentLeaderEpoch: head.epoch, Timestamp: timestamp})
	}
	request := &listoffsets.Request{ReplicaID: consumerReplica, IsolationLevel: isolation, Topics: []listoffsets.RequestTopic{asked}}
	answer, err := call[*listoffsets.Response](ctx, c, led[0].address, request, stallTimeout)
	if err != nil {
		return nil, err
	}
	offsets := make(map[int32]int64, len(led))
	for _, listed := range answer.Topics {
		for _, partition := range listed.Partitions {
			if err := refused(partition.ErrorCode, ""); err != nil {
				return nil, fmt.Errorf("listing the offsets of %s partition %d: %w", asked.Topic, partition.Partition, err)
			}
			offsets[partition.Partition] = partition.Offset
		}
	}
	for _, head := range led {
		// A search by time gives -1 if no record is that late.
		if offset, listed := offsets[head.Index]; !listed || (offset < 0 && timestamp < 0) {
			return nil, unavailable("the broker gave no offset for %s", head)
		}
	}
	return offsets, nil
}
