package pipeline

import (
	"context"

	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/kafka/election"
	"github.com/fedstreamer/streamer/sources"
)

// kafkaElection is an Election in the consumer group named after the pipeline.
type kafkaElection struct{ group *election.Election }

func newKafkaElection(client *kafka.Client, config KafkaStoresConfig) Election {
	return kafkaElection{election.New(client, election.Config{
		Group: config.Name, Instance: config.Instance, Topics: config.Topics,
		FailoverTimeout: config.FailoverTimeout, Logger: config.Logger,
	})}
}

func (e kafkaElection) Campaign(ctx context.Context) (Lease, error) {
	lease, err := e.group.Campaign(ctx)
	if err != nil {
		return nil, err
	}
	return kafkaLease{lease}, nil
}

type kafkaLease struct{ *election.Lease }

func (l kafkaLease) ShowProgress(offsets map[sources.Partition]int64) {
	converted := make(map[kafka.TopicPartition]int64, len(offsets))
	for partition, offset := range offsets {
		converted[kafka.TopicPartition{Topic: partition.Topic, Partition: partition.Index}] = offset
	}
	l.Lease.ShowProgress(converted)
}
