package kafka_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/kafka"
)

type limits map[kmsg.Key]int16

// newLimitedFake takes no request in a version above its limit.
func newLimitedFake(t *testing.T, newest limits) (*kfake.Cluster, cluster.Config) {
	versions := kversion.Stable()
	for key, version := range newest {
		versions.SetMaxKeyVersion(key.Int16(), version)
	}
	fake, config := newFake(t, kfake.MaxVersions(versions), kfake.NumBrokers(2))
	fake.Control(func(request kmsg.Request) (kmsg.Response, error, bool) {
		if version, limited := newest[kmsg.Key(request.Key())]; limited && request.GetVersion() > version {
			t.Errorf("%s was sent in version %d", kmsg.NameForKey(request.Key()), request.GetVersion())
		}
		return nil, nil, false
	})
	return fake, config
}

func TestOlderBrokers(t *testing.T) {
	for name, newest := range map[string]limits{
		"produce 7, fetch 6, metadata 5": {kmsg.Produce: 7, kmsg.Fetch: 6, kmsg.Metadata: 5},
		"leader epochs only in fetches":  {kmsg.Fetch: 10, kmsg.Metadata: 6},
		"the oldest versions": {
			kmsg.Produce: 3, kmsg.Fetch: 4, kmsg.ListOffsets: 2, kmsg.DeleteRecords: 0, kmsg.Metadata: 4, kmsg.CreateTopics: 0,
			kmsg.DescribeConfigs: 0, kmsg.FindCoordinator: 0, kmsg.JoinGroup: 1, kmsg.SyncGroup: 0, kmsg.Heartbeat: 0,
			kmsg.LeaveGroup: 0, kmsg.OffsetCommit: 2, kmsg.DescribeGroups: 0,
		},
	} {
		t.Run(name, func(t *testing.T) {
			fake, config := newLimitedFake(t, newest)
			l, large := newLogIn(t, config), strings.Repeat("x", 500_000)
			l.add(text("a"), text("b"))
			require.NoError(t, fake.MoveTopicPartition(l.topic, 0, 1-fake.LeaderFor(l.topic, 0)))
			require.Equal(t, []string{"a", "b"}, l.values(0))
			l.add(text(large))
			require.NoError(t, l.DeleteBefore(t.Context(), l.topic, 0, 1))
			require.Equal(t, []string{"b", large}, l.values(kafka.FromStart))
			settings, err := l.TopicConfig(t.Context(), l.topic)
			require.NoError(t, err)
			require.Contains(t, settings, "cleanup.policy")
			requireGroupWorks(l)
		})
	}
}

func requireGroupWorks(l log) {
	t, spread := l.t, kafka.NewSpread()
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	member := l.NewMember(kafka.GroupConfig{Name: l.topic, Topics: []string{l.topic}}, spread)
	ended := make(chan error, 1)
	go func() { ended <- member.Run(ctx) }()
	select {
	case share := <-spread.Shares():
		require.Equal(t, []cluster.Partition{{Topic: l.topic}}, share)
	case err := <-ended:
		require.FailNow(t, "the member stopped", err)
	}
	members, err := l.GroupSize(t.Context(), l.topic)
	require.NoError(t, err)
	require.Equal(t, 1, members)
	leave()
	require.NoError(t, <-ended)
	members, err = l.GroupSize(t.Context(), l.topic)
	require.NoError(t, err)
	require.Zero(t, members)
}

func TestAnOlderFetchHidesAbortedRecords(t *testing.T) {
	_, config := newLimitedFake(t, limits{kmsg.Fetch: 4})
	l := newLogIn(t, config)
	producer := l.otherClient(kgo.TransactionalID(l.topic))
	require.NoError(t, producer.BeginTransaction())
	require.NoError(t, producer.ProduceSync(t.Context(), kgo.StringRecord("aborted")).FirstErr())
	require.NoError(t, producer.EndTransaction(t.Context(), kgo.TryAbort))
	l.add(text("kept"))
	require.Equal(t, []string{"kept"}, l.values(0))
}

func TestABrokerWithoutReadCommittedIsRefused(t *testing.T) {
	_, config := newLimitedFake(t, limits{kmsg.Fetch: 3})
	_, err := newLogIn(t, config).fetch(0)
	require.ErrorContains(t, err, "it must take Fetch requests of version 4 or later")
	require.NotErrorIs(t, err, kafka.ErrUnavailable)
}

func TestARequestThatTheBrokerLacksIsNamed(t *testing.T) {
	_, config := newLimitedFake(t, limits{kmsg.DeleteRecords: -1, kmsg.InitProducerID: -1, kmsg.IncrementalAlterConfigs: -1})
	l := newLogIn(t, config)
	_, noTransactions := l.NewTransactor(t.Context(), "id", l.topic)
	_, config = newLimitedFake(t, limits{kmsg.CreateTopics: -1})
	for want, err := range map[string]error{
		"no DeleteRecords requests, so it cannot delete records": l.DeleteBefore(t.Context(), l.topic, 0, 1),
		"transactions, which a topic of rows needs":              noTransactions,
		"--add-config retention.ms=5":                            l.AlterTopic(t.Context(), kafka.Topic{Name: l.topic, Config: kafka.Settings{"retention.ms": "5"}}),
		"--create --topic absent":                                dial(t, config).EnsureTopic(t.Context(), kafka.Topic{Name: "absent"}),
	} {
		require.ErrorContains(t, err, want)
		require.ErrorIs(t, err, errors.ErrUnsupported)
		require.NotErrorIs(t, err, kafka.ErrUnavailable)
	}
}
