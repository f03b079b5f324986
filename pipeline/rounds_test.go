package pipeline_test

import (
	"encoding/binary"
	"fmt"
	"math"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

func goal(n int) pipeline.Config { return pipeline.Config{Rounds: pipeline.Rounds{Goal: n}} }

func TestRoundClosesWithExactlyItsGoal(t *testing.T) {
	d := drive(t, goal(2))
	require.NoError(t, d.Send(0, weighted(update("a", 0, 1, 2), 3), update("b", 0, 5, 6), update("c", 0, 7, 8)))
	require.Equal(t, [][]float64{{2, 3}}, models(d.Releases()))
	assert.Equal(t, int64(2), leaf(d.Releases()[0], "stats/clients"))
	assert.Equal(t, 4.0, leaf(d.Releases()[0], "stats/weight"))

	require.NoError(t, d.Restart(), "the third row is read again, and the first two are not")
	send(t, d, update("a", 0, 9, 10))
	assert.Equal(t, [][]float64{{2, 3}, {8, 9}}, models(d.Releases()))
	assert.Empty(t, d.Rejected())
}

func TestNoExamplesLeaveTheModelUnchanged(t *testing.T) {
	config := goal(2)
	config.Model = modelOf(7, 7)
	d := drive(t, config)
	send(t, d, weighted(update("a", 1, 1, 2), 0), weighted(update("b", 1, 3, 4), 0))
	assert.Equal(t, [][]float64{{7, 7}}, models(d.Releases()))
	assert.Contains(t, leaf(d.Releases()[0], "stats/skipped"), "weight")

	d = drive(t, goal(3))
	send(t, d, weighted(update("a", 1, 1, 2), 0), weighted(update("b", 1, 3, 4), 0), weighted(update("c", 1, 5, 6), 2))
	assert.Equal(t, [][]float64{{5, 6}}, models(d.Releases()))
	assert.Nil(t, leaf(d.Releases()[0], "stats/skipped"))
}

func TestNonFiniteUpdateHarmsOnlyItself(t *testing.T) {
	d := drive(t, goal(2))
	send(t, d, update("a", 1, 1, 1), update("b", 1, 9, math.NaN()), update("b", 1, 3, 3))
	assert.Equal(t, [][]float64{{2, 2}}, models(d.Releases()), "the rejection did not use up b's turn")
	assert.Equal(t, int64(1), leaf(d.Releases()[0], "stats/rejected/non_finite"))
	require.Len(t, d.Rejected(), 1)
	rejected := d.Rejected()[0]
	rejected.Detail = ""
	assert.Equal(t, pipeline.Rejected{
		Reason: schemas.ReasonNonFinite, Partition: sources.Partition{Topic: "memory"}, Offset: 1, ClientID: "b", Round: 1,
	}, rejected)
}

func TestResendCountsOnce(t *testing.T) {
	for name, resend := range map[string]func(*pipeline.Driver) error{
		"on its partition":     func(d *pipeline.Driver) error { return d.Send(0, update("A", 1, 2)) },
		"on another partition": func(d *pipeline.Driver) error { return d.Send(1, update("A", 1, 2)) },
		"after a restart": func(d *pipeline.Driver) error {
			require.NoError(t, d.Restart())
			return d.Send(0, update("A", 1, 2))
		},
	} {
		t.Run(name, func(t *testing.T) {
			d := drive(t, goal(2))
			send(t, d, update("A", 1, 2))
			require.NoError(t, resend(d))
			send(t, d, update("B", 1, 8))
			assert.Equal(t, [][]float64{{5}}, models(d.Releases()))
			assert.Equal(t, []schemas.Reason{schemas.ReasonDuplicate}, reasons(d.Rejected()))
		})
	}
}

func TestUpdateIDIsRememberedForTheStatedRounds(t *testing.T) {
	for _, checkpointed := range []bool{false, true} {
		config := pipeline.Config{Rounds: pipeline.Rounds{Goal: 1, RememberIDs: 2}}
		if checkpointed {
			config.Checkpoints = fileState(t, t.TempDir())
		}
		d := drive(t, config)
		send(t, d, named(update("A", 0, 1), "x"), named(update("B", 0, 2), "x"))
		require.NoError(t, d.Advance(time.Minute))
		require.NoError(t, d.Restart())
		send(t, d, named(update("A", 0, 1), "x"))
		assert.Equal(t, []schemas.Reason{schemas.ReasonDuplicate}, reasons(d.Rejected()))
		send(t, d, named(update("A", 0, 3), "y"), named(update("A", 0, 1), "x"))
		assert.Equal(t, [][]float64{{1}, {2}, {3}, {1}}, models(d.Releases()))
	}
}

func TestOldResultIsLate(t *testing.T) {
	d := drive(t, goal(2))
	send(t, d, update("a", 1, 0), update("b", 1, 0), update("a", 2, 2), update("c", 1, 100), update("b", 2, 4))
	assert.Equal(t, [][]float64{{0}, {3}}, models(d.Releases()))
	assert.Equal(t, []schemas.Reason{schemas.ReasonLate}, reasons(d.Rejected()))
	assert.Equal(t, int64(1), leaf(d.Releases()[1], "stats/rejected/late"))
}

func TestDeadlineRunsFromTheFirstUpdate(t *testing.T) {
	d := drive(t, pipeline.Config{Rounds: pipeline.Rounds{Goal: 3, Min: 2, Deadline: time.Minute}})
	require.NoError(t, d.Advance(time.Hour))
	send(t, d, update("a", 1, 2), update("b", 1, 4))
	require.NoError(t, d.Advance(time.Minute-time.Millisecond))
	assert.Empty(t, d.Releases())
	require.NoError(t, d.Advance(time.Millisecond))
	assert.Equal(t, [][]float64{{3}}, models(d.Releases()))
}

func TestDeadlineReadsWhatHadArrived(t *testing.T) {
	source := sources.NewMemory(3)
	d := drive(t, pipeline.Config{Source: source, Rounds: pipeline.Rounds{Goal: 2000, Min: 1, Deadline: time.Minute}})
	send(t, d, update("first", 1, 1))
	for i := range 1000 {
		fill(t, source, int32(i%2), update(fmt.Sprint(i), 1, 1))
	}
	require.NoError(t, d.Advance(time.Hour))
	require.Len(t, d.Releases(), 1)
	assert.Equal(t, int64(1001), leaf(d.Releases()[0], "stats/clients"))
}

func TestShortfallWaitsForMin(t *testing.T) {
	d := drive(t, pipeline.Config{Rounds: pipeline.Rounds{Goal: 3, Min: 2, Deadline: time.Minute}})
	send(t, d, update("a", 1, 2))
	require.NoError(t, d.Advance(time.Hour))
	assert.Empty(t, d.Releases())
	send(t, d, update("b", 1, 4))
	assert.Equal(t, [][]float64{{3}}, models(d.Releases()))
}

func TestShortfallAbandons(t *testing.T) {
	d := drive(t, pipeline.Config{Model: modelOf(7), Rounds: pipeline.Rounds{Goal: 2, Deadline: time.Minute, OnShortfall: "abandon"}})
	send(t, d, update("a", 1, 2))
	require.NoError(t, d.Advance(time.Hour))
	require.NoError(t, d.Advance(time.Hour), "an empty round has no deadline")
	require.NoError(t, d.Restart())
	send(t, d, update("a", 2, 2), update("b", 2, 4))
	assert.Equal(t, [][]float64{{7}, {3}}, models(d.Releases()))
	assert.Contains(t, leaf(d.Releases()[0], "stats/skipped"), "abandoned")
}

func TestLyingRecordsAreRejectedCheaply(t *testing.T) {
	liar := encode(t, update("liar", 1, 1))
	// The batch's body is its last bytes, so its length is the one field to hold that number.
	schemaEnd := 8 + int(binary.LittleEndian.Uint32(liar[4:]))
	bodyStart := schemaEnd + 8 + int(binary.LittleEndian.Uint32(liar[schemaEnd+4:]))
	for at := schemaEnd + 8; ; at += 4 {
		if binary.LittleEndian.Uint64(liar[at:]) == uint64(len(liar)-8-bodyStart) {
			binary.LittleEndian.PutUint64(liar[at:], 1<<40)
			break
		}
	}
	d := drive(t, goal(2))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	send(t, d, update("a", 1, 2))
	require.NoError(t, d.SendRecord(0, sources.Record{Value: liar}))
	require.NoError(t, d.SendRecord(0, sources.Record{Key: []byte("greeter"), Value: []byte("hello world")}))
	send(t, d, update("b", 1, 4))
	runtime.ReadMemStats(&after)
	require.NoError(t, d.Restart())

	assert.Equal(t, [][]float64{{3}}, models(d.Releases()))
	require.Len(t, d.Rejected(), 2)
	assert.Equal(t, "greeter", d.Rejected()[1].ClientID)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(16<<20))
}

