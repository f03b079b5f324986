package kafka

import (
	"context"

	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/kafka/election"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/sources"
)

// groupElection is an Election in the consumer group named after the pipeline.
type groupElection struct{ group *election.Election }

func newElection(client *kafka.Client, config Config) store.Election {
	return groupElection{election.New(client, election.Config{
		Group: config.Name, Instance: config.Instance, Topics: config.Topics,
		FailoverTimeout: config.FailoverTimeout, Logger: config.Logger,
	})}
}

func (e groupElection) Campaign(ctx context.Context) (store.Lease, error) {
	lease, err := e.group.Campaign(ctx)
	if err != nil {
		return nil, err
	}
	return groupLease{lease}, nil
}

type groupLease struct{ *election.Lease }

func (l groupLease) ShowProgress(offsets map[sources.Partition]int64) {
	converted := make(map[kafka.TopicPartition]int64, len(offsets))
	for partition, offset := range offsets {
		converted[kafka.TopicPartition{Topic: partition.Topic, Partition: partition.Index}] = offset
	}
	l.Lease.ShowProgress(converted)
}
