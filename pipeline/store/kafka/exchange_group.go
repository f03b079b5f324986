package kafka

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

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
		Name: e.config.Name + ".workers", Topics: e.config.Topics, SessionTimeout: e.config.FailoverTimeout * 3 / 5,
	}, spread)
	membership, leave := context.WithCancel(ctx)
	left := make(chan error, 1)
	go func() { left <- member.Run(membership) }()
	defer leave()

	var current *runningShift
	for {
		select {
		case err := <-left:
			current.stop()
			return err
		case <-current.ended():
			leave()
			leaveErr := <-left
			if ctx.Err() != nil {
				return nil
			}
			return errors.Join(current.err, leaveErr)
		case partitions := <-spread.Shares():
			if current != nil && slices.Equal(partitions, current.partitions) {
				continue
			}
			current.stop()
			current = startShift(ctx, work, store.Shift{
				Worker: processName(), Partitions: partitions,
				ShowProgress: func(partition sources.Partition, offset int64) {
					member.Commit(map[sources.Partition]int64{partition: offset})
				},
			})
		}
	}
}

func processName() string {
	// A name is only for the logs, so it may lack the host.
	host, _ := os.Hostname()
	return fmt.Sprintf("%s/%d", host, os.Getpid())
}

// runningShift is a call of Share's work. Its methods also take nil, for none.
type runningShift struct {
	partitions []sources.Partition
	cancel     context.CancelFunc
	// err is set once done is closed.
	done chan struct{}
	err  error
}

func startShift(ctx context.Context, work func(context.Context, store.Shift) error, shift store.Shift) *runningShift {
	ctx, cancel := context.WithCancel(ctx)
	running := &runningShift{partitions: shift.Partitions, cancel: cancel, done: make(chan struct{})}
	go func() {
		defer cancel()
		defer close(running.done)
		running.err = work(ctx, shift)
	}()
	return running
}

func (r *runningShift) ended() <-chan struct{} {
	if r == nil {
		return nil
	}
	return r.done
}

func (r *runningShift) stop() {
	if r != nil {
		r.cancel()
		<-r.done
	}
}
