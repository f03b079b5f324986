package sinks_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/testkit/kafkatest"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
)

func topicSetup(t *testing.T) (sinks.TopicConfig, *kafka.Client) {
	config := sinks.TopicConfig{Cluster: kafkatest.Cluster(t), Name: kafkatest.Name(t)}
	client := must(kafka.Dial(t.Context(), config.Cluster))
	t.Cleanup(func() { client.Close() })
	return config, client
}

func openTopic(t *testing.T, config sinks.TopicConfig) *sinks.Topic {
	sink, err := sinks.NewTopic(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(func() { sink.Close() })
	return sink
}

func valuesOn(t *testing.T, client *kafka.Client, topic string) (keys []string, values [][]byte) {
	require.NoError(t, client.ReadValues(t.Context(), topic, 0, kafka.FromStart, false, func(value kafka.Value) error {
		keys, values = append(keys, string(value.Key)), append(values, slices.Clone(value.Data))
		return value.Fault
	}))
	return keys, values
}

func largeModel() schemas.Model {
	values := make([]float32, 750_000)
	for i := range values {
		values[i] = float32(i)
	}
	return schemas.Model{"w": schemas.NewTensor(values)}
}

func TestTopicHoldsReleasesOfAnySize(t *testing.T) {
	config, client := topicSetup(t)
	logger, text := capturedLog()
	config.Logger = logger
	sink := openTopic(t, config)
	assert.Nil(t, highestOf(t, sink))
	release(t, sink, tree{"model": oddShapes(), "metrics": tree{"loss": &lazy{value: 0.5}}}, 9)
	release(t, sink, tree{"model": largeModel()}, 10)
	release(t, openTopic(t, config), tree{"model": largeModel()}, 10)
	assert.Equal(t, 10, highestOf(t, sink))

	keys, values := valuesOn(t, client, config.Name)
	require.Equal(t, []string{"9", "10", "10"}, keys)
	small := must(schemas.ReadRelease(values[0]))
	requireSameModel(t, oddShapes(), small.Model)
	assert.Equal(t, map[string]float64{"loss": 0.5}, small.Metrics)
	requireSameModel(t, largeModel(), must(schemas.ReadRelease(values[1])).Model)
	assert.True(t, bytes.Equal(values[1], values[2]), "a repeat has the same bytes")

	assert.Len(t, must(client.Partitions(t.Context(), config.Name)), 1)
	assert.Subset(t, must(client.TopicConfig(t.Context(), config.Name)), map[string]string{"retention.ms": "-1", "retention.bytes": "2147483648"})
	assert.Empty(t, text.String())
}

func TestTopicAsJSON(t *testing.T) {
	config, client := topicSetup(t)
	config.Format = "json"
	release(t, openTopic(t, config), tree{"model": oddShapes()["one"], "stats": tree{"clients": int64(2)}}, 1)
	_, values := valuesOn(t, client, config.Name)
	require.Len(t, values, 1)
	assert.JSONEq(t, `{"round": 1, "model": [7], "stats": {"clients": 2}}`, string(values[0]))
}

func TestTopicRefusesBadCalls(t *testing.T) {
	config, _ := topicSetup(t)
	sink := openTopic(t, config)
	assert.ErrorIs(t, sink.Release(t.Context(), tree{"a": 1}, "1"), sinks.ErrKeyType)
	assert.ErrorIs(t, sink.Release(t.Context(), tree{"a": make(chan int)}, 1), sinks.ErrUnsupportedValue)
	assert.Nil(t, highestOf(t, sink))
	config.Format = "csv"
	_, err := sinks.NewTopic(t.Context(), config)
	assert.ErrorContains(t, err, `must be "arrow" or "json"`)
}

func TestTopicThatWouldLoseItsNewestRelease(t *testing.T) {
	for name, test := range map[string]struct {
		settings         map[string]string
		warning, refusal string
	}{
		"by age":        {map[string]string{"retention.ms": "86400000"}, "--add-config retention.ms=-1", ""},
		"by size":       {map[string]string{"retention.ms": "-1", "retention.bytes": "4000000"}, "", "too few for two releases"},
		"by compaction": {map[string]string{"cleanup.policy": "compact"}, "", "would keep only the last chunk"},
	} {
		t.Run(name, func(t *testing.T) {
			config, client := topicSetup(t)
			require.NoError(t, client.EnsureTopic(t.Context(), kafka.Topic{Name: config.Name, Config: test.settings}))
			logger, text := capturedLog()
			config.Logger = logger
			sink := openTopic(t, config)
			release(t, sink, tree{"model": oddShapes()}, 1)
			err := sink.Release(t.Context(), tree{"model": largeModel()}, 2)
			if test.refusal == "" {
				assert.NoError(t, err)
				assert.Contains(t, text.String(), test.warning)
			} else {
				assert.ErrorContains(t, err, test.refusal)
				assert.Equal(t, 1, highestOf(t, sink))
			}
		})
	}
}
