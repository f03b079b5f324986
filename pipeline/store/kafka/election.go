package kafka

import (
	"context"

	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/kafka/election"
	"github.com/fedstreamer/streamer/pipeline/store"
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
	return lease, nil
}
