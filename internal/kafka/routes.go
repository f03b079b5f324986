package kafka

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync/atomic"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/metadata"

	"github.com/fedstreamer/streamer/cluster"
)

// maxRouteAge bounds how long a leader that was deposed without hearing of it
// is believed. Any error renews the routes at once.
const maxRouteAge = 30 * time.Second

// routes are the leaders of a topic's partitions.
type routes struct {
	leaders []*leader
	expires time.Time
}

// leader is one broker's term at the head of a partition.
type leader struct {
	cluster.Partition
	// address is empty while the partition has no leader.
	address string
	epoch   int32
	// settled is set once the leader is known to have caught up with the end
	// offset of its predecessor. Until then a fetch may report a lower one.
	settled atomic.Bool
	// batchSize is that of the largest batch in the last fetch that had any.
	batchSize atomic.Int64
}

func brokerAddress(host string, port int32) string {
	return net.JoinHostPort(host, strconv.Itoa(int(port)))
}

func (c *Client) metadata(ctx context.Context, topics ...string) (*metadata.Response, error) {
	// A nil list would ask for every topic.
	request := &metadata.Request{TopicNames: append([]string{}, topics...)}
	raw, err := c.exchange(ctx, anyBroker, request, connectTimeout)
	if err != nil {
		return nil, err
	}
	answer, err := decode[*metadata.Response](raw)
	if err != nil {
		return nil, err
	}
	if len(answer.Topics) != len(topics) {
		return nil, unavailable("the broker described %d topics when asked for %d", len(answer.Topics), len(topics))
	}
	if raw.version < 7 {
		// Such an answer has no leader epochs, and a leader would refuse epoch 0.
		for _, topic := range answer.Topics {
			for i := range topic.Partitions {
				topic.Partitions[i].LeaderEpoch = -1
			}
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.brokers = nil
	for _, broker := range answer.Brokers {
		c.brokers = append(c.brokers, brokerAddress(broker.Host, broker.Port))
	}
	return answer, nil
}

// lookUp asks the cluster for a topic's leaders, by partition.
func (c *Client) lookUp(ctx context.Context, topic string) ([]*leader, error) {
	if err := CheckTopicName(topic); err != nil {
		return nil, err
	}
	answer, err := c.metadata(ctx, topic)
	if err != nil {
		return nil, err
	}
	described := answer.Topics[0]
	if err := refused(described.ErrorCode, ""); errors.Is(err, kafkago.UnknownTopicOrPartition) {
		return nil, fmt.Errorf("topic %s %w", topic, ErrNoTopic)
	} else if err != nil {
		return nil, fmt.Errorf("looking up topic %s: %w", topic, err)
	}
	if len(described.Partitions) == 0 {
		return nil, unavailable("topic %s has no partitions yet", topic)
	}
	addresses := make(map[int32]string, len(answer.Brokers))
	for _, broker := range answer.Brokers {
		addresses[broker.NodeID] = brokerAddress(broker.Host, broker.Port)
	}
	leaders := make([]*leader, len(described.Partitions))
	for _, partition := range described.Partitions {
		index := int(partition.PartitionIndex)
		if index < 0 || index >= len(leaders) || leaders[index] != nil {
			return nil, unavailable("the broker lists only some partitions of topic %s", topic)
		}
		leaders[index] = &leader{Partition: cluster.Partition{Topic: topic, Index: partition.PartitionIndex}, address: addresses[partition.LeaderID], epoch: partition.LeaderEpoch}
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if old := c.routes[topic]; old != nil {
		for index, was := range old.leaders[:min(len(old.leaders), len(leaders))] {
			if was.address == leaders[index].address && was.epoch == leaders[index].epoch {
				leaders[index] = was
			}
		}
	}
	c.routes[topic] = &routes{leaders: leaders, expires: time.Now().Add(maxRouteAge)}
	return leaders, nil
}

// leaderOf gives a partition's leader, from the routes if they are still good.
func (c *Client) leaderOf(ctx context.Context, topic string, partition int32) (_ *leader, err error) {
	var leaders []*leader
	c.mu.Lock()
	if known := c.routes[topic]; known != nil && time.Now().Before(known.expires) {
		leaders = known.leaders
	}
	c.mu.Unlock()
	if partition < 0 || int(partition) >= len(leaders) || leaders[partition].address == "" {
		if leaders, err = c.lookUp(ctx, topic); err != nil {
			return nil, err
		}
	}
	if partition < 0 || int(partition) >= len(leaders) {
		return nil, fmt.Errorf("%s partition %d %w", topic, partition, ErrNoTopic)
	}
	if leaders[partition].address == "" {
		return nil, unavailable("%s has no leader", leaders[partition])
	}
	return leaders[partition], nil
}

// withLeader runs an attempt against a partition's leader, and follows it if it moves.
func withLeader[T any](ctx context.Context, c *Client, topic string, partition int32, mayPass func(error) bool, attempt func(*leader) (T, error)) (T, error) {
	return retryBriefly(ctx, mayPass, func() (result T, err error) {
		head, err := c.leaderOf(ctx, topic, partition)
		if err != nil {
			return result, err
		}
		result, err = attempt(head)
		if err != nil && ctx.Err() == nil {
			head.settled.Store(false)
			c.mu.Lock()
			c.routes[topic].expires = time.Time{}
			c.mu.Unlock()
		}
		return result, err
	})
}

// passingFor gives up at once on a missing topic, unless it has been seen.
func (c *Client) passingFor(topic string) func(error) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.routes[topic] != nil {
		return isPassingOrNew
	}
	return isPassing
}
