package kafka

import (
	"bytes"
	"encoding/json"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/testkit/kafkatest"
	"github.com/fedstreamer/streamer/internal/testkit/statetest"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/pipeline/store/internal/shared"
	"github.com/fedstreamer/streamer/sources"
)

func newStateConfig(t *testing.T) StateConfig {
	return StateConfig{Cluster: kafkatest.Cluster(t), Topic: kafkatest.Name(t) + ".state"}
}

func mustOpenState(t *testing.T, config StateConfig) *StateManager {
	t.Helper()
	m, err := OpenStateManager(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, m.Close()) })
	return m
}

func TestStateConforms(t *testing.T) {
	statetest.Run(t, func(t *testing.T) statetest.Storage {
		config := newStateConfig(t)
		return statetest.Storage{
			Open: func(readOnly bool) statetest.Manager {
				config := config
				config.ReadOnly = readOnly
				return mustOpenState(t, config)
			},
			// Records cannot change, so the version is pointed at a bad one.
			Damage: func(version int64) {
				m := mustOpenState(t, config)
				require.NoError(t, m.Remove(t.Context(), version))
				at := produceRaw(t, m.client, m.topic, stateRecentPartition, kafka.Message{Value: []byte("STRMVAL\x01n0000")})
				_, err := m.changeIndex(t.Context(), stateIndexRecord{Save: &stateEntry{Version: version, From: at, Last: at}})
				require.NoError(t, err)
			},
		}
	})
}

func storedStateRecords(t *testing.T, m *StateManager) (counts [statePartitions]int64) {
	t.Helper()
	bounds, err := m.client.Bounds(t.Context(), m.topic)
	require.NoError(t, err)
	for partition, held := range bounds {
		counts[partition] = held.End - held.Start
	}
	return counts
}

func recentOnly(t *testing.T) StateConfig {
	config := newStateConfig(t)
	config.RecentOnly = true
	return config
}

func TestStateMayKeepOnlyRecentVersions(t *testing.T) {
	m := mustOpenState(t, recentOnly(t))
	for version := range int64(30) {
		statetest.Save(t, m, version)
	}
	statetest.Require(t, m, 0, 26, 27, 28, 29)
	assert.Equal(t, [...]int64{shared.KeepRecent, 1, stateIndexWindow}, storedStateRecords(t, m))
}

func TestStateFreesTheSpaceOfThinnedVersions(t *testing.T) {
	config := newStateConfig(t)
	m, reader := mustOpenState(t, config), mustOpenState(t, config)
	var want []int64
	for version := range int64(160) {
		statetest.Save(t, m, version)
		want = append(want, version)
		surplus := shared.Thin(want)
		want = slices.DeleteFunc(want, func(version int64) bool { return slices.Contains(surplus, version) })
		require.LessOrEqual(t, storedStateRecords(t, m)[stateRecentPartition], int64(len(want))*5/2)
	}
	require.Less(t, len(want), 60)
	statetest.Require(t, reader, want...)
}

func TestStateMovesLargeVersionsAndDropsBrokenOnes(t *testing.T) {
	m := mustOpenState(t, newStateConfig(t))
	large := bytes.Repeat([]byte("0123456789"), 250_000)
	require.NoError(t, m.Save(t.Context(), large, 1))
	at := produceRaw(t, m.client, m.topic, stateRecentPartition, chunkOf("torn", 1))
	_, err := m.changeIndex(t.Context(), stateIndexRecord{Save: &stateEntry{Version: 2, From: at, Last: at}})
	require.NoError(t, err)
	produceRaw(t, m.client, m.topic, stateRecentPartition, slices.Repeat([]kafka.Message{{Value: []byte("never indexed")}}, 20)...)
	statetest.Save(t, m, 3)

	versions, err := m.Versions(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []int64{1, 3}, versions)
	loaded, err := m.Load(t.Context(), 1)
	require.NoError(t, err)
	assert.Equal(t, large, loaded)
	assert.Less(t, storedStateRecords(t, m)[stateRecentPartition], int64(10))
}

func TestStateIgnoresSavesThatWereCutShort(t *testing.T) {
	m := mustOpenState(t, newStateConfig(t))
	statetest.Save(t, m, 1)
	produceRaw(t, m.client, m.topic, stateRecentPartition, chunkOf("torn", 1), chunkOf("torn", 2),
		kafka.Message{Key: []byte("2"), Value: []byte("whole, but never indexed")})
	produceRaw(t, m.client, m.topic, stateInitialPartition, chunkOf("torn", 1))
	statetest.Require(t, m, 1)
	statetest.Save(t, m, 2, 0)
	statetest.Require(t, m, 0, 1, 2)
}

func TestStateOutlivesAPausedWriter(t *testing.T) {
	m := mustOpenState(t, recentOnly(t))
	statetest.Save(t, m, 0, 1, 2, 3, 4, 5, 6)
	// This is what a writer that knew only version 1 appends when it wakes.
	produceRaw(t, m.client, m.topic, stateIndexPartition, kafka.Message{Value: []byte(
		`{"format":1,"known":[{"version":1,"from":0,"last":0,"added":1}],"save":{"version":7,"from":1,"last":1,"added":0}}`)})
	statetest.Require(t, m, 0, 3, 4, 5, 6)
}

