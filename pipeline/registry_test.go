package pipeline_test

import (
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/testkit/registrytest"
	"github.com/fedstreamer/streamer/internal/testkit/rowtest"
	"github.com/fedstreamer/streamer/pipeline"
	replaying "github.com/fedstreamer/streamer/pipeline/replay"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
	"github.com/fedstreamer/streamer/sources"
	"github.com/fedstreamer/streamer/sources/registry"
)

// event is a framed record of a client, at some minutes into the history.
func event(id int32, client string, minutes int, v float64) sources.Record {
	at := history.Add(time.Duration(minutes) * time.Minute)
	return sources.Record{Key: []byte(client), Value: registrytest.Framed(id, registrytest.Bare(client, at.UnixMilli(), v))}
}

func withRegistry(config pipeline.Config, ids ...int32) (pipeline.Config, *registrytest.Registry) {
	known := new(registrytest.Registry)
	for _, id := range ids {
		known.Add(id, registrytest.Event, false)
	}
	config.Registry = known
	return config, known
}

// assertReplays checks the ledger, a recording and a trial that cuts the log again.
func assertReplays(t *testing.T, config pipeline.Config, released []sinks.KeyedValue) {
	t.Helper()
	assert.Equal(t, released, replay(t, config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())
	assert.Equal(t, released, replayRecorded(t, config, 0))
	assert.Equal(t, sums(t, released), sums(t, replay(t, config, pipeline.Selection{}, pipeline.Trial{Rule: config.Rule}).memory.Values()))
	recut := config.Rounds
	recut.Grace += time.Minute
	assert.Equal(t, sums(t, released), sums(t, replay(t, config, pipeline.Selection{}, pipeline.Trial{Rounds: &recut}).memory.Values()))
}

func TestAnIDThatIsRegisteredLaterChangesNoEarlierRecord(t *testing.T) {
	config, known := withRegistry(hourly(t, 0), 1)
	d := drive(t, config)
	sendRecords(t, d, event(1, "a", 1, 1), event(2, "b", 2, 10), event(1, "a", 3, 100))
	known.Add(2, registrytest.Event, false)
	sendRecords(t, d, event(2, "b", 4, 1000), event(1, "a", 61, 2), event(2, "b", 62, 20))
	require.Equal(t, map[int]float64{0: 1101}, sums(t, d.Releases()))
	assert.Equal(t, []schemas.Reason{schemas.ReasonSchema}, reasons(d.Rejected()))

	known.SetDown(true)
	requests := known.Requests()
	require.NoError(t, d.Restart())
	sendRecords(t, d, event(2, "b", 63, 200))
	require.NoError(t, d.Advance(time.Minute))
	require.Equal(t, map[int]float64{0: 1101, 1: 222}, sums(t, d.Releases()))
	assertReplays(t, config, d.Releases())
	assert.Equal(t, requests, known.Requests())
}

func TestSchemasOutliveRetentionAndTheRoundsThatRecordedThem(t *testing.T) {
	config, known := withRegistry(hourly(t, 0), 1)
	config.Checkpoints = fileState(t, t.TempDir())
	source := config.Source.(*sources.Memory)
	source.Append(0, event(1, "a", 1, 1))
	runToEnd(t, config)
	expireAll(config)

	known.SetDown(true)
	source.Append(0, event(1, "a", 61, 2))
	_, released := runToEnd(t, config)
	require.Equal(t, map[int]float64{0: 1, 1: 2}, sums(t, released))
	assert.Equal(t, released[1:], replayRecorded(t, config, 0))
}

func TestARegistryThatIsDownClosesNoWindowEarly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config, known := withRegistry(hourly(t, 0), 1)
		known.SetDown(true)
		var troubled atomic.Bool
		config.OnTrouble = func(_ string, err error) { troubled.Store(err != nil) }
		memory := sinks.NewMemory()
		config.Outputs = []pipeline.Output{{Name: "memory", Manager: memory}}
		go func() {
			_, err := pipeline.Run(t.Context(), config)
			assert.NoError(t, err)
		}()
		synctest.Wait()
		config.Source.(*sources.Memory).Append(0, event(1, "a", 1, 1))
		load(t, config, 1, reading("b", 2, 10), reading("c", 3, 100))
		time.Sleep(10 * time.Minute)
		assert.True(t, troubled.Load())
		assert.Empty(t, memory.Values())

		known.SetDown(false)
		time.Sleep(10 * time.Minute)
		assert.False(t, troubled.Load())
		assert.Equal(t, map[int]float64{0: 111}, sums(t, memory.Values()))
	})
}

