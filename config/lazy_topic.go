package config

import (
	"context"
	"sync"

	"github.com/fedstreamer/streamer/sinks"
)

// lazyTopic is a sinks.Topic that is made at its first use.
type lazyTopic struct {
	config sinks.TopicConfig
	mutex  sync.Mutex
	topic  *sinks.Topic
}

var (
	_ sinks.Perishable = (*lazyTopic)(nil)
	_ sinks.ModelSink  = (*lazyTopic)(nil)
)

func (l *lazyTopic) open(ctx context.Context) (_ *sinks.Topic, err error) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.topic == nil {
		l.topic, err = sinks.NewTopic(ctx, l.config)
	}
	return l.topic, err
}

func (l *lazyTopic) Release(ctx context.Context, value, key any) error {
	topic, err := l.open(ctx)
	if err != nil {
		return err
	}
	return topic.Release(ctx, value, key)
}

func (l *lazyTopic) Highest(ctx context.Context) (key int64, found bool, err error) {
	topic, err := l.open(ctx)
	if err != nil {
		return 0, false, err
	}
	return topic.Highest(ctx)
}

func (l *lazyTopic) Holds(ctx context.Context, key int64) (bool, error) {
	topic, err := l.open(ctx)
	if err != nil {
		return false, err
	}
	return topic.Holds(ctx, key)
}

func (*lazyTopic) HoldsModels() {}

func (l *lazyTopic) close() error {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.topic == nil {
		return nil
	}
	return l.topic.Close()
}
