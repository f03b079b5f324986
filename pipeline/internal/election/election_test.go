package election_test

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/testkit/kafkatest"
	"github.com/fedstreamer/streamer/pipeline/internal/election"
	"github.com/fedstreamer/streamer/pipeline/store"
)

var failover = kafkatest.Failover(2500 * time.Millisecond)

// hang is how long anything may take before the test calls it stuck.
const hang = time.Minute

// group is a consumer group, with a topic of two partitions under the same name.
type group struct {
	t       *testing.T
	name    string
	cluster cluster.Config
	// fake is nil on real Kafka.
	fake  *kfake.Cluster
	admin *kgo.Client
}

func newGroup(t *testing.T) *group {
	if !kafkatest.Real() {
		return newFakeGroup(t)
	}
	return (&group{cluster: kafkatest.Cluster(t)}).open(t)
}

func newFakeGroup(t *testing.T) *group {
	fake, err := kfake.NewCluster(kfake.GroupMinSessionTimeout(100 * time.Millisecond))
	require.NoError(t, err)
	t.Cleanup(fake.Close)
	return (&group{fake: fake, cluster: cluster.Config{Brokers: fake.ListenAddrs()}}).open(t)
}

func (g *group) open(t *testing.T) *group {
	g.t, g.name = t, kafkatest.Name(t)
	require.NoError(t, g.dial().EnsureTopic(t.Context(), kafka.Topic{Name: g.name, Partitions: 2}))
	var err error
	g.admin, err = kgo.NewClient(kgo.SeedBrokers(g.cluster.Brokers...))
	require.NoError(t, err)
	t.Cleanup(g.admin.Close)
	return g
}

func (g *group) dial() *kafka.Client {
	client, err := kafka.Dial(g.t.Context(), g.cluster)
	require.NoError(g.t, err)
	g.t.Cleanup(func() { client.Close() })
	return client
}

// candidate is a process that campaigns. Closing its client is a crash.
type candidate struct {
	*election.Election
	t        *testing.T
	client   *kafka.Client
	withdraw context.CancelFunc
	done     chan struct{}
	lease    store.Lease
	err      error
}

func newElection(client *kafka.Client, name, instance string, timeout time.Duration) *election.Election {
	group := kafka.GroupConfig{Name: name, Instance: instance, Topics: []string{name}, FailoverTimeout: timeout}
	return &election.Election{Client: client, Group: group, Logger: slog.New(slog.DiscardHandler)}
}

func (g *group) campaign(instance string, timeout time.Duration) *candidate {
	c := &candidate{t: g.t, client: g.dial()}
	c.Election = newElection(c.client, g.name, instance, timeout)
	return c.again()
}

func (c *candidate) again() *candidate {
	ctx, cancel := context.WithTimeout(c.t.Context(), hang)
	next := &candidate{Election: c.Election, t: c.t, client: c.client, withdraw: cancel, done: make(chan struct{})}
	go func() {
		defer close(next.done)
		defer cancel()
		next.lease, next.err = next.Campaign(ctx)
	}()
	c.t.Cleanup(func() {
		if <-next.done; next.lease != nil {
			next.lease.Resign()
		}
	})
	return next
}

func (c *candidate) wins() store.Lease {
	c.t.Helper()
	<-c.done
	require.NoError(c.t, c.err)
	require.NoError(c.t, c.lease.Confirm(c.t.Context()))
	return c.lease
}

func isClosed(channel <-chan struct{}) bool {
	select {
	case <-channel:
		return true
	default:
		return false
	}
}

// settles waits for a stable group with these many members and assigned
// partitions, and checks that one member has them all.
func (g *group) settles(members, partitions int) {
	g.t.Helper()
	require.Eventually(g.t, func() bool {
		answer, err := (&kmsg.DescribeGroupsRequest{Groups: []string{g.name}}).RequestWith(g.t.Context(), g.admin)
		if err != nil || answer.Groups[0].State != "Stable" || len(answer.Groups[0].Members) != members {
			return false
		}
		var shares []int
		for _, member := range answer.Groups[0].Members {
			var assignment kmsg.ConsumerMemberAssignment
			if assignment.ReadFrom(member.MemberAssignment) == nil && len(assignment.Topics) > 0 {
				shares = append(shares, len(assignment.Topics[0].Partitions))
			}
		}
		return answer.Groups[0].ProtocolType == "consumer" && len(shares) == 1 && shares[0] == partitions
	}, hang, 20*time.Millisecond)
}

func (g *group) committed() int64 {
	request := &kmsg.OffsetFetchRequest{Group: g.name, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: g.name, Partitions: []int32{1}}}}
	answer, err := request.RequestWith(g.t.Context(), g.admin)
	require.NoError(g.t, err)
	return answer.Topics[0].Partitions[0].Offset
}

