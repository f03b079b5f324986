package pipeline_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor/analytics"
	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/internal/testkit/rowtest"
	"github.com/fedstreamer/streamer/pipeline"
	past "github.com/fedstreamer/streamer/pipeline/replay"
	"github.com/fedstreamer/streamer/sinks"
)

func isUnknown(result past.Result) bool { return result.Unknown != "" }

func fails(result past.Result) bool { return result.Differs() || isUnknown(result) }

// picky refuses a row whose build is no number.
func picky(t *testing.T, settings pipeline.Rounds) pipeline.Config {
	config := windowed(t, settings)
	config.Rule = filtering(t, settings, "build > 0")
	return config
}

func filtering(t *testing.T, settings pipeline.Rounds, where string) *analytics.Rule {
	query := analytics.Query{Name: "q", Select: []string{"count", "sum(v)"}, Where: []string{where}}
	rule, err := analytics.New(analytics.Settings{Window: settings.Window, Queries: []analytics.Query{query}})
	require.NoError(t, err)
	return rule
}

// betaFleet has a beta build that reports in time, late, twice, and once alone in an hour if asked.
func betaFleet(t *testing.T, config pipeline.Config, alone bool) *pipeline.Driver {
	d := drive(t, config)
	send := func(client string, minute int, v float64, build any) {
		row := reading(client, minute, v)
		row["build"], row["update_id"] = build, time.Duration(minute).String()
		report(t, d, 0, row)
		require.NoError(t, d.Advance(time.Second))
	}
	send("a", 5, 1, 12)
	send("beta", 6, 10, "beta")
	send("beta", 6, 10, "beta")
	require.NoError(t, d.Advance(5*time.Hour))
	send("beta", 7, 100, "beta")
	send("a", 8, 1000, 12)
	if alone {
		send("beta", 70, 5, "beta")
	}
	send("a", 190, 2, 12)
	require.NoError(t, d.Advance(5*time.Hour))
	return d
}

func lastCells(t *testing.T, releases []sinks.KeyedValue) map[any]any {
	all := map[any]any{}
	for _, release := range releases {
		all[leaf(release, "stats/window_start")] = rowtest.Cells(t, release.Value, "count", "v_sum")
	}
	return all
}

func TestATrialAndStagingJudgeAgainWhatProductionsRuleRefused(t *testing.T) {
	for name, settings := range playedRounds {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config, changed := picky(t, settings), windowed(t, settings)
			betaFleet(t, config, false)
			want := lastCells(t, betaFleet(t, changed, false).Releases())
			for _, run := range []replayer{past.Run, recorded(t, config, pipeline.Selection{}).Replay} {
				results, released := tryConfig(t, run, config, changed, pipeline.Selection{})
				assert.True(t, results[0].Differs())
				assert.Equal(t, want, lastCells(t, released))
			}
			s := newStaging(t, changed)
			_, err := past.Play(t.Context(), config.ForReplay(), s.options)
			require.NoError(t, err)
			s.runToEnd(t)
			assert.Subset(t, lastCells(t, s.released.Values()), want)
		})
	}
}

func TestAWindowWhoseRowsWereAllRefusedIsFound(t *testing.T) {
	config, changed := picky(t, playedRounds["tumbling"]), windowed(t, playedRounds["tumbling"])
	betaFleet(t, config, true)
	results, released := tryConfig(t, past.Run, config, changed, pipeline.Selection{})
	assert.InDelta(t, 5, sums(t, released)[1], 0)
	assert.Zero(t, results[1].Round)

	s := newStaging(t, changed)
	s.options.To = 2
	_, err := past.Play(t.Context(), config.ForReplay(), s.options)
	require.NoError(t, err)
	s.runToEnd(t)
	assert.Equal(t, map[int]float64{0: 11, 1: 5, 3: 2}, sums(t, s.released.Values()))
}

func TestAnEditThatAltersNoRoundPassesOnALiveHistory(t *testing.T) {
	for name, settings := range playedRounds {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config := windowed(t, settings)
			unrulyFleet(t, config, 2)
			changed := config
			changed.Rounds.MaxWaiting = 999_999
			for _, run := range []replayer{past.Run, recorded(t, config, pipeline.Selection{From: 4, To: 9}).Replay} {
				results, _ := tryConfig(t, run, config, changed, pipeline.Selection{})
				require.NotEmpty(t, results)
				assert.Empty(t, slices.DeleteFunc(results, func(result past.Result) bool { return !fails(result) }))
			}
		})
	}
}

func TestAnEditWhoseEffectDependsOnTheClockDoesNotPass(t *testing.T) {
	for _, c := range []struct {
		was, is, pause time.Duration
		unknown        bool
	}{
		{30 * time.Second, time.Second, 8 * time.Second, true},
		{time.Second, 30 * time.Second, 8 * time.Second, true},
		{30 * time.Second, time.Minute, 8 * time.Second, false},
	} {
		config := windowed(t, pipeline.Rounds{Window: time.Hour, Idle: c.was})
		d := drive(t, config)
		report(t, d, 0, reading("a", 5, 1), reading("b", 5, 1))
		require.NoError(t, d.Advance(c.pause))
		report(t, d, 0, reading("c", 5, 1))
		require.NoError(t, d.Advance(time.Hour))
		changed := config
		changed.Rounds.Idle = c.is
		results, _ := tryConfig(t, past.Run, config, changed, pipeline.Selection{})
		require.Len(t, results, 1)
		assert.False(t, results[0].Differs(), c)
		assert.Equal(t, c.unknown, isUnknown(results[0]), c)
	}
}

