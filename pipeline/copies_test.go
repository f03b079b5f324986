package pipeline_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/sources"
)

// countedCopies counts the values that were ever appended.
type countedCopies struct {
	store.MemoryCopies
	appended int
}

func (c *countedCopies) Append(ctx context.Context, value []byte) error {
	c.appended++
	return c.MemoryCopies.Append(ctx, value)
}

func (c *countedCopies) held(t *testing.T) (values int) {
	require.NoError(t, c.Read(t.Context(), 0, func([]byte, int64) error {
		values++
		return nil
	}))
	return values
}

func idle(t *testing.T, d *pipeline.Driver) {
	for range 5 {
		require.NoError(t, d.Advance(time.Second))
	}
}

func TestAHalfFullRoundAndItsWaitersOutlastRetentionAndACrash(t *testing.T) {
	config, copies := withStores(goal(2)), new(countedCopies)
	config.Copies = copies
	d := drive(t, config)
	send(t, d, update("a", 1, 1), update("a", 5, 8))
	for _, chunk := range inChunks(t, update("a", 2, 4)) {
		require.NoError(t, d.SendRecord(0, chunk))
	}
	idle(t, d)
	expireAll(config)
	d.Close()

	d = drive(t, config)
	send(t, d, update("b", 1, 3), update("b", 2, 6))
	idle(t, d)
	d.Close()
	d = drive(t, config)
	send(t, d, update("a", 3, 1), update("b", 3, 1), update("a", 4, 1), update("b", 4, 1), update("b", 5, 10))
	assert.Equal(t, [][]float64{{2}, {5}, {1}, {1}, {9}}, models(d.Releases()))
	assert.Empty(t, d.Rejected())
	idle(t, d)
	assert.Zero(t, copies.held(t), "no copy outlives its use")
}

func TestAnOpenWindowOutlastsRetentionAfterACleanStop(t *testing.T) {
	config := hourly(t, 0)
	config.Copies, config.LastRound = new(store.MemoryCopies), 1
	load(t, config, 0, reading("a", 5, 1), reading("b", 5, 2))
	load(t, config, 0, reading("a", 65, 100))
	load(t, config, 0, reading("a", 66, 3), reading("b", 66, 4))
	d := drive(t, config)
	require.Len(t, d.Releases(), 1)
	d.Close()
	expireAll(config)
	config.LastRound = 0
	summary, released := runToEnd(t, config)
	assert.Equal(t, map[int]float64{1: 107}, sums(t, released[len(released)-1:]))
	assert.Empty(t, summary.Rejected)
}

func TestRowsThatWereGoneBeforeTheCopyTakeNoOthersWithThem(t *testing.T) {
	config := hourly(t, 0)
	config.LastRound = 1
	load(t, config, 0, reading("a", 5, 1), reading("b", 5, 2))
	load(t, config, 0, reading("a", 65, 100))
	load(t, config, 0, reading("a", 66, 3), reading("b", 66, 4))
	drive(t, config).Close()
	config.Source.(*sources.Memory).DeleteBefore(0, 2)
	config.Copies = new(store.MemoryCopies)
	drive(t, config).Close()
	expireAll(config)
	config.LastRound = 0
	_, released := runToEnd(t, config)
	assert.Equal(t, map[int]float64{1: 7}, sums(t, released[len(released)-1:]))
}

func TestABusyPipelineCopiesNothing(t *testing.T) {
	config, copies := goal(2), new(countedCopies)
	withRetention(t, config, time.Minute, func(j *agingJob) {
		j.config.Copies = copies
		j.while(func() {
			for round := range int64(100) {
				j.send(time.Second, update("a", round+1, 1))
				j.send(time.Second, update("b", round+1, 1))
			}
		})
		assert.Len(t, j.released.Values(), 100)
		assert.Zero(t, copies.appended)
	})
}

func TestARoundThatFillsSlowlyIsCopiedBeforeRetentionTakesIt(t *testing.T) {
	withRetention(t, goal(1000), time.Minute, func(j *agingJob) {
		j.config.Copies = new(store.MemoryCopies)
		j.while(func() {
			for i := range int64(200) {
				j.send(time.Second, update(fmt.Sprint(i), 1, 1))
				j.source.DeleteBefore(0, i-60)
			}
		})
		j.while(func() { time.Sleep(time.Second) })
		assert.Empty(t, j.rejected)
	})
}