func TestTombstoneAndUnpackableRecordAreMalformed(t *testing.T) {
	d := drive(t, goal(1))
	require.NoError(t, d.SendRecord(0, sources.Record{Key: []byte("a")}))
	require.NoError(t, d.SendRecord(0, sources.Record{Fault: schemas.Reject(schemas.ReasonMalformed, "bad gzip")}))
	assert.Equal(t, []schemas.Reason{schemas.ReasonMalformed, schemas.ReasonMalformed}, reasons(d.Rejected()))
}

func TestCancellationInEveryOrder(t *testing.T) {
	values := []float32{1e8, 1, -1e8}
	for _, order := range [][]int{{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}} {
		d := drive(t, goal(3))
		for _, i := range order {
			send(t, d, schemas.ClientUpdate{ClientID: fmt.Sprint(i), Variables: schemas.Model{"w": schemas.NewTensor(values[i : i+1])}})
		}
		assert.Equal(t, [][]float64{{float64(float32(1.0 / 3))}}, models(d.Releases()), order)
	}
}

func TestOldestRecordGoesFirst(t *testing.T) {
	config := goal(1)
	source := sources.NewMemory(3)
	for i, partition := range []int32{2, 0, 2, 1, 1, 0} {
		source.Append(partition, sources.Record{Timestamp: int64(i), Value: encode(t, update("a", 0, float64(i)))})
	}
	config.Source = source
	_, releases := runToEnd(t, config)
	assert.Equal(t, [][]float64{{0}, {1}, {2}, {3}, {4}, {5}}, models(releases))
}

