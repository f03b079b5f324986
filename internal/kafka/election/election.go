// Package election chooses one owner among the members of a Kafka consumer group.
package election

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/fedstreamer/streamer/internal/kafka"
)

// DefaultFailoverTimeout gives the shortest session that Kafka allows by default.
const DefaultFailoverTimeout = 10 * time.Second

// Config describes one process's part in an election.
type Config struct {
	// Group is the consumer group's name.
	Group string
	// Instance, unless empty, is an id that no other running process has. A
	// restart with the same id takes over at once after a crash.
	Instance string
	// Topics are assigned to the owner, so that Kafka's tools show its lag.
	Topics []string
	// FailoverTimeout is the time within which a dead or paused owner is
	// replaced. Three fifths of it are the group's session timeout.
	FailoverTimeout time.Duration
	Logger          *slog.Logger
}

// Election is one process's part in an election.
type Election struct {
	client *kafka.Client
	config Config
	// instanceShared is set once another process has turned up with our Instance.
	instanceShared atomic.Bool
}

// New prepares an election, without joining it.
func New(client *kafka.Client, config Config) *Election {
	config.FailoverTimeout = cmp.Or(config.FailoverTimeout, DefaultFailoverTimeout)
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	return &Election{client: client, config: config}
}

// Campaign waits until this process is the owner, through any outage. It never
// unseats a live owner. The lease outlives ctx.
func (e *Election) Campaign(ctx context.Context) (*Lease, error) {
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
			if err := lease.reason(); !errors.Is(err, ErrLost) {
				return nil, err
			}
		}
	}
}

func (e *Election) join(ctx context.Context) *Lease {
	group := kafka.GroupConfig{Name: e.config.Group, Topics: e.config.Topics, SessionTimeout: e.config.FailoverTimeout * 3 / 5}
	if !e.instanceShared.Load() {
		group.Instance = e.config.Instance
	}
	ctx, leave := context.WithCancel(ctx)
	lease := newLease(group.SessionTimeout, leave)
	lease.member = e.client.NewMember(group, &ownerStrategy{lease: lease, logger: e.config.Logger.With("group", group.Name)})
	go func() {
		defer close(lease.left)
		err := lease.member.Run(ctx)
		if errors.Is(err, kafka.ErrReplaced) {
			// Keeping the id would have the two unseat each other for ever.
			e.instanceShared.Store(true)
			e.config.Logger.Warn("another process uses this one's instance id; was the state folder copied?", "group", group.Name)
		}
		if errors.Is(err, kafka.ErrEvicted) {
			err = lost(err.Error())
		}
		lease.end(err)
	}()
	return lease
}
