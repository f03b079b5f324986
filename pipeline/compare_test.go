package pipeline_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/testkit/rowtest"
	"github.com/fedstreamer/streamer/pipeline"
	past "github.com/fedstreamer/streamer/pipeline/replay"
	"github.com/fedstreamer/streamer/sinks"
	"github.com/fedstreamer/streamer/sources/convert"
)

type replayer func(context.Context, past.Config, past.Options) error

// tryConfig replays some rounds with another config's settings.
func tryConfig(t *testing.T, run replayer, production, changed pipeline.Config, selection pipeline.Selection) ([]past.Result, []sinks.KeyedValue) {
	t.Helper()
	var results []past.Result
	memory := sinks.NewMemory()
	require.NoError(t, run(t.Context(), production.ForReplay(), past.Options{
		Selection: selection, TryConfigured: true, Outputs: []pipeline.Output{{Manager: memory}},
		Configured: pipeline.Trial{Rule: changed.Rule, Rounds: &changed.Rounds, Columns: &changed.Columns},
		OnResult: func(result past.Result) error {
			results = append(results, result)
			return nil
		},
	}))
	return results, memory.Values()
}

// steadyHours has two devices send the hour's number twice an hour.
func steadyHours(t *testing.T, config pipeline.Config, hours int) *pipeline.Driver {
	d := drive(t, config)
	for minute := 10; minute < 60*hours; minute += 30 {
		report(t, d, 0, reading("a", minute, float64(minute/60)))
		report(t, d, 1, reading("b", minute, float64(minute/60)))
		require.NoError(t, d.Advance(time.Second))
	}
	require.NoError(t, d.Advance(time.Hour))
	return d
}

func partialHours(results []past.Result) (hours []int) {
	for _, result := range results {
		if result.Partial {
			hours = append(hours, int(result.Window.Start.Sub(history)/time.Hour))
		}
	}
	return hours
}

func TestATrialOfAnotherWindowReleasesOnlyWholeOnes(t *testing.T) {
	config := hourly(t, 0)
	steadyHours(t, config, 9)
	longer, shorter := windowed(t, pipeline.Rounds{Window: 2 * time.Hour}), windowed(t, pipeline.Rounds{Window: 30 * time.Minute})
	hours1To4 := pipeline.Selection{From: 2, To: 5}

	results, released := tryConfig(t, past.Run, config, longer, hours1To4)
	assert.Equal(t, map[int]float64{2: 20, 4: 36}, sums(t, released), "the log goes on, so the last is whole")
	assert.Equal(t, []int{0}, partialHours(results))

	recording := recorded(t, config, hours1To4)
	results, released = tryConfig(t, recording.Replay, config, longer, pipeline.Selection{})
	assert.Equal(t, map[int]float64{2: 20}, sums(t, released))
	assert.Equal(t, []int{0, 4}, partialHours(results))

	results, released = tryConfig(t, recording.Replay, config, shorter, pipeline.Selection{})
	assert.Len(t, released, 8)
	assert.Empty(t, partialHours(results))

	_, released = tryConfig(t, recorded(t, config, pipeline.Selection{}).Replay, config, longer, pipeline.Selection{})
	assert.Equal(t, map[int]float64{0: 4, 2: 20, 4: 36, 6: 52, 8: 32}, sums(t, released), "nothing came after the last hour")
}

func TestWindowsAreMatchedByTheirBounds(t *testing.T) {
	config := hourly(t, 0)
	d := drive(t, config)
	for _, minute := range []int{130, 190, 250, 135} {
		report(t, d, 0, reading("a", minute, 1), reading("b", minute, 1))
	}
	require.NoError(t, d.Advance(time.Hour))
	// A history, whose round comes last in production and first in the trial.
	report(t, d, 0, reading("c", 10, 1), reading("d", 10, 1))
	require.NoError(t, d.Advance(time.Hour))

	results, _ := tryConfig(t, past.Run, config, hourly(t, 10*time.Hour), pipeline.Selection{})
	require.Len(t, results, 4)
	assert.Equal(t, []int64{4, 1}, []int64{results[0].Round, results[0].TrialRound})
	for i, result := range results {
		assert.Equal(t, i == 1, fails(result), result.Window)
	}
	assert.Equal(t, []past.ValuePair{{Name: "count", Production: int64(2), Trial: int64(4)}, {Name: "v_sum", Production: 2.0, Trial: 4.0}}, results[1].Changes[0].Values)
}

