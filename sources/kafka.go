package sources

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/kafka"
)

// KafkaConfig says which topics to read.
type KafkaConfig struct {
	Cluster cluster.Config
	Topics  []string
	// Partitions is the size of a topic that has to be created. The default is 4.
	Partitions int
	// ReadOnly makes a missing topic an error, in place of creating it.
	ReadOnly bool
}

// Kafka is a Source that reads the committed records of Kafka topics, and
// verifies their checksums.
//
// A producer's batch may hold 262,144 records and as many headers, and may
// decompress to 64 MiB. One that is larger, or cannot be unpacked, is read as a
// single Record with a Fault, at the batch's last offset. If a batch expands to
// more than 2 MiB plus 1,024 times its stored size, its largest records have a Fault.
type Kafka struct {
	handle
	client *kafka.Client
	topics []string
}

type handle = kafka.Handle

var _ Checker = (*Kafka)(nil)

func kafkaOf(client *kafka.Client, topics ...string) *Kafka {
	beside := func(topic string) any { return kafkaOf(client, topic) }
	return &Kafka{kafka.NewHandle(kafka.Access{Client: client, Topics: topics, Beside: beside}), client, topics}
}

// NewKafka connects, and creates the topics that are missing, with the broker's timestamps.
func NewKafka(ctx context.Context, config KafkaConfig) (*Kafka, error) {
	if len(config.Topics) == 0 {
		return nil, errors.New("a Kafka source needs a topic")
	}
	if config.Partitions < 0 {
		return nil, fmt.Errorf("a topic cannot have %d partitions", config.Partitions)
	}
	client, err := kafka.Dial(ctx, config.Cluster)
	if err != nil {
		return nil, err
	}
	source := kafkaOf(client, slices.Compact(slices.Sorted(slices.Values(config.Topics)))...)
	for _, topic := range source.topics {
		if config.ReadOnly {
			_, err = client.Partitions(ctx, topic)
		} else {
			err = client.EnsureTopic(ctx, kafka.Topic{Name: topic, Partitions: cmp.Or(config.Partitions, kafka.DefaultPartitions)})
		}
		if err != nil {
			return nil, errors.Join(err, client.Close())
		}
	}
	return source, nil
}

// Check implements Checker. It refuses a compacted topic, unless SkipDeleted is set.
func (k *Kafka) Check(ctx context.Context, needs Needs) error {
	logger := cmp.Or(needs.Logger, slog.Default())
	for _, topic := range k.topics {
		// A played topic needs its records' own timestamps. A failure here only costs a needless warning.
		played, _ := k.client.WasPlayed(ctx, topic)
		settings, err := k.client.CheckTopic(ctx, topic, kafka.Needs{MayCompact: true, BrokerTime: !played, Retention: needs.Retention}, logger)
		if err != nil {
			return err
		}
		if !settings.Compacted() {
			continue
		}
		fix := k.client.AlterCommand(topic, "cleanup.policy=delete")
		if !needs.SkipDeleted {
			return fmt.Errorf("topic %s is compacted, so a client's update deletes its earlier ones, read or not: run %s, "+
				"or set source.skip_deleted to go on without them", topic, fix)
		}
		logger.WarnContext(ctx, "the topic is compacted, so updates may be deleted before they count or are replayed", "topic", topic, "fix", fix)
	}
	return nil
}

// Retention implements Expiring. It gives the shortest retention.ms of the topics.
func (k *Kafka) Retention(ctx context.Context) (shortest time.Duration, err error) {
	for _, topic := range k.topics {
		var settings kafka.Settings
		if settings, err = k.client.TopicConfig(ctx, topic); err != nil {
			return 0, err
		}
		millis, limited := settings.Limit("retention.ms")
		// A Duration holds about 290 years.
		if !limited || millis > math.MaxInt64/int64(time.Millisecond) {
			continue
		}
		if period := time.Duration(millis) * time.Millisecond; shortest == 0 || period < shortest {
			shortest = period
		}
	}
	return shortest, nil
}

// Bounds implements Source. It asks the cluster each time, so it shows
// partitions that were added since the last call.
func (k *Kafka) Bounds(ctx context.Context) (map[Partition]Bounds, error) {
	all := map[Partition]Bounds{}
	for _, topic := range k.topics {
		partitions, err := k.client.BoundsWithHeld(ctx, topic)
		if err != nil {
			return nil, err
		}
		for index, bounds := range partitions {
			all[Partition{Topic: topic, Index: index}] = bounds
		}
	}
	return all, nil
}

// Read implements Source.
func (k *Kafka) Read(ctx context.Context, request Request) (*Batch, error) {
	batch, err := k.client.Fetch(ctx, kafka.FetchRequest{
		Topic: request.Partition.Topic, Partition: request.Partition.Index,
		Offset: request.Offset, MaxBytes: request.maxBytes(), Wait: request.Wait, LimitExpansion: !request.Admitted,
	})
	if err != nil {
		return nil, err
	}
	return &Batch{Records: batch.Records, Next: batch.Next, End: batch.End, Size: batch.Size, BrokerTime: batch.BrokerTime, Release: batch.Release}, nil
}

// Close ends the connections, and with them any Read in progress.
func (k *Kafka) Close() error { return k.client.Close() }
