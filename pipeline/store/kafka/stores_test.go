package kafka

import (
	"bytes"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/chunk"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/testkit/kafkatest"
	"github.com/fedstreamer/streamer/internal/testkit/statetest"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/pipeline/store/internal/shared"
	"github.com/fedstreamer/streamer/pipeline/store/storetest"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

func newConfig(t *testing.T) (Config, *kafka.Client) {
	t.Helper()
	config := Config{Cluster: kafkatest.Cluster(t), Name: kafkatest.Name(t)}
	client, err := kafka.Dial(t.Context(), config.Cluster)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, client.Close()) })
	return config, client
}

func mustOpen(t *testing.T, config Config) *Stores {
	t.Helper()
	stores, err := Open(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, stores.Close()) })
	return stores
}

func produceRaw(t *testing.T, client *kafka.Client, topic string, partition int32, messages ...kafka.Message) int64 {
	t.Helper()
	offset, err := client.Produce(t.Context(), topic, partition, messages...)
	require.NoError(t, err)
	return offset
}

// chunkOf is one byte of a value that is split into single bytes.
func chunkOf(value string, index int) kafka.Message {
	info := chunk.Info{ID: value, Index: index, Count: len(value), CRC: chunk.Checksum([]byte(value))}
	return kafka.Message{Value: []byte{value[index-1]}, Headers: info.Headers()}
}

// ledgerLines describes each entry as position:start:length.
func ledgerLines(t *testing.T, ledger store.Ledger, from int64) (lines []string) {
	t.Helper()
	require.NoError(t, ledger.Read(t.Context(), from, func(entry []byte, position int64) error {
		lines = append(lines, fmt.Sprintf("%d:%.3s:%d", position, entry, len(entry)))
		return nil
	}))
	return lines
}

func TestLedgerConforms(t *testing.T) {
	config, _ := newConfig(t)
	require.NoError(t, storetest.CheckLedger(t.Context(), func() (store.Ledger, error) { return mustOpen(t, config).Ledger, nil }))

	// Checkpoints store positions, so they must stay offsets.
	assert.Equal(t, []string{`0:"on:5`, `1:"22:2500002`, `4:"th:7`}, ledgerLines(t, mustOpen(t, config).Ledger, 0)[:3])
}

func TestLedgerVoidsTornAndInterruptedEntries(t *testing.T) {
	config, client := newConfig(t)
	ledger := mustOpen(t, config).Ledger
	produceRaw(t, client, config.Name+".ledger", 0,
		chunkOf("torn", 1), chunkOf("no", 1), kafka.Message{Value: []byte("x")}, chunkOf("no", 2), chunkOf("ok", 1), chunkOf("ok", 2))

	for _, from := range []int64{0, 2} {
		assert.Equal(t, []string{"2:x:1", "4:ok:2"}, ledgerLines(t, ledger, from))
	}
}

func TestLedgerHoldsExactlyTheAppendsThatSucceededInARace(t *testing.T) {
	config, _ := newConfig(t)
	var mu sync.Mutex
	var appended, read []byte
	var writers sync.WaitGroup
	ledger := mustOpen(t, config).Ledger
	for writer := range byte(3) {
		writers.Go(func() {
			for i := range byte(3) {
				mark := 3*writer + i
				err := ledger.Append(t.Context(), bytes.Repeat([]byte{mark}, chunk.Size+1))
				mu.Lock()
				if err == nil {
					appended = append(appended, mark)
				} else {
					assert.ErrorIs(t, err, sources.ErrUnavailable)
				}
				mu.Unlock()
			}
		})
	}
	writers.Wait()
	require.NoError(t, ledger.Read(t.Context(), 0, func(entry []byte, _ int64) error {
		read = append(read, entry[0])
		return nil
	}))
	assert.ElementsMatch(t, appended, read)
}

func TestLedgerStopsAtAnUnreadableEntry(t *testing.T) {
	config, client := newConfig(t)
	ledger := mustOpen(t, config).Ledger
	wrong := chunkOf("ab", 2)
	wrong.Value = []byte("c")
	produceRaw(t, client, config.Name+".ledger", 0, chunkOf("ab", 1), wrong)
	assert.ErrorContains(t, ledger.Read(t.Context(), 0, nil), "unreadable entry at offset 1")
}

