package pipeline_test

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/testkit/rowtest"
	"github.com/fedstreamer/streamer/pipeline"
)

// watched is hourly windows with a grace of ten minutes. Its clock starts at midnight.
type watched struct {
	*pipeline.Driver
	t        *testing.T
	config   pipeline.Config
	midnight time.Time
}

func watch(t *testing.T) *watched {
	config := hourly(t, 10*time.Minute)
	config.Monitor = new(pipeline.Monitor)
	d := drive(t, config)
	return &watched{d, t, config, d.Now()}
}

func (w *watched) windows() *pipeline.WindowsStatus { return w.config.Monitor.Status().Windows }

func (w *watched) at(minutes int) time.Time {
	return w.midnight.Add(time.Duration(minutes) * time.Minute)
}

// send gives one record of rows from clients whose clocks are off by the same time.
func (w *watched) send(ahead time.Duration, clients ...string) {
	var rows []rowtest.Row
	for _, client := range clients {
		rows = append(rows, rowtest.Row{"client_id": client, "time": w.Now().Add(ahead), "v": 1.0})
	}
	report(w.t, w.Driver, 0, rows...)
}

func (w *watched) wait(minutes int) {
	require.NoError(w.t, w.Advance(time.Duration(minutes)*time.Minute))
}

func TestStatusFollowsTheWindows(t *testing.T) {
	w := watch(t)
	assert.Zero(t, w.windows().Watermark)
	assert.WithinDuration(t, w.at(71), w.windows().FreshUntil, 0, "a pipeline that never gets a row goes stale too")

	w.send(0, "a", "b")
	w.wait(65)
	w.send(0, "a", "b")
	assert.Equal(t, 2, w.windows().Open)
	assert.Equal(t, pipeline.NextWindow{Start: w.at(0), End: w.at(60), Due: w.at(70), Deadline: w.at(70)}, w.windows().Next)

	w.wait(5)
	w.send(0, "a", "b")
	w.send(-time.Hour, "c")
	w.send(5*time.Hour, "d")
	for range 2 {
		assert.Equal(t, w.at(60), w.windows().Watermark)
		assert.Equal(t, w.at(131), w.windows().FreshUntil)
		assert.Equal(t, 1, w.windows().Open)
		require.NoError(t, w.Restart())
	}
	assert.GreaterOrEqual(t, w.windows().Total.Read, int64(8), "the count goes on through terms")

	inspected, err := pipeline.Inspect(t.Context(), w.config)
	require.NoError(t, err)
	assert.Equal(t, w.at(60), inspected.Windows.Watermark)
	assert.Equal(t, w.at(60), inspected.Windows.Next.Start)
}

func TestStatusCountsTheLateRowsOfTheLastHour(t *testing.T) {
	w := watch(t)
	w.send(0, "a", "b")
	w.wait(75)
	w.send(-time.Hour, "a", "b")
	w.send(5*time.Hour, "c")
	w.send(0, "d")
	assert.Equal(t, pipeline.RowCounts{Read: 4, Late: 2, Early: 1, Counted: 2}, w.windows().LastHour)
	w.wait(62)
	w.send(0, "d")
	assert.Equal(t, pipeline.RowCounts{Read: 1, Counted: 1}, w.windows().LastHour)
	assert.Equal(t, pipeline.RowCounts{Read: 7, Late: 2, Early: 1, Counted: 3}, w.windows().Total)
}

func TestStatusTellsWrongClocksFromDelaysAndHistories(t *testing.T) {
	w := watch(t)
	for step := range 3 {
		w.send(0, "a", "b", "c", "d", "e")
		w.send(30*time.Second, "nearly right")
		w.send(-5*time.Minute, "within the grace")
		w.send(3*time.Hour, "fast")
		w.send(-26*time.Hour, "slow")
		w.send(time.Duration(step-100)*time.Hour, "history")
		w.wait(1)
	}
	w.send(-time.Hour, "delayed once")
	assert.Equal(t, []pipeline.WrongClock{{ClientID: "slow", Ahead: -26 * 3600}, {ClientID: "fast", Ahead: 3 * 3600}}, w.windows().WorstClocks)

	w.send(0, "fast")
	assert.Equal(t, []int{0, 1}, []int{w.windows().FastClocks, w.windows().SlowClocks}, "a clock that is set right")
	w.wait(61)
	assert.Empty(t, w.windows().WorstClocks, "a device that has gone")
}

func TestWrongClocksAreCountedUpToALimit(t *testing.T) {
	w := watch(t)
	clients := make([]string, 5000)
	for i := range clients {
		clients[i] = fmt.Sprint("device-", i)
	}
	w.send(3*time.Hour, clients...)
	assert.Equal(t, 1000, w.windows().FastClocks)
	assert.Len(t, w.windows().WorstClocks, 5)
}

func TestOneWrongClockChangesNoFreshness(t *testing.T) {
	w := watch(t)
	report(t, w.Driver, 0, rowtest.Row{"client_id": "unset", "time": time.Date(2, 1, 2, 0, 0, 0, 0, time.UTC), "v": 1.0})
	_, err := json.Marshal(w.config.Monitor.Status())
	require.NoError(t, err)
	w.wait(2)
	w.send(0, "a", "b")
	assert.Equal(t, w.at(71), w.windows().FreshUntil)

	w.wait(70)
	w.send(time.Hour, "fast")
	assert.Equal(t, w.at(131), w.windows().FreshUntil)
}