func TestATrialOfColumnsReadsTheRowsAgain(t *testing.T) {
	config := hourly(t, 0)
	steadyHours(t, config, 3)
	changed := config
	changed.Columns = convert.Columns{RecordTime: true}
	results, released := tryConfig(t, past.Run, config, changed, pipeline.Selection{})
	assert.Zero(t, results[0].TrialRound)
	assert.Equal(t, "2000-01-01T00:00:00Z", leaf(released[0], "stats/window_start"))
}

func TestComparingAPrivatePipelineCostsOnlyIfItsConfigChanged(t *testing.T) {
	config := privateHourly(t, 100, 0)
	loadFleet(t, config, 0, 0, 50)
	runToEnd(t, config)
	results, _ := tryConfig(t, past.Run, config, config, pipeline.Selection{})
	require.Len(t, results, 1)
	assert.False(t, results[0].Differs())

	memory := sinks.NewMemory()
	options := past.Options{TryConfigured: true, Outputs: []pipeline.Output{{Manager: memory}}}
	options.Configured.Columns = &convert.Columns{RecordTime: true}
	require.ErrorIs(t, pipeline.Replay(t.Context(), config, options), past.ErrNewRelease)
	options.Configured, options.SpendPrivacy = pipeline.Trial{Rule: hourly(t, 0).Rule}, true
	require.ErrorContains(t, pipeline.Replay(t.Context(), config, options), "needs privacy on")
	assert.Empty(t, memory.Values())
}

func TestOnlyTheLastRevisionsAreCompared(t *testing.T) {
	config := windowed(t, playedRounds["both"])
	d := unrulyFleet(t, config, 1)
	windows := map[any]bool{}
	for _, release := range d.Releases() {
		windows[leaf(release, "stats/window_start")] = true
	}
	require.Less(t, len(windows), len(d.Releases()))
	changed := config
	changed.Rule = queryOf(t, time.Hour, "sum(v)", "count")
	for _, run := range []replayer{past.Run, recorded(t, config, pipeline.Selection{}).Replay} {
		results, released := tryConfig(t, run, config, changed, pipeline.Selection{})
		assert.Len(t, released, len(d.Releases()))
		assert.Len(t, results, len(windows))
		assert.False(t, slices.ContainsFunc(results, past.Result.Differs))
	}
}

func TestATrialMayChangeAnySettingOfWindowsFromTheMiddle(t *testing.T) {
	shapes := []pipeline.Rounds{
		{Window: time.Hour}, {Window: 2 * time.Hour, Slide: time.Hour}, {Window: time.Hour, AmendFor: 2 * time.Hour},
		{Window: 24 * time.Hour, Zone: "Asia/Tokyo"},
	}
	byBounds := func(releases []sinks.KeyedValue) map[any]any {
		all := map[any]any{}
		for _, release := range releases {
			all[leaf(release, "stats/window_start")] = rowtest.Cells(t, release.Value, "window_end", "count", "v_sum")
		}
		return all
	}
	var configs []pipeline.Config
	var whole []map[any]any
	for _, shape := range shapes {
		configs = append(configs, windowed(t, shape))
		whole = append(whole, byBounds(steadyHours(t, configs[len(configs)-1], 48).Releases()))
	}
	for i, production := range configs[:3] {
		middle := pipeline.Selection{From: 6, To: 44}
		for j, changed := range configs {
			_, fromLog := tryConfig(t, past.Run, production, changed, middle)
			_, fromFile := tryConfig(t, recorded(t, production, middle).Replay, production, changed, pipeline.Selection{})
			for _, released := range [][]sinks.KeyedValue{fromLog, fromFile} {
				require.NotEmpty(t, released, "%d to %d", i, j)
				assert.Subset(t, whole[j], byBounds(released), "%d to %d", i, j)
			}
		}
	}
}
