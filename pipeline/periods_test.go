package pipeline_test

import (
	"context"
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/analytics"
	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/internal/testkit/rowtest"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
)

const fleetSize = 40

// renewing allows two releases in a period.
func renewing(period time.Duration) privacy.Settings {
	return privacy.Settings{NoiseMultiplier: 1, Epsilon: 7, Delta: 1e-5, Period: period}
}

func sumsUnder(t *testing.T, config pipeline.Config, settings privacy.Settings) pipeline.Config {
	rule, err := analytics.New(analytics.Settings{
		Window: config.Rounds.Window, Privacy: &settings,
		Queries: []analytics.Query{{Name: "q", Select: []string{"sum(v)"}, GroupBy: []string{"g"}, Clamp: []analytics.Range{{Column: "v", Max: 1}}}},
	})
	require.NoError(t, err)
	config.Rule, config.Secret = rule, secretOf(t, secretText)
	return config
}

// runHours releases some hours, each after a restart, and gives all the releases so far.
func runHours(t *testing.T, config pipeline.Config, hours ...int) []sinks.KeyedValue {
	for _, hour := range hours {
		loadFleet(t, config, hour, 0, fleetSize)
		runToEnd(t, config)
	}
	return replay(t, config, pipeline.Selection{}, pipeline.Trial{}).memory.Values()
}

// shown has an x for each release with a result, and a dash for each that its period withheld.
func shown(t *testing.T, releases []sinks.KeyedValue) (marks string) {
	for _, release := range releases {
		if leaf(release, "stats/skipped") == privacy.SkippedSpent {
			assert.Empty(t, rowtest.Cells(t, release.Value, "v_sum"))
			marks += "-"
		} else {
			assert.NotEmpty(t, rowtest.Cells(t, release.Value, "v_sum"))
			marks += "x"
		}
	}
	return marks
}

func TestASpentPeriodShowsNothingUntilTheNext(t *testing.T) {
	withAndWithoutCheckpoints(t, func(t *testing.T, state []pipeline.ProgramStateManager) {
		config := sumsUnder(t, hourly(t, 0), renewing(4*time.Hour))
		config.Checkpoints = state
		releases := runHours(t, config, 0, 1, 2, 3, 4, 5, 6, 8)
		assert.Equal(t, "xx--xx-x", shown(t, releases))
		assert.Equal(t, "device per 4h", leaf(releases[4], "stats/privacy_unit"))
		assert.Equal(t, "1999-06-01T04:00:00Z", leaf(releases[5], "stats/period_start"))
		assert.Equal(t, "1999-06-01T08:00:00Z", leaf(releases[5], "stats/period_end"))
		assert.Equal(t, leaf(releases[0], "stats/epsilon"), leaf(releases[4], "stats/epsilon"))
		assert.Equal(t, leaf(releases[1], "stats/epsilon"), leaf(releases[3], "stats/epsilon"))
		assert.Equal(t, leaf(releases[2], "stats/clients"), leaf(releases[3], "stats/clients"))
	})
}

func TestPureCostsAddToAPeriodsGaussianOnes(t *testing.T) {
	withAndWithoutCheckpoints(t, func(t *testing.T, state []pipeline.ProgramStateManager) {
		config, pure := hourly(t, 0), renewing(4*time.Hour)
		config.Checkpoints, pure.NoiseMultiplier, pure.Laplace = state, 0.5, true
		runHours(t, sumsUnder(t, config, renewing(4*time.Hour)), 0)
		releases := runHours(t, sumsUnder(t, config, pure), 1, 2, 4, 5, 6, 7)
		assert.Equal(t, "xx-"+"xxx-", shown(t, releases))
		assert.InDelta(t, 2+leaf(releases[0], "stats/epsilon").(float64), leaf(releases[1], "stats/epsilon"), 0.1)
		assert.InDelta(t, 6, leaf(releases[5], "stats/epsilon"), 0)
	})
}

