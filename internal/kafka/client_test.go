package kafka_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/testkit/kafkatest"
)

func TestAnotherClientReadsWhatIsProduced(t *testing.T) {
	l := newLog(t)
	l.add(
		kafka.Message{Key: []byte("k"), Value: []byte("v"), Timestamp: 2000, Headers: []kafka.Header{{Key: []byte("h"), Value: []byte("x")}}},
		kafka.Message{Timestamp: 1000},
	)
	records := l.otherClient(kgo.ConsumeTopics(l.topic)).PollFetches(t.Context()).Records()
	require.Len(t, records, 2)
	require.Equal(t, "k v 2000", fmt.Sprintf("%s %s %d", records[0].Key, records[0].Value, records[0].Timestamp.UnixMilli()))
	require.Equal(t, []kgo.RecordHeader{{Key: "h", Value: []byte("x")}}, records[0].Headers)
	require.Nil(t, records[1].Value)
	require.EqualValues(t, 1000, records[1].Timestamp.UnixMilli())
}

func TestFetchReadsAnotherClientsCompressions(t *testing.T) {
	l, value := newLog(t), []byte(strings.Repeat("weights", 10_000))
	for offset, codec := range []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
		record := &kgo.Record{Key: []byte("k"), Value: value, Headers: []kgo.RecordHeader{{Key: "h", Value: []byte("x")}}}
		require.NoError(t, l.otherClient(kgo.ProducerBatchCompression(codec), kgo.DisableIdempotentWrite()).ProduceSync(t.Context(), record).FirstErr())
		batch, err := l.fetch(int64(offset))
		require.NoError(t, err)
		require.Equal(t, []kafka.Record{{
			Offset: int64(offset), Timestamp: record.Timestamp.UnixMilli(), Key: []byte("k"), Value: value,
			Headers: []kafka.Header{{Key: []byte("h"), Value: []byte("x")}},
		}}, batch.Records)
		batch.Release()
	}
}

func TestOnlyCommittedRecordsAreRead(t *testing.T) {
	l := newLog(t)
	producer := l.otherClient(kgo.TransactionalID(l.topic))
	begin := func(value string) {
		require.NoError(t, producer.BeginTransaction())
		require.NoError(t, producer.ProduceSync(t.Context(), kgo.StringRecord(value)).FirstErr())
	}
	begin("aborted")
	require.NoError(t, producer.EndTransaction(t.Context(), kgo.TryAbort))
	begin("committed")
	require.NoError(t, producer.EndTransaction(t.Context(), kgo.TryCommit))
	begin("open")
	require.Equal(t, []string{"committed"}, l.values(0))
	bounds, err := l.Bounds(t.Context(), l.topic)
	require.NoError(t, err)
	require.Equal(t, kafka.Bounds{End: 4}, bounds[0])

	// A read-back waits for the transaction that hides this client's own record.
	l.add(text("mine"))
	ended := make(chan error)
	time.AfterFunc(50*time.Millisecond, func() { ended <- producer.EndTransaction(t.Context(), kgo.TryAbort) })
	require.Equal(t, []string{"committed", "mine"}, l.values(0))
	require.NoError(t, <-ended)
}

func TestProduceSplitsUnderTheDefaultLimit(t *testing.T) {
	l := newLog(t)
	var messages []kafka.Message
	var want []string
	for i := range 30 {
		want = append(want, fmt.Sprint(i, strings.Repeat(".", 100_000)))
		messages = append(messages, text(want[i]))
	}
	l.add(text("first"))
	require.EqualValues(t, 1, l.add(messages...))
	require.Equal(t, want, l.values(1))

	_, err := l.Produce(t.Context(), l.topic, 0, kafka.Message{Value: make([]byte, 2<<20)})
	require.ErrorContains(t, err, "max.message.bytes")
	require.NotErrorIs(t, err, kafka.ErrUnavailable)
}

func TestPartitionForMatchesLibrdkafka(t *testing.T) {
	// librdkafka takes the key's CRC-32, here 0xcbf43926, modulo the count.
	require.EqualValues(t, 0xcbf43926%7, kafka.PartitionFor([]byte("123456789"), 7))
}

func TestTopicsAreCreatedOnlyOnRequest(t *testing.T) {
	client, name := dial(t, kafkatest.Cluster(t)), kafkatest.Name(t)
	for range 2 {
		_, err := client.Partitions(t.Context(), name)
		require.ErrorIs(t, err, kafka.ErrNoTopic)
		require.NotErrorIs(t, err, kafka.ErrUnavailable)
	}
	var racers errgroup.Group
	for range 3 {
		racers.Go(func() error {
			return client.EnsureTopic(t.Context(), kafka.Topic{Name: name, Partitions: 3, Config: map[string]string{"retention.ms": "-1"}})
		})
	}
	require.NoError(t, racers.Wait())
	partitions, err := client.Partitions(t.Context(), name)
	require.NoError(t, err)
	require.Equal(t, []int32{0, 1, 2}, partitions)
	config, err := client.TopicConfig(t.Context(), name)
	require.NoError(t, err)
	require.Equal(t, "-1", config["retention.ms"])
	require.ErrorContains(t, client.EnsureTopic(t.Context(), kafka.Topic{Name: "no spaces"}), "not a Kafka topic name")
}

func (l log) growTo(partitions int32) {
	request := kmsg.NewPtrCreatePartitionsRequest()
	request.Topics = []kmsg.CreatePartitionsRequestTopic{{Topic: l.topic, Count: partitions}}
	answer, err := request.RequestWith(l.t.Context(), l.otherClient())
	require.NoError(l.t, err)
	require.Zero(l.t, answer.Topics[0].ErrorCode)
}

func TestAddedPartitionsAreUsable(t *testing.T) {
	l := newLog(t)
	l.add(text("a"))
	l.growTo(2)
	_, err := l.Produce(t.Context(), l.topic, 1, text("b"))
	require.NoError(t, err)
	bounds, err := l.Bounds(t.Context(), l.topic)
	require.NoError(t, err)
	require.Equal(t, map[int32]kafka.Bounds{0: {End: 1}, 1: {End: 1}}, bounds)
}

func TestDeletedOffsetsAreOutOfRange(t *testing.T) {
	l := newLog(t)
	l.add(text("a"), text("b"), text("c"))
	request := kmsg.NewPtrDeleteRecordsRequest()
	request.Topics = []kmsg.DeleteRecordsRequestTopic{{Topic: l.topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: 2}}}}
	_, err := request.RequestWith(t.Context(), l.otherClient())
	require.NoError(t, err)
	_, err = l.fetch(1)
	require.Equal(t, &kafka.OutOfRangeError{Partition: cluster.Partition{Topic: l.topic}, Offset: 1, Bounds: kafka.Bounds{Start: 2, End: 3}}, err)
	require.Equal(t, []string{"c"}, l.values(kafka.FromStart))
}

func TestCloseEndsALongPoll(t *testing.T) {
	l := newLog(t)
	time.AfterFunc(30*time.Millisecond, func() { l.Close() })
	_, err := l.Fetch(t.Context(), kafka.FetchRequest{Topic: l.topic, Wait: time.Hour})
	require.ErrorContains(t, err, "closed")
}
