package kafka

import (
	"context"
	"fmt"

	"github.com/segmentio/kafka-go/protocol/listoffsets"

	"github.com/fedstreamer/streamer/cluster"
)

const (
	readCommitted = 1
	// consumerReplica is the replica id of a reader that is not a broker.
	consumerReplica = -1
	// The timestamps that ask for a partition's first and end offsets.
	earliest, latest = -2, -1
)

// Bounds are the offsets that a partition holds.
type Bounds = cluster.Bounds

// Bounds gives the bounds of each partition that a topic has now.
func (c *Client) Bounds(ctx context.Context, topic string) (bounds map[int32]Bounds, err error) {
	err = retryBriefly(ctx, c.passingFor(topic), func() error {
		bounds, err = c.bounds(ctx, topic)
		return err
	})
	return bounds, err
}

func (c *Client) bounds(ctx context.Context, topic string) (map[int32]Bounds, error) {
	leaders, err := c.lookUp(ctx, topic)
	if err != nil {
		return nil, err
	}
	byBroker := map[string]map[int32]*leader{}
	for partition, head := range leaders {
		if head.address == "" {
			return nil, unavailable("%s partition %d has no leader", topic, partition)
		}
		if byBroker[head.address] == nil {
			byBroker[head.address] = map[int32]*leader{}
		}
		byBroker[head.address][int32(partition)] = head
	}
	bounds := make(map[int32]Bounds, len(leaders))
	for address, led := range byBroker {
		if err := c.boundsAt(ctx, address, topic, led, bounds); err != nil {
			return nil, err
		}
	}
	return bounds, nil
}

func (c *Client) partitionBounds(ctx context.Context, topic string, partition int32, head *leader) (Bounds, error) {
	bounds := map[int32]Bounds{}
	err := c.boundsAt(ctx, head.address, topic, map[int32]*leader{partition: head}, bounds)
	return bounds[partition], err
}

// boundsAt adds the bounds of partitions that one broker leads. A new leader
// refuses to name its end offset until it has caught up, so an answer settles it.
func (c *Client) boundsAt(ctx context.Context, address, topic string, led map[int32]*leader, bounds map[int32]Bounds) error {
	starts, err := c.listOffsets(ctx, address, topic, led, earliest)
	if err != nil {
		return err
	}
	ends, err := c.listOffsets(ctx, address, topic, led, latest)
	if err != nil {
		return err
	}
	for partition, head := range led {
		bounds[partition] = Bounds{Start: starts[partition], End: max(starts[partition], ends[partition])}
		head.settled.Store(true)
	}
	return nil
}

func (c *Client) listOffsets(ctx context.Context, address, topic string, led map[int32]*leader, timestamp int64) (map[int32]int64, error) {
	asked := listoffsets.RequestTopic{Topic: topic}
	for partition, head := range led {
		asked.Partitions = append(asked.Partitions, listoffsets.RequestPartition{Partition: partition, CurrentLeaderEpoch: head.epoch, Timestamp: timestamp})
	}
	request := &listoffsets.Request{ReplicaID: consumerReplica, IsolationLevel: readCommitted, Topics: []listoffsets.RequestTopic{asked}}
	answer, err := call[*listoffsets.Response](ctx, c, address, request, stallTimeout)
	if err != nil {
		return nil, err
	}
	offsets := make(map[int32]int64, len(led))
	for _, listed := range answer.Topics {
		for _, partition := range listed.Partitions {
			if err := refused(partition.ErrorCode, ""); err != nil {
				return nil, fmt.Errorf("listing the offsets of %s partition %d: %w", topic, partition.Partition, err)
			}
			offsets[partition.Partition] = partition.Offset
		}
	}
	for partition := range led {
		if offset, listed := offsets[partition]; !listed || offset < 0 {
			return nil, unavailable("the broker gave no offset for %s partition %d", topic, partition)
		}
	}
	return offsets, nil
}