func TestATrialIsHeldAgainstProductionsPureCost(t *testing.T) {
	pure := privacy.Settings{NoiseMultiplier: 0.5, Epsilon: 4, Delta: 1e-5, Laplace: true}
	config := sumsUnder(t, hourly(t, 0), pure)
	runHours(t, config, 0, 1)
	pure.NoiseMultiplier = 1
	tried := new(replayed)
	options := tried.options(pipeline.Selection{}, pipeline.Trial{Rule: sumsUnder(t, config, pure).Rule})
	options.SpendPrivacy = true
	require.NoError(t, pipeline.Replay(t.Context(), config, options))
	last := tried.rounds[1].Cost
	assert.Equal(t, []float64{2, 6, 12}, []float64{last.Epsilon, last.WithProduction, last.BetweenValues})
	assert.NotNil(t, last.Exceeds)

	loadFleet(t, config, 2, 0, fleetSize)
	config.UntilEnd = true
	_, err := pipeline.Run(t.Context(), config)
	assert.ErrorContains(t, err, "would take ε from 4 to 6")
}

func TestWeeksOfPrivacyStartOnTheZonesMonday(t *testing.T) {
	config := hourly(t, 0)
	assert.Equal(t, "1999-05-31T00:00:00Z", leaf(runHours(t, sumsUnder(t, config, renewing(168*time.Hour)), 0)[0], "stats/period_start"))
	config = hourly(t, 0)
	config.Rounds.Window, config.Rounds.Zone = 24*time.Hour, "Europe/Berlin"
	assert.Equal(t, "1999-05-30T22:00:00Z", leaf(runHours(t, sumsUnder(t, config, renewing(168*time.Hour)), 0)[0], "stats/period_start"))
}

func TestAChangeOfPeriodForgetsNoCost(t *testing.T) {
	withAndWithoutCheckpoints(t, func(t *testing.T, state []pipeline.ProgramStateManager) {
		config := hourly(t, 0)
		config.Checkpoints = state
		runHours(t, sumsUnder(t, config, renewing(0)), 0, 1)
		runHours(t, sumsUnder(t, config, renewing(4*time.Hour)), 2, 3, 12)
		runHours(t, sumsUnder(t, config, renewing(12*time.Hour)), 16, 20, 24, 25)
		config = sumsUnder(t, config, renewing(2*time.Hour))
		assert.Equal(t, "xx"+"--x"+"x-xx"+"-x", shown(t, runHours(t, config, 26, 36)))

		config = sumsUnder(t, config, renewing(0))
		loadFleet(t, config, 40, 0, fleetSize)
		config.UntilEnd = true
		_, err := pipeline.Run(t.Context(), config)
		assert.ErrorIs(t, err, pipeline.ErrBudgetSpent, "without a period, all that was ever released counts")
	})
}

func TestTheCapRenewsWithThePeriod(t *testing.T) {
	withAndWithoutCheckpoints(t, func(t *testing.T, state []pipeline.ProgramStateManager) {
		settings := renewing(2 * time.Hour)
		settings.MaxParticipations, settings.Epsilon = 1, 5
		config := sumsUnder(t, hourly(t, 0), settings)
		config.Checkpoints = state
		runHours(t, config, 0)
		loadFleet(t, config, 1, 0, 2*fleetSize)
		summary, _ := runToEnd(t, config)
		assert.Equal(t, map[schemas.Reason]int64{"capped": 2 * fleetSize}, summary.Rejected)
		assert.InDeltaMapValues(t, map[int]float64{0: fleetSize, 1: fleetSize, 2: fleetSize}, sums(t, runHours(t, config, 2)), 10)
	})
}

func TestASlidingWindowIsChargedToEachOfItsPeriods(t *testing.T) {
	config := hourly(t, 0)
	config.Rounds.Window, config.Rounds.Slide = 2*time.Hour, time.Hour
	config = sumsUnder(t, config, renewing(4*time.Hour))
	for hour := 1; hour < 10; hour++ {
		loadFleet(t, config, hour, 0, fleetSize)
	}
	// The windows start at 0 to 9. That from 3 finds its first period spent, and so does that from 7.
	assert.Equal(t, "xx--xx--xx", shown(t, runHours(t, config, 9)))

	config = sumsUnder(t, withStores(pipeline.Config{Rounds: config.Rounds, Source: hourly(t, 0).Source}), renewing(4*time.Hour))
	for hour := 4; hour < 7; hour++ {
		loadFleet(t, config, hour, 0, fleetSize)
	}
	assert.Equal(t, "xx--", shown(t, runHours(t, config, 6)), "that from 3 costs the second period too")
}