func TestLedgerWithoutItsHeadIsRefused(t *testing.T) {
	config, client := newConfig(t)
	ledger := mustOpen(t, config).Ledger
	require.NoError(t, ledger.Append(t.Context(), []byte("a")))
	require.NoError(t, ledger.Append(t.Context(), []byte("b")))
	require.NoError(t, client.DeleteBefore(t.Context(), config.Name+".ledger", 0, 1))

	assert.ErrorAs(t, ledger.Read(t.Context(), 0, nil), new(*sources.OutOfRangeError))
	for _, config.ReadOnly = range []bool{false, true} {
		_, err := Open(t.Context(), config)
		assert.ErrorContains(t, err, "first entries were deleted")
	}
}

func TestStoresRefuseTopicsThatCouldLoseRecords(t *testing.T) {
	for _, c := range []struct {
		suffix     string
		partitions int
		key, value string
		want       string
	}{
		{"ledger", 2, "retention.ms", "-1", "has 2 partitions and needs exactly 1"},
		{"ledger", 1, "cleanup.policy", "compact", "with cleanup.policy=compact: run kafka-configs.sh"},
		{"ledger", 1, "retention.ms", "604800000", "with retention.ms=604800000: run"},
		{"ledger", 1, "retention.bytes", "1000000", "with retention.bytes=1000000: run"},
		{"state", 1, "retention.ms", "-1", "needs exactly 3"},
		{"state", 3, "retention.ms", "1000", "with retention.ms=1000: run"},
	} {
		config, client := newConfig(t)
		topic := kafka.Topic{Name: config.Name + "." + c.suffix, Partitions: c.partitions,
			Config: map[string]string{"retention.ms": "-1", "retention.bytes": "-1", c.key: c.value}}
		require.NoError(t, client.EnsureTopic(t.Context(), topic))
		_, err := Open(t.Context(), config)
		assert.ErrorContains(t, err, "topic "+topic.Name)
		assert.ErrorContains(t, err, c.want)
	}
}

func TestReadOnlyStoresCreateNothing(t *testing.T) {
	config, client := newConfig(t)
	config.ReadOnly = true
	stores := mustOpen(t, config)
	assert.Empty(t, ledgerLines(t, stores.Ledger, 0))
	assert.ErrorAs(t, stores.Ledger.Read(t.Context(), 1, nil), new(*sources.OutOfRangeError))
	assert.ErrorIs(t, stores.Ledger.Append(t.Context(), []byte("a")), shared.ErrReadOnly)
	statetest.Require(t, stores.Checkpoints[0])
	assert.Nil(t, stores.Rejects)
	assert.Nil(t, stores.Election)
	for _, suffix := range []string{".ledger", ".state", ".rejects"} {
		_, err := client.Partitions(t.Context(), config.Name+suffix)
		assert.ErrorIs(t, err, kafka.ErrNoTopic)
	}
}

func TestRejectsAreJSONRecords(t *testing.T) {
	config, client := newConfig(t)
	require.NoError(t, mustOpen(t, config).Rejects.WriteRejects(t.Context(), []store.Rejected{
		{Reason: schemas.ReasonLate, Detail: "round 1 is closed", Partition: sources.Partition{Topic: "u", Index: 2},
			Offset: 7, Row: 1, ClientID: "\"a\"\n", Round: 1},
		{Reason: schemas.ReasonSchema, Detail: strings.Repeat("\x00", 2<<20), ClientID: strings.Repeat("é", 1<<20)},
	}))
	var records []string
	require.NoError(t, client.ReadValues(t.Context(), config.Name+".rejects", 0, 0, false, func(value kafka.Value) error {
		records = append(records, string(value.Data))
		return nil
	}))
	require.Len(t, records, 2)
	assert.JSONEq(t, `{"reason": "late", "detail": "round 1 is closed", "topic": "u", "partition": 2,
		"offset": 7, "row": 1, "client_id": "\"a\"\n", "round": 1}`, records[0])
	assert.Less(t, len(records[1]), 200_000)
}
