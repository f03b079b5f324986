package kafka_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/testkit/kafkatest"
)

// log is partition 0 of a new topic.
type log struct {
	*kafka.Client
	t       *testing.T
	cluster cluster.Config
	topic   string
}

func dial(t *testing.T, config cluster.Config) *kafka.Client {
	t.Helper()
	client, err := kafka.Dial(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(func() { client.Close() })
	return client
}

func newLog(t *testing.T) log { return newLogIn(t, kafkatest.Cluster(t)) }

func newLogIn(t *testing.T, config cluster.Config) log {
	t.Helper()
	l := log{Client: dial(t, config), t: t, cluster: config, topic: kafkatest.Name(t)}
	require.NoError(t, l.EnsureTopic(t.Context(), kafka.Topic{Name: l.topic, Config: map[string]string{"message.timestamp.type": "CreateTime"}}))
	return l
}

// newFake starts a cluster of the test's own, to break.
func newFake(t *testing.T, options ...kfake.Opt) (*kfake.Cluster, cluster.Config) {
	t.Helper()
	fake, err := kfake.NewCluster(append([]kfake.Opt{kfake.NumBrokers(1)}, options...)...)
	require.NoError(t, err)
	t.Cleanup(fake.Close)
	return fake, cluster.Config{Brokers: fake.ListenAddrs()}
}

// otherClient shares no code with the client under test.
func (l log) otherClient(options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(l.cluster.Brokers...), kgo.DefaultProduceTopic(l.topic))...)
	require.NoError(l.t, err)
	l.t.Cleanup(client.Close)
	return client
}

func (l log) add(messages ...kafka.Message) int64 {
	l.t.Helper()
	offset, err := l.Produce(l.t.Context(), l.topic, 0, messages...)
	require.NoError(l.t, err)
	return offset
}

func text(value string) kafka.Message { return kafka.Message{Value: []byte(value)} }

func (l log) fetch(offset int64) (*kafka.Batch, error) {
	return l.Fetch(l.t.Context(), kafka.FetchRequest{Topic: l.topic, Offset: offset})
}

// values gives each value's data, or its fault.
func (l log) values(from int64) (values []string) {
	l.t.Helper()
	require.NoError(l.t, l.ReadValues(l.t.Context(), l.topic, 0, from, false, func(value kafka.Value) error {
		if value.Fault != nil {
			value.Data = []byte(value.Fault.Error())
		}
		values = append(values, string(value.Data))
		return nil
	}))
	return values
}
