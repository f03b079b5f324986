package kafka

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/sources"
)

// Share takes part in the workers' group, and joins again after an eviction.
func (e *Exchange) Share(ctx context.Context, work func(context.Context, store.Shift) error) error {
	for {
		err := e.shareWhileMember(ctx, work)
		if !errors.Is(err, kafka.ErrEvicted) {
			return err
		}
		e.config.Logger.Warn("the other workers went on without this one; joining them again")
	}
}

func (e *Exchange) shareWhileMember(ctx context.Context, work func(context.Context, store.Shift) error) error {
	spread := kafka.NewSpread()
	member := e.client.NewMember(kafka.GroupConfig{
		Name: e.config.Name + ".workers", Topics: e.config.Topics, FailoverTimeout: e.config.FailoverTimeout,
	}, spread)
	left, leave := start(ctx, member.Run)
	defer leave()

	shift := store.Shift{Worker: processName(), ShowProgress: func(partition sources.Partition, offset int64) {
		member.Commit(map[sources.Partition]int64{partition: offset})
	}}
	// worked is nil until the first share.
	var worked <-chan error
	stopWork := func() {}
	for {
		select {
		case err := <-left:
			stopWork()
			return err
		case err := <-worked:
			leave()
			if ctx.Err() != nil {
				return nil
			}
			return errors.Join(err, <-left)
		case partitions := <-spread.Shares():
			if worked != nil && slices.Equal(partitions, shift.Partitions) {
				continue
			}
			stopWork()
			shift.Partitions = partitions
			worked, stopWork = start(ctx, func(ctx context.Context) error { return work(ctx, shift) })
		}
	}
}

func processName() string {
	// A name is only for the logs, so it may lack the host.
	host, _ := os.Hostname()
	return fmt.Sprintf("%s/%d", host, os.Getpid())
}

// start runs a task in the background. Stop cancels it and waits for it to end.
func start(ctx context.Context, task func(context.Context) error) (result <-chan error, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	ended := make(chan error, 1)
	var running sync.WaitGroup
	running.Go(func() {
		defer cancel()
		ended <- task(ctx)
	})
	return ended, func() {
		cancel()
		running.Wait()
	}
}