func TestOneOfManyWins(t *testing.T) {
	t.Parallel()
	g := newGroup(t)
	candidates := []*candidate{g.campaign("", failover), g.campaign("", failover), g.campaign("c", failover), g.campaign("d", failover)}
	g.settles(4, 2)
	time.Sleep(failover / 10)
	owners := 0
	for _, c := range candidates {
		if isClosed(c.done) && c.lease.Confirm(t.Context()) == nil {
			owners++
		}
	}
	require.Equal(t, 1, owners)
}

func TestStandbysNeitherUnseatNorStallTheOwner(t *testing.T) {
	t.Parallel()
	g := newGroup(t)
	lease := g.campaign("a", failover).wins()
	crashing, leaving := g.campaign("b", failover*3/2), g.campaign("z", failover)
	g.settles(3, 2)

	// The rebalance now waits for the crashed one for longer than a lease is fresh.
	crashing.client.Close()
	leaving.withdraw()
	noWaiting, cancel := context.WithCancel(t.Context())
	cancel()
	for range 20 {
		require.NoError(t, lease.Confirm(noWaiting))
		time.Sleep(failover / 25)
	}
	g.settles(1, 2)
	require.NoError(t, lease.Confirm(t.Context()))
	require.ErrorIs(t, leaving.err, context.Canceled)
}

func TestResigningFlushesProgressAndHandsOver(t *testing.T) {
	t.Parallel()
	g := newGroup(t)
	// The session is too long to wait out, and so is the time between commits.
	lease := g.campaign("a", 5*hang).wins()
	for offset := range int64(10) {
		lease.ShowProgress(map[cluster.Partition]int64{{Topic: g.name, Index: 1}: offset})
	}
	lease.Resign()
	require.ErrorIs(t, lease.Confirm(t.Context()), election.ErrLost)
	require.True(t, isClosed(lease.Lost()))
	require.EqualValues(t, 9, g.committed())

	lease = g.campaign("", failover).wins()
	lease.ShowProgress(map[cluster.Partition]int64{{Topic: g.name, Index: 1}: 20})
	require.Eventually(t, func() bool { return g.committed() == 20 }, hang, 20*time.Millisecond)
}

func TestARestartDoesNotWaitOutItsPredecessor(t *testing.T) {
	t.Parallel()
	g := newGroup(t)
	for range 3 {
		owner := g.campaign("same", 5*hang)
		owner.wins()
		owner.client.Close()
	}
}

func TestTwinsWithOneInstanceDoNotFight(t *testing.T) {
	t.Parallel()
	g := newGroup(t)
	first := g.campaign("same", failover)
	old := first.wins()
	lease := g.campaign("same", failover).wins()
	<-old.Lost()
	old.Resign()
	first = first.again()
	g.settles(2, 2)
	require.NoError(t, lease.Confirm(t.Context()))
	require.False(t, isClosed(first.done))
}

func TestNewPartitionsGoToTheOwner(t *testing.T) {
	t.Parallel()
	g := newGroup(t)
	lease := g.campaign("", failover).wins()
	request := kmsg.NewPtrCreatePartitionsRequest()
	request.Topics = []kmsg.CreatePartitionsRequestTopic{{Topic: g.name, Count: 3}}
	_, err := request.RequestWith(t.Context(), g.admin)
	require.NoError(t, err)
	g.settles(1, 3)
	require.NoError(t, lease.Confirm(t.Context()))
}

func TestConfirmWaitsOutAnOutage(t *testing.T) {
	t.Parallel()
	g := newFakeGroup(t)
	lease := g.campaign("", failover*2).wins()
	outage := g.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Heartbeat}, Err: kerr.CoordinatorNotAvailable, Count: -1})
	noWaiting, cancel := context.WithCancel(t.Context())
	cancel()
	require.Eventually(t, func() bool { return lease.Confirm(noWaiting) != nil }, hang, 5*time.Millisecond)
	require.False(t, isClosed(lease.Lost()))
	outage.Remove()
	require.NoError(t, lease.Confirm(t.Context()))

	g.fake.Close()
	require.Eventually(t, func() bool { return lease.Confirm(noWaiting) != nil }, hang, 5*time.Millisecond)
	require.ErrorIs(t, lease.Confirm(noWaiting), context.Canceled)
	require.False(t, isClosed(lease.Lost()))
}

func TestRefusalsNameTheirCause(t *testing.T) {
	t.Parallel()
	g := newFakeGroup(t)
	refusal := func(timeout time.Duration) error {
		c := g.campaign("", timeout)
		<-c.done
		return c.err
	}
	require.ErrorContains(t, refusal(50*time.Millisecond), "group.min.session.timeout.ms")
	g.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.JoinGroup}, Err: kerr.GroupAuthorizationFailed})
	require.ErrorContains(t, refusal(failover), "consumer group "+g.name+": access denied")

	stranger, err := kgo.NewClient(kgo.SeedBrokers(g.cluster.Brokers...), kgo.ConsumerGroup(g.name), kgo.ConsumeTopics(g.name))
	require.NoError(t, err)
	defer stranger.Close()
	g.settles(1, 2)
	require.ErrorContains(t, refusal(failover), "other consumers use this group")
}