func TestAChangedSchemaDiffers(t *testing.T) {
	config := hourly(t, 0)
	steadyHours(t, config, 2)
	retyped, amended := config, config
	retyped.Rule, amended.Rounds.AmendFor = queryOf(t, time.Hour, "sum(1) as count", "sum(v)"), time.Hour
	for column, changed := range map[string]pipeline.Config{"count": retyped, "revision": amended} {
		results, _ := tryConfig(t, past.Run, config, changed, pipeline.Selection{})
		require.Len(t, results[0].Changes, 1)
		assert.Equal(t, column, results[0].Changes[0].Column)
	}
}

func TestRaisingOnlyTheBudgetCostsNoPrivacy(t *testing.T) {
	config := privateHourly(t, 100, 0)
	loadFleet(t, config, 0, 0, 50)
	runToEnd(t, config)
	changed := privateHourly(t, 200, 0)
	changed.Rounds.MaxWaiting = 999_999
	results, released := tryConfig(t, past.Run, config, changed, pipeline.Selection{})
	require.Len(t, results, 1)
	assert.False(t, fails(results[0]))
	_, own := tryConfig(t, past.Run, config, config, pipeline.Selection{})
	assert.Equal(t, own, released)
}

func TestStagingDropsTheRowsOfAClientThatWasBlockedBeforeAnAmendment(t *testing.T) {
	config := windowed(t, playedRounds["amended"])
	d := drive(t, config)
	report(t, d, 0, reading("a", 5, 1), reading("b", 5, 10))
	require.NoError(t, d.Advance(5*time.Minute))
	_, err := past.Block(t.Context(), config.ForReplay(), "a")
	require.NoError(t, err)
	require.NoError(t, d.Restart())
	report(t, d, 0, reading("c", 5, 100))
	require.NoError(t, d.Advance(5*time.Minute))
	require.Equal(t, []string{"0r0=11", "0r1=110"}, toldSums(t, d.Releases()))

	s := newStaging(t, config)
	_, err = past.Play(t.Context(), config.ForReplay(), s.options)
	require.NoError(t, err)
	s.runToEnd(t)
	assert.Equal(t, toldSums(t, d.Releases()), toldSums(t, s.released.Values()))
}

func TestLocalDaysArePlayed(t *testing.T) {
	config := windowed(t, pipeline.Rounds{Window: 24 * time.Hour, Zone: "Asia/Tokyo"})
	d, s := unrulyFleet(t, config, 2), newStaging(t, config)
	require.Greater(t, len(d.Releases()), 1)
	_, err := past.Play(t.Context(), config.ForReplay(), s.options)
	require.NoError(t, err)
	s.runToEnd(t)
	assert.Equal(t, tables(t, d.Releases()), tables(t, s.released.Values()[:len(d.Releases())]))
}

func TestAPlayCountsTheWindowsThatLeadUpToAmendedOnes(t *testing.T) {
	config := windowed(t, pipeline.Rounds{Window: time.Hour, Slide: 20 * time.Minute, AmendFor: 4 * time.Hour})
	unrulyFleet(t, config, 1)
	s := newStaging(t, config)
	s.options.Selection = pipeline.Selection{From: 40, To: 50}
	played, err := past.Play(t.Context(), config.ForReplay(), s.options)
	require.NoError(t, err)
	s.runToEnd(t)
	assert.Len(t, s.released.Values(), played.Partial+11)
}

func TestAPlayInGoRefusesThePipelinesOwnTopic(t *testing.T) {
	s := newStaging(t, hourly(t, 0))
	_, err := past.Play(t.Context(), s.ForReplay(), s.options)
	require.ErrorContains(t, err, "is the pipeline's own")
}

func TestATrialOfTrainingTakesAnUpdateThatProductionsRuleRefused(t *testing.T) {
	config := withStores(goal(2))
	config.Model, config.Rule = modelOf(0), ruleOf(t, training.Settings{Updates: "values"})
	sendRecords(t, drive(t, config), jsonRecord(`{"client_id": "a", "w": [2]}`),
		jsonRecord(`{"client_id": "x", "updates": "deltas", "w": [100]}`), jsonRecord(`{"client_id": "b", "w": [2]}`))
	changed := config
	changed.Rule = ruleOf(t, training.Settings{Updates: "deltas"})
	_, released := tryConfig(t, past.Run, config, changed, pipeline.Selection{})
	assert.Equal(t, [][]float64{{51}}, models(released))
}

func TestAConfigRecordedInTheFirstSyntaxIsUnchanged(t *testing.T) {
	config := privateHourly(t, 100, 0)
	filtered := strings.Replace(string(config.Rule.Settings()), `"name":"q"`, `"name":"q","where":["client_id != eu-west"]`, 1)
	var settings analytics.Settings
	require.NoError(t, json.Unmarshal([]byte(filtered), &settings))
	newer, err := analytics.New(settings)
	require.NoError(t, err)
	config.Rule, err = newer.WithSettings([]byte(filtered))
	require.NoError(t, err)
	loadFleet(t, config, 0, 0, 50)
	runToEnd(t, config)
	var plan past.Plan
	options := past.Options{TryConfigured: true, Configured: pipeline.Trial{Rule: newer}, OnStart: func(told past.Plan) error {
		plan = told
		return nil
	}}
	require.NoError(t, past.Run(t.Context(), config.ForReplay(), options))
	assert.True(t, plan.NewerSyntax)
	assert.Empty(t, plan.Edits)
}
