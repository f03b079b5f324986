package kafka_test

import (
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/fedstreamer/streamer/internal/kafka"
)

func TestAFetchAsksForWholeBatchesOnceItKnowsTheirSize(t *testing.T) {
	const value, limit = 100_000, 250_000
	fake, config := newFake(t)
	l := newLogIn(t, config)
	for range 6 {
		l.add(kafka.Message{Value: make([]byte, value)})
	}
	var asked atomic.Int32
	fake.ControlKey(kmsg.Fetch.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		fake.KeepControl()
		asked.Store(request.(*kmsg.FetchRequest).Topics[0].Partitions[0].PartitionMaxBytes)
		return nil, nil, false
	})
	first, err := l.Fetch(t.Context(), kafka.FetchRequest{Topic: l.topic, MaxBytes: limit})
	require.NoError(t, err)
	require.EqualValues(t, limit, asked.Load())

	second, err := l.Fetch(t.Context(), kafka.FetchRequest{Topic: l.topic, Offset: first.Next, MaxBytes: limit})
	require.NoError(t, err)
	require.InEpsilon(t, 2*value, asked.Load(), 0.02)
	require.Len(t, second.Records, 2)
}
