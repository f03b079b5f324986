// Package election chooses one owner among the members of a Kafka consumer group.
package election

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"

	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/pipeline/store"
)

// Election is one process's part in an election.
type Election struct {
	Client *kafka.Client
	// Group's Topics are assigned to the owner, so that Kafka's tools show its lag.
	// No other running process may have its Instance.
	Group  kafka.GroupConfig
	Logger *slog.Logger
	// instanceShared is set once another process has turned up with our Instance.
	instanceShared atomic.Bool
}

// Campaign waits until this process is the owner, through any outage. It never
// unseats a live owner. The lease outlives ctx.
func (e *Election) Campaign(ctx context.Context) (store.Lease, error) {
	for {
		lease := e.join(context.WithoutCancel(ctx))
		select {
		case <-lease.won:
			return lease, nil
		case <-ctx.Done():
			lease.Resign()
			return nil, ctx.Err()
		case <-lease.left:
			// A standby that was paused for too long just joins again.
			if err := context.Cause(lease.term); !errors.Is(err, ErrLost) {
				return nil, err
			}
		}
	}
}

func (e *Election) join(ctx context.Context) *Lease {
	group := e.Group
	if e.instanceShared.Load() {
		group.Instance = ""
	}
	lease, logger := newLease(ctx, group.SessionTimeout()), e.Logger.With("group", group.Name)
	lease.member = e.Client.NewMember(group, &ownerStrategy{lease: lease, logger: logger})
	go func() {
		defer close(lease.left)
		err := lease.member.Run(lease.term)
		if errors.Is(err, kafka.ErrReplaced) {
			// Keeping the id would have the two unseat each other for ever.
			e.instanceShared.Store(true)
			logger.Warn("another process uses this one's instance id; was the state folder copied?")
		}
		if errors.Is(err, kafka.ErrEvicted) {
			err = lost(err.Error())
		}
		lease.end(err)
	}()
	return lease
}