func TestToolsReadRecordsWhoseSchemaIsNotRecordedYet(t *testing.T) {
	config, known := withRegistry(hourly(t, 0), 1)
	runToEnd(t, config)
	unkeyed := event(1, "a", 1, 1)
	unkeyed.Key = nil
	config.Source.(*sources.Memory).Append(0, unkeyed)
	found := func() (count int) {
		source, err := replaying.Source(t.Context(), config.ForReplay())
		require.NoError(t, err)
		require.NoError(t, pipeline.FindUpdates(t.Context(), source, "a", 0, func(pipeline.Sighting) { count++ }))
		return count
	}

	status, err := pipeline.Inspect(t.Context(), config)
	require.NoError(t, err)
	assert.Empty(t, status.TotalRejected)
	assert.Equal(t, 1, status.Admitted+status.Waiting)
	assert.Equal(t, 1, found())

	known.SetDown(true)
	_, err = pipeline.Inspect(t.Context(), config)
	assert.ErrorContains(t, err, "reading waits at a record with a new schema id")
	assert.Zero(t, found())
}

func TestARegistryMayBeAddedBeforeRoundOne(t *testing.T) {
	config := hourly(t, 0)
	config.Source.(*sources.Memory).Append(0, event(1, "a", 1, 1))
	summary, _ := runToEnd(t, config)
	require.NotEmpty(t, summary.Rejected)
	config, _ = withRegistry(config, 1)
	_, released := runToEnd(t, config)
	assert.Equal(t, map[int]float64{0: 1}, sums(t, released))
	assertReplays(t, config, released)
}

func TestWorkersNeedNoRegistryHoweverTheyAreDisturbed(t *testing.T) {
	for seed := range uint64(6) {
		synctest.Test(t, func(t *testing.T) {
			config, known := withRegistry(hourly(t, 100*time.Hour))
			c, random := newCrew(t, config, seed, 0.05), rand.New(rand.NewPCG(seed, 0))
			c.addWorker()
			c.startCoordinator()
			want := map[int]float64{}
			for hour := range 5 {
				id := int32(hour + 1)
				known.Add(id, registrytest.Event, false)
				for client := range 8 {
					partition, record := random.Int32N(crewPartitions), event(1+random.Int32N(id), fmt.Sprint(client), 60*hour, 1)
					if client == 0 {
						c.append(partition, chunksOf("0", record.Value)...)
					} else {
						c.append(partition, record, event(1000+id, "bad", 60*hour, 100))
					}
					want[hour]++
				}
				time.Sleep(10 * time.Second)
				c.disturb(random)
			}
			time.Sleep(time.Minute)
			c.stopCoordinator()
			c.runToEnd()
			assert.Equal(t, want, sums(t, c.released.Values()))
			known.SetDown(true)
			assertReplays(t, c.config, c.released.Values())
		})
	}
}

func TestASchemaFileIsRecordedAndRoundsKeepTheirVersionOfIt(t *testing.T) {
	version := func(fields string) *registry.Schema {
		return &registry.Schema{Type: registry.Protobuf, Text: `syntax = "proto3"; message M { string client_id = 1; ` + fields + ` }`}
	}
	record := func(minutes int) sources.Record {
		return sources.Record{Timestamp: history.Add(time.Duration(minutes) * time.Minute).UnixMilli(), Value: []byte{1<<3 | 2, 1, 'a', 2 << 3, 1, 3 << 3, 10}}
	}
	config := hourly(t, 0)
	config.Columns.RecordTime, config.Schema = true, version("int32 v = 2;")
	config.Source.(*sources.Memory).Append(0, record(1))
	runToEnd(t, config)
	config.Schema = version("int32 old = 2; int32 v = 3;")
	config.Source.(*sources.Memory).Append(0, record(61))
	_, released := runToEnd(t, config)
	assert.Equal(t, map[int]float64{0: 1, 1: 10}, sums(t, released))
	assert.Equal(t, released, replayRecorded(t, config, 0))

	config.Schema = &registrytest.Event
	_, err := pipeline.NewDriver(config)
	require.ErrorContains(t, err, "source.schema: has changed")
}

func TestTheRecordsTimeServesEveryFormatOnWorkersAndInReplays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config, _ := withRegistry(hourly(t, 0), 1)
		config.Columns.RecordTime = true
		c := newCrew(t, config, 0, 0)
		c.addWorker()
		c.clock = history.UnixMilli()
		c.append(0, event(1, "a", 500, 1), jsonRecord(`{"client_id": "b", "v": 10}`))
		c.append(1, sources.Record{Value: rowtest.Encode(t, reading("c", 500, 100))})
		c.append(1, chunksOf("d", rowtest.Encode(t, rowtest.Row{"v": 1000.0}))...)
		assert.Empty(t, c.runToEnd().Rejected)
		assert.Equal(t, map[int]float64{0: 1111}, sums(t, c.released.Values()))
		assertReplays(t, c.config, c.released.Values())
	})
}
