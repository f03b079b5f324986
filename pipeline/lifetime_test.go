package pipeline_test

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/testkit/rowtest"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// expireAll deletes every record, as retention does while a fleet is idle.
func expireAll(config pipeline.Config) {
	config.Source.(*sources.Memory).DeleteBefore(0, math.MaxInt32)
}

func TestAFleetMayIdlePastRetention(t *testing.T) {
	config := withStores(goal(1))
	config.Checkpoints = fileState(t, t.TempDir())
	source := config.Source.(*sources.Memory)
	fill(t, source, 0, update("a", 1, 1), update("straggler", 1, 2))
	runToEnd(t, config)
	expireAll(config)

	fill(t, source, 0, update("a", 2, 3))
	_, released := runToEnd(t, config)
	last := released[len(released)-1]
	assert.Equal(t, int64(2), last.Key)
	assert.Equal(t, int64(1), leaf(last, "stats/rejected/late"), "the straggler still shows in its round")
}

func TestAnOpenRoundThatRetentionOvertakesGoesOnAfterACrash(t *testing.T) {
	config := withStores(goal(2))
	d := drive(t, config)
	send(t, d, update("a", 0, 1))
	require.NoError(t, d.Advance(time.Minute))
	expireAll(config)
	require.NoError(t, d.Restart())
	send(t, d, update("b", 0, 2), update("c", 0, 4))
	assert.Equal(t, []schemas.Reason{schemas.ReasonExpired}, reasons(d.Rejected()))
	assert.Equal(t, [][]float64{{3}}, models(d.Releases()))
	assert.Equal(t, d.Releases(), replay(t, config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())
}

func TestARoundKeepsAnUpdateThatRetentionOvertookAndOutlivesACrash(t *testing.T) {
	config := withStores(goal(2))
	config.Rule = momentum(t)
	d := drive(t, config)
	send(t, d, update("a", 0, 1))
	expireAll(config)
	send(t, d, named(update("b", 0, 3), "x"))
	require.NoError(t, d.Restart())
	send(t, d, named(update("b", 0, 3), "x"), update("a", 0, 1), update("c", 0, 1))
	assert.Equal(t, [][]float64{{2}, {4}}, models(d.Releases()), "the momentum is kept")
	assert.Equal(t, []schemas.Reason{schemas.ReasonDuplicate}, reasons(d.Rejected()))

	assert.Equal(t, d.Releases()[1:], replay(t, config, pipeline.Selection{From: 2}, pipeline.Trial{}).memory.Values())
	assert.ErrorIs(t, pipeline.Replay(t.Context(), config, pipeline.ReplayOptions{Selection: pipeline.Selection{From: 1}}), pipeline.ErrUpdatesGone)
}

func countEntries(t *testing.T, config pipeline.Config, kind string) (count int) {
	require.NoError(t, config.Ledger.Read(t.Context(), 0, func(entry []byte, _ int64) error {
		count += bytes.Count(entry, []byte(`"kind":"`+kind+`"`))
		return nil
	}))
	return count
}

func TestProgressIsRecordedAboutOnceAMinuteAtMost(t *testing.T) {
	config := withStores(goal(1000))
	d := drive(t, config)
	for i := range 600 {
		send(t, d, update(fmt.Sprint(i), 0, 1))
		require.NoError(t, d.Advance(time.Second))
	}
	assert.InDelta(t, 12, countEntries(t, config, "progress"), 2)
	require.NoError(t, d.Advance(time.Minute))
	settled := countEntries(t, config, "progress")
	require.NoError(t, d.Advance(time.Hour))
	assert.Equal(t, settled, countEntries(t, config, "progress"), "an idle pipeline writes nothing")
}

func TestWhatWrongSettingsRejectedBeforeRoundOneIsJudgedAgain(t *testing.T) {
	config := withStores(goal(1))
	config.Source.(*sources.Memory).Append(0, jsonRecord(`{"device": "a", "w": [1]}`))
	summary, _ := runToEnd(t, config)
	require.NotEmpty(t, summary.Rejected)
	summary, _ = runToEnd(t, config)
	require.Empty(t, summary.Rejected, "the same settings read nothing twice")

	config.Columns.ClientID = "device"
	_, released := runToEnd(t, config)
	assert.Equal(t, [][]float64{{1}}, models(released))
	assert.Equal(t, released, replay(t, config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())
}

func TestAFloodForALaterRoundLeavesRoomForOthers(t *testing.T) {
	d := drive(t, pipeline.Config{Rounds: pipeline.Rounds{Goal: 1, MaxAhead: 600, MaxWaiting: 5000}})
	require.NoError(t, d.Send(0, slices.Repeat([]schemas.ClientUpdate{update("x", 600, 1)}, 6000)...))
	send(t, d, update("b", 2, 2), update("a", 1, 1))
	assert.Equal(t, [][]float64{{1}, {2}}, models(d.Releases()))
	rows := 0
	for _, rejected := range d.Rejected() {
		assert.Equal(t, "x", rejected.ClientID)
		rows += max(rejected.Count, 1)
	}
	assert.Equal(t, 6000-1200, rows)
}

func TestARecordsManyRejectionsAreGatheredByReason(t *testing.T) {
	d := drive(t, goal(2))
	flood := slices.Repeat([]schemas.ClientUpdate{update("x", 1, 1)}, 500)
	flood = append(flood, update("y", 1<<40, 1), update("z", 1<<40, 1))
	require.NoError(t, d.Send(0, flood...))
	require.NoError(t, d.Send(0, flood[:2]...))

	rejected := d.Rejected()
	require.Len(t, rejected, 100+2+2)
	assert.Zero(t, rejected[99].Count)
	duplicates, early := rejected[100], rejected[101]
	assert.Equal(t, []any{schemas.ReasonDuplicate, "x", 101, 499, 399}, []any{duplicates.Reason, duplicates.ClientID, duplicates.Row, duplicates.LastRow, duplicates.Count})
	assert.Equal(t, []any{schemas.ReasonEarly, "", 500, 501, 2}, []any{early.Reason, early.ClientID, early.Row, early.LastRow, early.Count})
	assert.Zero(t, rejected[103].Count, "the next record starts afresh")

	send(t, d, update("a", 1, 1))
	assert.Equal(t, int64(501), leaf(d.Releases()[0], "stats/rejected/duplicate"))
}

func TestOneDevicesManyWindowsWaitForTheOthers(t *testing.T) {
	const lone = 10_000
	config := hourly(t, 0)
	config.LastRound = 2
	var rows []rowtest.Row
	for hour := range lone + 50 {
		rows = append(rows, reading("x", -60*(hour+1), 1))
	}
	load(t, config, 0, rows...)
	load(t, config, 0, reading("a", 5, 1), reading("b", 5, 2))
	load(t, config, 0, reading("a", 65, 1), reading("b", 65, 2))
	d := drive(t, config)
	require.Len(t, d.Releases(), 2)
	assert.Equal(t, map[int]float64{0: 3}, sums(t, d.Releases()[:1]))
	assert.Equal(t, map[int]float64{-lone: 1}, sums(t, d.Releases()[1:]), "its own come afterwards, oldest first")
	assert.Equal(t, slices.Repeat([]schemas.Reason{schemas.ReasonEarly}, 50), reasons(d.Rejected()))
}

// countedSource counts the records that are read.
type countedSource struct {
	sources.Source
	records atomic.Int64
}

func (s *countedSource) Read(ctx context.Context, request sources.Request) (*sources.Batch, error) {
	batch, err := s.Source.Read(ctx, request)
	if err == nil {
		s.records.Add(int64(len(batch.Records)))
	}
	return batch, err
}

func TestAReplayReadsEachRecordAboutOnce(t *testing.T) {
	const rounds = 150
	config := withStores(goal(2))
	for range rounds {
		config.Source.(*sources.Memory).Append(0, jsonRecord(`[{"client_id": "a", "w": [1]}, {"client_id": "b", "w": [2]}]`))
	}
	runToEnd(t, config)
	counted := &countedSource{Source: config.Source}
	config.Source = counted
	require.Len(t, replay(t, config, pipeline.Selection{}, pipeline.Trial{}).rounds, rounds)
	assert.LessOrEqual(t, counted.records.Load(), int64(2*rounds))
}
