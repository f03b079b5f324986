package pipeline_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/testkit/rowtest"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/schemas"
)

func TestADeviceInThePastHoldsNoWindow(t *testing.T) {
	for name, step := range map[string]int{"running forward": 60, "running backward": -60} {
		t.Run(name, func(t *testing.T) {
			d := drive(t, hourly(t, 200*time.Hour))
			report(t, d, 0, reading("a", 0, 1), reading("b", 0, 2))
			for i := range 4 {
				report(t, d, 0, reading("past", -6000+i*step, 0))
				require.NoError(t, d.Advance(40*time.Second))
			}
			assert.Equal(t, 3.0, sums(t, d.Releases())[0])
		})
	}
}

func TestStrayRowsCutNoHistoryShort(t *testing.T) {
	config := hourly(t, 0)
	config.Rounds.Min = 3
	d := drive(t, config)
	report(t, d, 0, reading("stray", 6000, 0), reading("other stray", 6000, 0))
	for hour := range 6 {
		report(t, d, 0, reading(fmt.Sprint(hour), 60*hour, 1))
		require.NoError(t, d.Advance(40*time.Second))
	}
	assert.Empty(t, d.Rejected())
}

func TestOneDeviceCannotTakeEveryOpenWindow(t *testing.T) {
	config := hourly(t, 0)
	config.Rounds.MaxWaiting = 10
	d := drive(t, config)
	var flood []rowtest.Row
	for hour := range 10 {
		flood = append(flood, reading("flood", -60*(hour+1), 0))
	}
	report(t, d, 0, flood...)
	report(t, d, 0, reading("a", 0, 1), reading("b", 0, 2))
	require.NoError(t, d.Advance(time.Minute))
	assert.Equal(t, map[int]float64{-5: 0, -4: 0, -3: 0, -2: 0, -1: 0, 0: 3}, sums(t, d.Releases()))

	report(t, d, 0, reading("flood", 60, 4))
	require.NoError(t, d.Advance(time.Minute))
	assert.Equal(t, 4.0, sums(t, d.Releases())[1], "closed windows free its share")
	require.Len(t, d.Rejected(), 5)
	assert.Equal(t, schemas.ReasonEarly, d.Rejected()[0].Reason)
}

func TestOneDeviceSpendsNoBudget(t *testing.T) {
	config := privateHourly(t, 5, 0)
	for hour := range 5 {
		load(t, config, 0, reading("past", -60*(hour+1), 1))
	}
	loadFleet(t, config, 0, 0, 100)
	_, releases := runToEnd(t, config)
	require.Len(t, releases, 6)
	for _, release := range releases[:5] {
		assert.Empty(t, rowtest.Cells(t, release.Value, "v_sum"))
		assert.Equal(t, []any{0.0, "too_few_clients"}, []any{leaf(release, "stats/epsilon"), leaf(release, "stats/skipped")})
	}
	assert.InDeltaMapValues(t, map[int]float64{0: 100}, sums(t, releases[5:]), 10)
	assert.Greater(t, leaf(releases[5], "stats/epsilon"), oneRelease)
	assert.Equal(t, releases, replay(t, config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())
}