func TestStateReadsBackToWhatTheLastWriterMissed(t *testing.T) {
	m := mustOpenState(t, newStateConfig(t))
	statetest.Save(t, m, 1, 2)
	stale, err := m.readIndex(t.Context())
	require.NoError(t, err)
	require.NoError(t, m.Remove(t.Context(), 1))
	statetest.Save(t, m, 3, 4)
	missed, err := json.Marshal(stateIndexRecord{Format: stateIndexFormat, Known: stale.entries})
	require.NoError(t, err)
	produceRaw(t, m.client, m.topic, stateIndexPartition, kafka.Message{Value: missed})
	statetest.Require(t, m, 2, 3, 4)
}

func TestStateDoesNotMoveARemovedVersionBack(t *testing.T) {
	m := mustOpenState(t, newStateConfig(t))
	statetest.Save(t, m, 1, 2)
	stale, err := m.readIndex(t.Context())
	require.NoError(t, err)
	require.NoError(t, m.Remove(t.Context(), 2))
	statetest.Save(t, m, 3)
	_, err = m.move(t.Context(), stale.entries[1], stale.bounds[stateRecentPartition].End)
	require.NoError(t, err)
	statetest.Require(t, m, 1, 3)
}

func TestStateWritersMayRace(t *testing.T) {
	config := newStateConfig(t)
	var writers sync.WaitGroup
	for range 2 {
		m := mustOpenState(t, config)
		writers.Go(func() {
			for version := range int64(20) {
				err := m.Save(t.Context(), statetest.At(version), version)
				if !errors.Is(err, store.ErrProgramStateExists) && !errors.Is(err, sources.ErrUnavailable) {
					assert.NoError(t, err)
				}
			}
		})
	}
	writers.Wait()
	m := mustOpenState(t, config)
	versions, err := m.Versions(t.Context())
	require.NoError(t, err)
	assert.Subset(t, versions, []int64{0, 16, 17, 18, 19})
	statetest.Require(t, m, versions...)
}

func TestStateIndexTellsJunkFromANewerFormat(t *testing.T) {
	var log bytes.Buffer
	config := newStateConfig(t)
	config.Logger = slog.New(slog.NewTextHandler(&log, nil))
	m := mustOpenState(t, config)
	statetest.Save(t, m, 1)
	produceRaw(t, m.client, m.topic, stateIndexPartition, kafka.Message{Value: []byte("hello")})
	statetest.Require(t, m, 1)
	assert.Contains(t, log.String(), "foreign record")
	produceRaw(t, m.client, m.topic, stateIndexPartition, kafka.Message{Value: []byte(`{"format":2,"known":"other"}`)})
	_, err := m.Versions(t.Context())
	assert.ErrorContains(t, err, "has format 2")
}

func TestStateNeedsNoRightToDelete(t *testing.T) {
	broker, err := kfake.NewCluster(kfake.NumBrokers(1))
	require.NoError(t, err)
	t.Cleanup(broker.Close)
	broker.ControlKey(int16(kmsg.DeleteRecords), func(request kmsg.Request) (kmsg.Response, error, bool) {
		broker.KeepControl()
		denied := request.ResponseKind().(*kmsg.DeleteRecordsResponse)
		denied.Topics = []kmsg.DeleteRecordsResponseTopic{{Topic: "state", Partitions: []kmsg.DeleteRecordsResponseTopicPartition{
			{ErrorCode: kerr.TopicAuthorizationFailed.Code},
		}}}
		return denied, nil, true
	})
	lowestFetched := map[int32]int64{}
	var log bytes.Buffer
	m := mustOpenState(t, StateConfig{
		Cluster: cluster.Config{Brokers: broker.ListenAddrs()}, Topic: "state", Logger: slog.New(slog.NewTextHandler(&log, nil)),
	})
	for version := range int64(50) {
		statetest.Save(t, m, version)
	}
	assert.Equal(t, [...]int64{49, 1, 50}, storedStateRecords(t, m))
	assert.Equal(t, 1, bytes.Count(log.Bytes(), []byte("allow Delete")))
	versions, err := m.Versions(t.Context())
	require.NoError(t, err)
	assert.Less(t, len(versions), 40)
	statetest.Require(t, m, versions...)

	// Loading the newest still reads only the ends of the topic.
	var mu sync.Mutex
	broker.ControlKey(int16(kmsg.Fetch), func(request kmsg.Request) (kmsg.Response, error, bool) {
		mu.Lock()
		defer mu.Unlock()
		asked := request.(*kmsg.FetchRequest).Topics[0].Partitions[0]
		if lowest, seen := lowestFetched[asked.Partition]; !seen || asked.FetchOffset < lowest {
			lowestFetched[asked.Partition] = asked.FetchOffset
		}
		return nil, nil, false
	})
	statetest.RequireLatest(t, m, 49)
	mu.Lock()
	defer mu.Unlock()
	assert.Equal(t, map[int32]int64{stateRecentPartition: 48, stateIndexPartition: 49}, lowestFetched)
}
