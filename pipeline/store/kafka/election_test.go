package kafka

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/sources"
)

func TestElectionShowsProgressUnderThePipelinesName(t *testing.T) {
	config, client := newConfig(t)
	topic := config.Name + ".updates"
	config.Topics, config.Instance = []string{topic}, "one"
	require.NoError(t, client.EnsureTopic(t.Context(), kafka.Topic{Name: topic, Partitions: 2}))
	stores, err := Open(t.Context(), config)
	require.NoError(t, err)
	defer stores.Close()
	lease, err := stores.Election.Campaign(t.Context())
	require.NoError(t, err)
	require.NoError(t, lease.Confirm(t.Context()))
	lease.ShowProgress(map[sources.Partition]int64{{Topic: topic, Index: 1}: 42})
	lease.Resign()
	require.Error(t, lease.Confirm(t.Context()))

	admin, err := kgo.NewClient(kgo.SeedBrokers(config.Cluster.Brokers...))
	require.NoError(t, err)
	defer admin.Close()
	request := &kmsg.OffsetFetchRequest{Group: config.Name, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: topic, Partitions: []int32{1}}}}
	answer, err := request.RequestWith(t.Context(), admin)
	require.NoError(t, err)
	require.EqualValues(t, 42, answer.Topics[0].Partitions[0].Offset)
}
