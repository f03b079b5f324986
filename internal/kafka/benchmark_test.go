package kafka_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/format/chunk"
	"github.com/fedstreamer/streamer/internal/kafka"
)

// BenchmarkProduce writes to a broker that stores nothing.
func BenchmarkProduce(b *testing.B) {
	fake, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "t"))
	require.NoError(b, err)
	defer fake.Close()
	fake.ControlKey(kmsg.Produce.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		fake.KeepControl()
		answer := request.ResponseKind().(*kmsg.ProduceResponse)
		answer.Topics = []kmsg.ProduceResponseTopic{{Topic: "t", Partitions: make([]kmsg.ProduceResponseTopicPartition, 1)}}
		return answer, nil, true
	})
	client, err := kafka.Dial(b.Context(), cluster.Config{Brokers: fake.ListenAddrs()})
	require.NoError(b, err)
	defer client.Close()
	for _, size := range []int{4 << 10, chunk.Size} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			message := kafka.Message{Value: make([]byte, size)}
			b.SetBytes(int64(size))
			for b.Loop() {
				_, err := client.Produce(b.Context(), "t", 0, message)
				require.NoError(b, err)
			}
		})
	}
}
