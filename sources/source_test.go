package sources_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/testkit/kafkatest"
	"github.com/fedstreamer/streamer/sources"
	"github.com/fedstreamer/streamer/sources/sourcetest"
)

// fixture is a source of two empty partitions, and a way to fill them.
type fixture struct {
	sources.Source
	partition sources.Partition
	append    func(partition sources.Partition, value []byte) error
}

func (f fixture) add(t *testing.T, value []byte) { require.NoError(t, f.append(f.partition, value)) }

func memoryFixture(*testing.T) fixture {
	memory := sources.NewMemory(2)
	return fixture{memory, sources.Partition{Topic: "memory", Index: 1}, func(partition sources.Partition, value []byte) error {
		memory.Append(partition.Index, sources.Record{Key: []byte("k"), Value: value, Timestamp: 5})
		return nil
	}}
}

func kafkaFixture(t *testing.T) fixture {
	cluster, topic := kafkatest.Cluster(t), kafkatest.Name(t)
	source, err := sources.NewKafka(t.Context(), sources.KafkaConfig{Cluster: cluster, Topics: []string{topic}, Partitions: 2})
	require.NoError(t, err)
	t.Cleanup(func() { source.Close() })
	client, err := kafka.Dial(t.Context(), cluster)
	require.NoError(t, err)
	t.Cleanup(func() { client.Close() })
	return fixture{source, sources.Partition{Topic: topic, Index: 1}, func(partition sources.Partition, value []byte) error {
		_, err := client.Produce(t.Context(), topic, partition.Index, kafka.Message{Key: []byte("k"), Value: value, Timestamp: 5})
		return err
	}}
}

func forEachSource(t *testing.T, test func(*testing.T, fixture)) {
	t.Run("memory", func(t *testing.T) { test(t, memoryFixture(t)) })
	t.Run("kafka", func(t *testing.T) { test(t, kafkaFixture(t)) })
}

func TestReadGivesRecordsFromAnOffset(t *testing.T) {
	forEachSource(t, func(t *testing.T, f fixture) {
		f.add(t, []byte("a"))
		f.add(t, []byte{})
		f.add(t, nil)
		batch, err := f.Read(t.Context(), sources.Request{Partition: f.partition, Offset: 1})
		require.NoError(t, err)
		times := [2]int64{5, 5}
		if batch.BrokerTime {
			times = [2]int64{batch.Records[0].Timestamp, batch.Records[1].Timestamp}
		}
		require.Equal(t, []sources.Record{
			{Offset: 1, Timestamp: times[0], Key: []byte("k"), Value: []byte{}},
			{Offset: 2, Timestamp: times[1], Key: []byte("k")},
		}, batch.Records)
		require.Equal(t, [2]int64{3, 3}, [2]int64{batch.Next, batch.End})
		bounds, err := f.Bounds(t.Context())
		require.NoError(t, err)
		require.Equal(t, map[sources.Partition]sources.Bounds{{Topic: f.partition.Topic}: {}, f.partition: {End: 3}}, bounds)
	})
}

func TestStartGivesEachPartitionsFirstOffset(t *testing.T) {
	forEachSource(t, func(t *testing.T, f fixture) {
		f.add(t, []byte("a"))
		f.add(t, []byte("b"))
		empty := sources.Partition{Topic: f.partition.Topic}
		for text, want := range map[string]int64{"earliest": 0, "latest": 2, "1970-01-01": 0, "2200-01-01T00:00:00+01:00": 2} {
			start, err := sources.ParseStart(text)
			require.NoError(t, err)
			offsets, err := start.Offsets(t.Context(), f.Source)
			require.NoError(t, err)
			require.Equal(t, map[sources.Partition]int64{empty: 0, f.partition: want}, offsets, text)
		}
	})
}

func TestMaxBytesIsSoft(t *testing.T) {
	forEachSource(t, func(t *testing.T, f fixture) {
		for range 4 {
			f.add(t, make([]byte, 10_000))
		}
		for limit, want := range map[int]int{1: 1, 25_000: 2, 1 << 20: 4} {
			batch, err := f.Read(t.Context(), sources.Request{Partition: f.partition, MaxBytes: limit})
			require.NoError(t, err)
			require.Len(t, batch.Records, want)
			require.EqualValues(t, want, batch.Next)
			require.GreaterOrEqual(t, batch.Size, want*10_000)
		}
	})
}

func TestSourcesConform(t *testing.T) {
	forEachSource(t, func(t *testing.T, f fixture) {
		for _, value := range [][]byte{[]byte("a"), nil, make([]byte, 10_000)} {
			f.add(t, value)
		}
		add := func(_ context.Context, partition sources.Partition) error { return f.append(partition, []byte("late")) }
		require.NoError(t, sourcetest.Check(t.Context(), f, sourcetest.Options{Append: add}))
	})
}

func TestMemoryRetentionSparesBatchesInUse(t *testing.T) {
	memory, partition := sources.NewMemory(0), sources.Partition{Topic: "memory"}
	for i := range 5 {
		require.EqualValues(t, i, memory.Append(0, sources.Record{Value: []byte{byte(i)}}))
	}
	held, err := memory.Read(t.Context(), sources.Request{Partition: partition})
	require.NoError(t, err)
	memory.DeleteBefore(0, 4)
	require.Equal(t, []byte{0}, held.Records[0].Value)

	_, err = memory.Read(t.Context(), sources.Request{Partition: partition, Offset: 3})
	require.Equal(t, &sources.OutOfRangeError{Partition: partition, Offset: 3, Bounds: sources.Bounds{Start: 4, End: 5}}, err)
	batch, err := memory.Read(t.Context(), sources.Request{Partition: partition, Offset: 4})
	require.NoError(t, err)
	require.Equal(t, []sources.Record{{Offset: 4, Value: []byte{4}}}, batch.Records)
}

func TestKafkaCreatesTopicsUnlessReadOnly(t *testing.T) {
	config := sources.KafkaConfig{Cluster: kafkatest.Cluster(t), Topics: []string{kafkatest.Name(t), kafkatest.Name(t)}, ReadOnly: true}
	_, err := sources.NewKafka(t.Context(), config)
	require.ErrorContains(t, err, "does not exist")

	config.ReadOnly = false
	source, err := sources.NewKafka(t.Context(), config)
	require.NoError(t, err)
	defer source.Close()
	bounds, err := source.Bounds(t.Context())
	require.NoError(t, err)
	require.Len(t, bounds, 8)
}

func TestTheBrokerStampsTheRecordsOfANewTopic(t *testing.T) {
	f := kafkaFixture(t)
	f.add(t, []byte("a"))
	batch, err := f.Read(t.Context(), sources.Request{Partition: f.partition})
	require.NoError(t, err)
	require.True(t, batch.BrokerTime)
	require.Greater(t, batch.Records[0].Timestamp, int64(5))
}
