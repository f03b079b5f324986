package topiclog

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/chunk"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/testkit/kafkatest"
	"github.com/fedstreamer/streamer/sources"
)

func TestAnAppendFailsIfAnotherRecordCameBetweenItsChunks(t *testing.T) {
	client, err := kafka.Dial(t.Context(), kafkatest.Cluster(t))
	require.NoError(t, err)
	defer client.Close()
	ledger := &Ledger{Log: Log{Client: client, Topic: kafkatest.Name(t)}}
	require.NoError(t, client.EnsureTopic(t.Context(), kafka.Topic{Name: ledger.Topic, Partitions: 1}))
	chunkOf := func(value string, index int) kafka.Message {
		info := chunk.Info{ID: value, Index: index, Count: len(value), CRC: chunk.Checksum([]byte(value))}
		return kafka.Message{Value: []byte{value[index-1]}, Headers: info.Headers()}
	}
	_, err = client.Produce(t.Context(), ledger.Topic, 0,
		chunkOf("no", 1), kafka.Message{Value: []byte("x")}, chunkOf("no", 2), chunkOf("ok", 1), chunkOf("ok", 2))
	require.NoError(t, err)

	assert.ErrorIs(t, ledger.checkUnbroken(t.Context(), 1, 2), sources.ErrUnavailable)
	assert.NoError(t, ledger.checkUnbroken(t.Context(), 3, 4))
}