func TestAPeriodStaysSpentWhenRetentionTakesItsRows(t *testing.T) {
	config := sumsUnder(t, hourly(t, 0), renewing(4*time.Hour))
	runHours(t, config, 0, 1)
	expireAll(config)
	loadFleet(t, config, 2, 0, fleetSize)
	loadFleet(t, config, 4, 0, fleetSize)
	_, releases := runToEnd(t, config)
	assert.Equal(t, "-x", shown(t, releases))
}

func TestOneDeviceCannotSpendAPeriod(t *testing.T) {
	config := sumsUnder(t, hourly(t, 0), renewing(24*time.Hour))
	for hour := range 5 {
		loadFleet(t, config, hour, 0, 1)
	}
	releases := runHours(t, config, 6, 7)
	assert.Equal(t, "xx", shown(t, releases[len(releases)-2:]))
}

// ownRule has queries' results, from a form that a pipeline cannot tell to show nothing.
type ownRule struct{ *analytics.Rule }

type ownForm struct{ privacy.Form }

func (ownForm) Tabular() {}

func (r ownRule) Form(state executor.State, round int64) (executor.Form, error) {
	form, err := r.Rule.Form(state, round)
	return ownForm{form.(privacy.Form)}, err
}

func TestAFormOfOnesOwnShowsNothingOfASpentPeriod(t *testing.T) {
	config := sumsUnder(t, hourly(t, 0), renewing(4*time.Hour))
	memory := new(sinks.Memory)
	config.Rule, config.UntilEnd = ownRule{config.Rule.(*analytics.Rule)}, true
	config.Outputs = []pipeline.Output{{Name: "memory", Manager: memory}}
	for hour := range 3 {
		loadFleet(t, config, hour, 0, fleetSize)
	}
	_, err := pipeline.Run(t.Context(), config)
	assert.ErrorContains(t, err, "privacy.period need")
	assert.Equal(t, "xx", shown(t, memory.Values()))
}

// yearSink keeps nothing of the releases but a count, and the heap at some of them.
type yearSink struct {
	shown int
	heap  []uint64
}

func (s *yearSink) Release(_ context.Context, value, key any) error {
	if leaf(sinks.KeyedValue{Value: value}, "stats/skipped") == nil {
		s.shown++
	}
	if key.(int64)%2000 == 0 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		s.heap = append(s.heap, stats.HeapAlloc)
	}
	return nil
}

// The fleet is replaced every day, so an account that kept its devices would grow.
func TestAYearOfHourlyWindowsNeverStopsAndStaysSmall(t *testing.T) {
	const hours = 365 * 24
	settings, err := privacy.Settings{Epsilon: 60, Delta: 1e-5, SelectionDelta: 1e-9, Period: 24 * time.Hour, MaxParticipations: 24}.WithNoiseFor(24, 0)
	require.NoError(t, err)
	config, sink := sumsUnder(t, hourly(t, 0), settings), new(yearSink)
	config.Ledger, config.UntilEnd, config.Outputs = new(tailLedger), true, []pipeline.Output{{Name: "year", Manager: sink}}
	for hour := range hours {
		rows := make([]rowtest.Row, fleetSize)
		for device := range rows {
			rows[device] = reading(fmt.Sprint(hour/24, "-", device), 60*hour, 1)
		}
		load(t, config, 0, rows...)
	}
	_, err = pipeline.Run(t.Context(), config)
	require.NoError(t, err)
	assert.Equal(t, hours, sink.shown)
	t.Log(sink.heap)
	assert.Less(t, sink.heap[len(sink.heap)-1], sink.heap[0]+300<<10)
}
