package config

import (
	"context"
	"fmt"
	"slices"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/kafka"
)

// CheckNotOwn refuses a topic that the pipeline reads or writes, under any address of its cluster.
// If that cluster cannot be reached, it refuses a topic of such a name that holds records.
func (c *Config) CheckNotOwn(ctx context.Context, other cluster.Config, topic string, options Options) error {
	if !c.needsBroker() || !slices.Contains(c.topics(), topic) {
		return nil
	}
	client, err := kafka.Dial(ctx, other)
	if err != nil {
		return err
	}
	defer client.Close()
	same, err := c.isOn(ctx, client, options)
	if same {
		return fmt.Errorf("topic %s on this cluster is the pipeline's own: name another topic or cluster", topic)
	}
	if err != nil && holdsRecords(ctx, client, topic) {
		return fmt.Errorf("topic %s holds records and may be the pipeline's own, whose cluster cannot be asked: %w", topic, err)
	}
	return ctx.Err()
}

func (c *Config) isOn(ctx context.Context, other *kafka.Client, options Options) (bool, error) {
	connection, err := Connect(ctx, c, options)
	if err != nil {
		return false, err
	}
	defer connection.Close()
	own, err := kafka.Dial(ctx, connection.Cluster)
	if err != nil {
		return false, err
	}
	defer own.Close()
	return own.SameCluster(ctx, other)
}

func holdsRecords(ctx context.Context, client *kafka.Client, topic string) bool {
	// A topic that cannot be asked cannot be written to either.
	held, _ := client.Bounds(ctx, topic)
	for _, bounds := range held {
		if bounds.End > 0 {
			return true
		}
	}
	return false
}
