package kafka_test

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/testkit/kafkatest"
)

func check(t *testing.T, client *kafka.Client, topic string, needs kafka.Needs) (warnings string, err error) {
	var text strings.Builder
	_, err = client.CheckTopic(t.Context(), topic, needs, slog.New(slog.NewTextHandler(&text, nil)))
	return text.String(), err
}

func TestSettingsThatLoseRecordsAreRefusedAndRiskyOnesWarnedOf(t *testing.T) {
	client := dial(t, kafkatest.Cluster(t))
	for name, c := range map[string]struct {
		config           kafka.Settings
		needs            kafka.Needs
		warning, refusal string
	}{
		"as created":       {needs: kafka.Needs{BrokerTime: true, Retention: time.Hour}},
		"compacted":        {config: kafka.Settings{"cleanup.policy": "compact,delete"}, refusal: "--add-config cleanup.policy=delete"},
		"may be compacted": {config: kafka.Settings{"cleanup.policy": "compact"}, needs: kafka.Needs{MayCompact: true}},
		"expiring":         {config: kafka.Settings{"retention.ms": "5000"}, needs: kafka.Needs{Lasting: true}, refusal: "with retention.ms=5000"},
		"short":            {config: kafka.Settings{"retention.ms": "5000"}, needs: kafka.Needs{Retention: 8 * time.Second}, warning: "--add-config retention.ms=16000"},
		"unclean":          {config: kafka.Settings{"unclean.leader.election.enable": "true"}, warning: "unclean.leader.election.enable=false"},
		"producers' time":  {config: kafka.Settings{"message.timestamp.type": "CreateTime", "retention.ms": "5000"}, warning: "message.timestamp.type=LogAppendTime"},
		"time is unused":   {config: kafka.Settings{"message.timestamp.type": "CreateTime", "retention.ms": "-1"}},
	} {
		t.Run(name, func(t *testing.T) {
			topic := kafkatest.Name(t)
			require.NoError(t, client.EnsureTopic(t.Context(), kafka.Topic{Name: topic, Config: c.config}))
			warnings, err := check(t, client, topic, c.needs)
			if c.refusal != "" {
				require.ErrorContains(t, err, c.refusal)
				return
			}
			require.NoError(t, err)
			require.Equal(t, c.warning == "", warnings == "", warnings)
			require.Contains(t, warnings, c.warning)
		})
	}
}

func TestOneReplicaOnSeveralBrokersIsWarnedOf(t *testing.T) {
	_, config := newFake(t, kfake.NumBrokers(3))
	l := log{Client: dial(t, config), t: t, cluster: config}
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = []kmsg.CreateTopicsRequestTopic{
		{Topic: "one", NumPartitions: 1, ReplicationFactor: 1}, {Topic: "three", NumPartitions: 1, ReplicationFactor: 3},
	}
	_, err := request.RequestWith(t.Context(), l.otherClient())
	require.NoError(t, err)
	for _, topic := range []string{"one", "three"} {
		warnings, err := check(t, l.Client, topic, kafka.Needs{})
		require.NoError(t, err)
		require.Equal(t, topic == "one", strings.Contains(warnings, "has one replica"))
	}
}

func TestSettingsThatAreNotToldGiveAWarning(t *testing.T) {
	fake, config := newFake(t)
	l := newLogIn(t, config)
	for _, refusal := range []*kerr.Error{kerr.TopicAuthorizationFailed, kerr.UnknownServerError, kerr.InvalidRequest} {
		fault := fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.DescribeConfigs}, Err: refusal, Count: -1})
		warnings, err := check(t, l.Client, l.topic, kafka.Needs{Lasting: true})
		require.NoError(t, err)
		require.Contains(t, warnings, "cannot check")
		fault.Remove()
	}
}
