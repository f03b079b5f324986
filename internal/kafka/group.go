package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/system/retry"
	"github.com/fedstreamer/streamer/internal/system/wait"
)

// ErrEvicted means that the group has gone on without this member.
var ErrEvicted = errors.New("no longer a member of the consumer group")

// ErrReplaced is the ErrEvicted of a member whose Instance another process took.
var ErrReplaced = fmt.Errorf("%w: another process joined with the same instance id", ErrEvicted)

// errRejoin ends a generation that the group has left behind, or should.
var errRejoin = errors.New("the group must be joined again")

// DefaultFailoverTimeout gives the shortest session that Kafka allows by default.
const DefaultFailoverTimeout = 10 * time.Second

const (
	heartbeatsPerSession = 12
	rejoinPause          = 100 * time.Millisecond
	// leaveTimeout bounds leaving, since the broker may be down.
	leaveTimeout = 2 * time.Second
)

// GroupConfig describes a member of a consumer group. Groups use the standard
// consumer protocol, so Kafka's tools show their members and lag.
type GroupConfig struct {
	Name string
	// Instance, unless empty, makes the membership static: a process that joins
	// with it takes its predecessor's place without waiting for a timeout.
	Instance string
	Topics   []string
	// FailoverTimeout is the time within which a dead or paused member is replaced.
	FailoverTimeout time.Duration
}

// SessionTimeout is how long a silent member keeps its place.
func (g GroupConfig) SessionTimeout() time.Duration {
	return cmp.Or(g.FailoverTimeout, DefaultFailoverTimeout) * 3 / 5
}

// Assignment is a member's share for one generation.
type Assignment struct {
	Partitions map[string][]int32
	UserData   []byte
}

// Strategy decides how a group shares partitions. Its methods must not block.
type Strategy interface {
	// Name must be the same for all members.
	Name() string
	// UserData is what this member tells Assign at the next rebalance.
	UserData() []byte
	// Assign runs on one member, with the UserData of each by its id. Those
	// that it leaves out get nothing.
	Assign(members map[string][]byte, partitions map[string][]int32) map[string]Assignment
	// Assigned reports this member's share.
	Assigned(generation int32, share Assignment)
	// Alive reports that the member's session ran anew from a time. It is
	// called concurrently with the other methods.
	Alive(since time.Time)
}

// Member is one membership of a group. Heartbeats go on during a rebalance, so
// a member can keep working while the group waits for a slow one.
type Member struct {
	client   *Client
	config   GroupConfig
	strategy Strategy

	mu          sync.Mutex
	coordinator string
	identity    identity
	// offsets are those not yet committed.
	offsets map[cluster.Partition]int64
}

// identity names a member in a request.
type identity struct {
	id         string
	generation int32
	// end ends that generation, and no later one.
	end context.CancelCauseFunc
}

// NewMember prepares a membership, which Run carries out.
func (c *Client) NewMember(config GroupConfig, strategy Strategy) *Member {
	return &Member{client: c, config: config, strategy: strategy, offsets: map[cluster.Partition]int64{}}
}

// Run joins the group and stays in it, waiting out any outage. When ctx ends it
// commits the last offsets, leaves, and returns nil. It may be called once.
func (m *Member) Run(ctx context.Context) error {
	running, stop := context.WithCancelCause(ctx)
	var background sync.WaitGroup
	background.Go(func() { stop(m.keepAlive(running)) })
	background.Go(func() { stop(every(running, m.config.SessionTimeout()/heartbeatsPerSession, m.tryCommit)) })
	stop(m.followRebalances(running))
	background.Wait()

	err := context.Cause(running)
	if !errors.Is(err, ErrEvicted) {
		leaving, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
		defer cancel()
		// Failing costs only a stale lag figure, or the wait for a timeout.
		_ = m.commit(leaving)
		_ = m.leave(leaving)
	}
	if ctx.Err() != nil {
		return nil
	}
	return fmt.Errorf("consumer group %s: %w", m.config.Name, err)
}

// Commit has offsets committed soon, without waiting. The latest one wins.
func (m *Member) Commit(offsets map[cluster.Partition]int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.Copy(m.offsets, offsets)
}

// every repeats a task until it fails for good.
func every(ctx context.Context, interval time.Duration, task func(context.Context) error) error {
	for {
		if err := wait.For(ctx, interval); err != nil {
			return err
		}
		if err := task(ctx); err != nil && !isPassing(err) {
			return err
		}
	}
}

func (m *Member) keepAlive(ctx context.Context) error {
	stall := retry.Stall{What: "reach the coordinator of consumer group " + m.config.Name}
	defer stall.Note(ctx, nil)
	return every(ctx, m.config.SessionTimeout()/heartbeatsPerSession, func(ctx context.Context) error {
		return noteOutage(ctx, &stall, m.heartbeat(ctx))
	})
}

// noteOutage tells a stall whether an attempt's error is an outage, and gives the error back.
func noteOutage(ctx context.Context, stall *retry.Stall, err error) error {
	if isPassing(err) {
		stall.Note(ctx, err)
	} else {
		stall.Note(ctx, nil)
	}
	return err
}

func (m *Member) followRebalances(ctx context.Context) error {
	mayPass := func(err error) bool { return isPassing(err) || isStale(err) }
	stall := retry.Stall{What: "join consumer group " + m.config.Name}
	defer stall.Note(ctx, nil)
	for {
		err := retry.Every(rejoinPause).While(ctx, stall.What, mayPass, func() error { return m.takePart(ctx, &stall) })
		// A new member is first given its id, and then joins again with it.
		if !errors.Is(err, errRejoin) && !errors.Is(err, kafkago.MemberIDRequired) {
			return err
		}
	}
}

// takePart joins a generation, and stays until it is over. The group's leader
// ends it when partitions are added.
func (m *Member) takePart(ctx context.Context, stall *retry.Stall) error {
	generation, end := context.WithCancelCause(ctx)
	defer end(nil)
	assigned, err := m.rebalance(ctx, end)
	if noteOutage(ctx, stall, err) != nil {
		return err
	}
	if assigned != nil {
		end(every(generation, m.config.SessionTimeout(), func(ctx context.Context) error {
			now, err := m.listPartitions(ctx)
			if err == nil && !maps.EqualFunc(now, assigned, slices.Equal) {
				return errRejoin
			}
			return err
		}))
	}
	<-generation.Done()
	return context.Cause(generation)
}

func isStale(err error) bool {
	return errors.Is(err, kafkago.RebalanceInProgress) || errors.Is(err, kafkago.IllegalGeneration)
}

func (m *Member) currentIdentity() identity {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.identity
}

func (m *Member) listPartitions(ctx context.Context) (map[string][]int32, error) {
	all := map[string][]int32{}
	for _, topic := range m.config.Topics {
		partitions, err := m.client.Partitions(ctx, topic)
		if err == nil {
			all[topic] = partitions
		} else if !errors.Is(err, ErrNoTopic) {
			return nil, err
		}
	}
	return all, nil
}