func TestUntilEndIsEveryDeadline(t *testing.T) {
	source := sources.NewMemory(2)
	fill(t, source, 0, update("a", 2, 5), update("a", 1, 1), update("b", 2, 7), update("a", 3, 0), update("a", 9, 0))
	fill(t, source, 1, update("b", 1, 3))
	summary, releases := runToEnd(t, pipeline.Config{Source: source, Rounds: pipeline.Rounds{Goal: 5, Min: 2}})
	assert.Equal(t, [][]float64{{2}, {6}}, models(releases))
	assert.Equal(t, pipeline.Summary{Round: 2, Committed: 2, Admitted: 4, Rejected: map[schemas.Reason]int64{}, Open: 1, Waiting: 1}, summary)
}

func TestLastRoundStopsTheRun(t *testing.T) {
	config := goal(1)
	source := sources.NewMemory(1)
	fill(t, source, 0, update("a", 1, 1), update("a", 2, 2), update("a", 3, 3))
	config.Source, config.Ledger, config.LastRound = source, new(pipeline.MemoryLedger), 2
	for _, committed := range []int64{2, 0} {
		summary, releases := runToEnd(t, config)
		assert.Equal(t, []int64{1, 2}, keys(releases))
		assert.Equal(t, committed, summary.Committed)
	}
}

func TestImpossibleRoundSettingsNameTheirKey(t *testing.T) {
	for key, rounds := range map[string]pipeline.Rounds{
		"rounds.goal":          {},
		"rounds.min":           {Goal: 2, Min: 3},
		"rounds.mode":          {Goal: 2, Mode: "fast"},
		"rounds.deadline":      {Goal: 2, Deadline: -1},
		"rounds.on_shortfall":  {Goal: 2, OnShortfall: "skip"},
		"rounds.max_staleness": {Goal: 2, MaxStaleness: 1},
		"rounds.staleness":     {Goal: 2, Mode: "async", Staleness: "linear"},
	} {
		assert.ErrorContains(t, rounds.Check(), key+":")
	}
}

func TestMemoryDoesNotGrowWithRounds(t *testing.T) {
	source := sources.NewMemory(1)
	for round := range int64(10_000) {
		fill(t, source, 0, named(update(fmt.Sprint("client ", round), round+1, 1), "u"))
	}
	live := map[int64]uint64{}
	probe := releaseFunc(func(_, key any) error {
		if round := key.(int64); slices.Contains([]int64{1000, 10_000}, round) {
			var stats runtime.MemStats
			runtime.GC()
			runtime.GC()
			runtime.ReadMemStats(&stats)
			live[round] = stats.HeapAlloc
		}
		return nil
	})
	_, err := pipeline.Run(t.Context(), pipeline.Config{
		Source: source, Rounds: pipeline.Rounds{Goal: 1}, UntilEnd: true, Logger: quietLogger,
		Stores: pipeline.Stores{Ledger: new(tailLedger)}, Outputs: []pipeline.Output{{Manager: probe}},
	})
	require.NoError(t, err)
	require.Len(t, live, 2)
	// The source's own records are most of the heap, so bound the growth itself.
	assert.Less(t, int64(live[10_000])-int64(live[1000]), int64(100<<10))
	runtime.KeepAlive(source)
}
