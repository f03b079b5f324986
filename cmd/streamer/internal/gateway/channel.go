package gateway

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/kafka/releases"
	"github.com/fedstreamer/streamer/internal/system/retry"
	"github.com/fedstreamer/streamer/internal/system/wait"
)

const followPause = 200 * time.Millisecond

// follower keeps up with the newest value of a topic of releases or plans.
type follower struct {
	server *Server
	// topic is empty if the pipeline has none.
	topic  string
	reader *releases.Reader
	put    func(context.Context, releases.Release) error
	// reset is told that what was read before may be another pipeline's, and whether the topic is empty.
	reset func(ctx context.Context, empty bool) error
}

// load reads the newest value, if there is one.
func (f *follower) load(ctx context.Context) error {
	if f.topic == "" {
		return nil
	}
	if err := f.reload(ctx); !errors.Is(err, kafka.ErrNoTopic) {
		return err
	}
	return nil
}

// reload trusts nothing that was read before, since the topics may have been replaced
// by those of a pipeline that is at a lower round.
func (f *follower) reload(ctx context.Context) error {
	_, found, err := releases.Newest(ctx, f.server.kafka, f.topic)
	if err != nil {
		return err
	}
	if err := f.reset(ctx, !found); err != nil {
		// These settings have just worked, so the trouble will pass.
		return fmt.Errorf("%w: %w", kafka.ErrUnavailable, err)
	}
	f.reader = releases.NewReader(f.server.kafka, f.topic)
	if !found {
		return nil
	}
	return f.next(ctx)
}

func (f *follower) next(ctx context.Context) error {
	return f.reader.Try(ctx, true, func(next releases.Release) error { return f.put(ctx, next) })
}

// follow ends with ctx, or with a fault that will not pass.
func (f *follower) follow(ctx context.Context) (err error) {
	mayPass := func(err error) bool {
		return kafka.IsOutOfRange(err) || errors.Is(err, kafka.ErrNoTopic) || errors.Is(err, kafka.ErrUnavailable)
	}
	for f.topic != "" && err == nil && ctx.Err() == nil {
		step := f.next
		if f.reader == nil {
			step = f.reload
		}
		err = retry.Every(followPause).While(ctx, "follow "+f.topic, mayPass, func() error {
			err := step(ctx)
			step = f.reload
			return err
		})
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// channel is a topic of models, and the releases of it that are at hand.
type channel struct {
	follower
	cache *releaseCache
	// reading is held while an older release is read.
	reading *semaphore.Weighted
	// onReload, unless nil, is called when the topic may be another pipeline's.
	onReload func(context.Context) error

	// A channel that may never be used is followed once demanded is closed. loaded is
	// closed when it has first been read.
	demanded, loaded chan struct{}
	demandOnce       sync.Once
}

func (s *Server) newChannel(topic string) *channel {
	c := &channel{
		cache: &releaseCache{changed: make(chan struct{})}, reading: semaphore.NewWeighted(1),
		demanded: make(chan struct{}), loaded: make(chan struct{}),
	}
	put := func(_ context.Context, next releases.Release) error { return c.cache.put(next.Round, next.Data) }
	c.follower = follower{server: s, topic: topic, reset: c.forget, put: put}
	return c
}

func (c *channel) forget(ctx context.Context, empty bool) error {
	c.cache.forgetOlder()
	if empty {
		c.cache.replace(nil)
	}
	if c.onReload == nil {
		return nil
	}
	return c.onReload(ctx)
}

// demand waits until the channel has been read.
func (c *channel) demand(ctx context.Context) error {
	c.demandOnce.Do(func() { close(c.demanded) })
	select {
	case <-c.loaded:
		return nil
	case <-time.After(probeTimeout):
		return unavailable("the gateway cannot read topic %s; its log says why", c.topic)
	case <-ctx.Done():
		return errHangUp
	}
}

// followStable never fails, since a gateway may have no right to a topic that its pipeline does not use.
func (s *Server) followStable(ctx context.Context) error {
	if !s.intake.Promotes {
		select {
		case <-s.stable.demanded:
		case <-ctx.Done():
			return nil
		}
	}
	markLoaded := sync.OnceFunc(func() { close(s.stable.loaded) })
	for {
		err := s.stable.load(ctx)
		if err == nil {
			markLoaded()
			err = s.stable.follow(ctx)
		}
		if err != nil && ctx.Err() == nil {
			s.warn("cannot follow the stable channel", err)
		}
		if wait.For(ctx, probeEvery) != nil {
			return nil
		}
	}
}
