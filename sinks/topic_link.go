package sinks

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/kafka"
)

// topicLink is a sink's connection to a topic, which it creates whenever that is missing.
type topicLink struct {
	client *kafka.Client
	topic  kafka.Topic
	logger *slog.Logger

	mu sync.Mutex
	// closed is not guarded by mu, so that Close does not wait for a release.
	closed atomic.Bool
}

func openTopicLink(ctx context.Context, brokers cluster.Config, logger *slog.Logger, topic kafka.Topic) (*topicLink, error) {
	if err := kafka.CheckTopicName(topic.Name); err != nil {
		return nil, err
	}
	client, err := kafka.Dial(ctx, brokers)
	if err != nil {
		return nil, err
	}
	topic.Logger = logger
	if err := client.EnsureTopic(ctx, topic); err != nil {
		return nil, errors.Join(err, client.Close())
	}
	return &topicLink{client: client, topic: topic, logger: logger}, nil
}

// withTopic calls use under mu, and makes the topic again if somebody has deleted it.
func (l *topicLink) withTopic(ctx context.Context, use func() error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed.Load() {
		return fmt.Errorf("topic %s: %w", l.topic.Name, ErrClosed)
	}
	if err := use(); !errors.Is(err, kafka.ErrNoTopic) {
		return err
	}
	l.logger.WarnContext(ctx, "The release topic is gone; creating it again", "topic", l.topic.Name)
	if err := l.client.EnsureTopic(ctx, l.topic); err != nil {
		return err
	}
	return use()
}

func (l *topicLink) disconnect() error {
	l.closed.Store(true)
	return l.client.Close()
}
