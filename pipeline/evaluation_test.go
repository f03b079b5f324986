package pipeline_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/plan"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/pipeline/devices"
	past "github.com/fedstreamer/streamer/pipeline/replay"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
	"github.com/fedstreamer/streamer/sources"
)

// evaluating has rounds of one update, and evaluates each release with some reports.
func evaluating(reports int) pipeline.Config {
	config := withStores(goal(1))
	config.Model, config.Reports, config.Devices.Evaluation = modelOf(0), sources.NewMemory(1), &devices.Evaluation{Goal: reports}
	return config
}

// gated also promotes a release whose accuracy is 0.5 or more, and within 0.1 of the stable one's.
func gated(onFailure string) pipeline.Config {
	config := evaluating(1)
	config.Devices.Promotion = &devices.Promotion{Metric: "accuracy", Bound: new(0.5), MaxDrop: new(0.1), OnFailure: onFailure}
	return config
}

func scored(client string, release int64, accuracy float64) schemas.ClientUpdate {
	return schemas.ClientUpdate{ClientID: client, Round: release, Metrics: map[string]float64{"accuracy": accuracy}}
}

func measure(t *testing.T, d *pipeline.Driver, reports ...schemas.ClientUpdate) {
	t.Helper()
	for _, r := range reports {
		require.NoError(t, d.Report(r))
	}
}

func accuracies(d *pipeline.Driver) map[int64]any {
	all := map[int64]any{}
	for _, evaluation := range d.Evaluations() {
		all[evaluation.Key.(int64)] = leaf(evaluation, "metrics/accuracy")
	}
	return all
}

func TestAnEvaluationIsWeightedByItsOwnCountsAndTrainingDoesNotWait(t *testing.T) {
	config := evaluating(2)
	config.Devices.Evaluation.Every = 2
	d := drive(t, config)
	for round := range int64(5) {
		send(t, d, weighted(update("a", round+1, 1), 1000))
	}
	assert.Len(t, d.Releases(), 5)
	measure(t, d, weighted(scored("a", 4, 1), 1), scored("a", 4, 0), scored("a", 3, 0), scored("a", 6, 0),
		weighted(scored("a", 2, 1), 3), weighted(scored("b", 2, 0), 1), weighted(scored("b", 4, 0.5), 1), scored("c", 2, 0))
	assert.Equal(t, map[int64]any{2: 0.75, 4: 0.75}, accuracies(d))
	assert.Equal(t, []any{int64(2), 4.0}, []any{leaf(d.Evaluations()[0], "stats/clients"), leaf(d.Evaluations()[0], "stats/weight")})
	assert.Equal(t, []schemas.Reason{"duplicate", "late", "early", "late"}, reasons(d.Rejected()))

	send(t, d, update("a", 6, 1))
	assert.Equal(t, int64(0), leaf(d.Releases()[5], "stats/rejected/late"), "a round counts only its own rejections")
}

func TestAMalformedReportHarmsNobody(t *testing.T) {
	config := evaluating(1)
	d := drive(t, config)
	send(t, d, update("a", 1, 1))
	many := scored("x", 1, 0)
	for i := range plan.MaxMetrics {
		many.Metrics[fmt.Sprint(i)] = 0
	}
	for _, value := range [][]byte{
		nil, []byte("junk"), []byte(`{"client_id": "x", "metrics": {"accuracy": 0}}`), []byte(`{"client_id": "x", "round": 1}`),
		[]byte(`{"client_id": "x", "round": 1, "accuracy": 0}`), []byte(`{"client_id": "x", "round": 1, "weight": -1, "metrics": {"accuracy": 0}}`),
		[]byte(`{"client_id": "x", "round": 1, "metrics": {"accuracy": "high"}}`), encode(t, many), bytes.Repeat([]byte(" "), plan.MaxReport+1),
	} {
		config.Reports.(*sources.Memory).Append(0, sources.Record{Value: value})
	}
	measure(t, d, scored("x", 1, 0.9))
	assert.Equal(t, []schemas.Reason{"malformed", "malformed", "schema", "schema", "schema", "bad_weight", "schema", "too_large", "too_large"}, reasons(d.Rejected()))
	assert.Equal(t, map[int64]any{1: 0.9}, accuracies(d))
}

func TestOneReportIsBoundedByTheClampAndTheLargestWeight(t *testing.T) {
	config := evaluating(2)
	config.Devices.Evaluation.MaxWeight, config.Devices.Evaluation.Clamp = 10, []devices.Range{{Metric: "accuracy", Max: 1}}
	d := drive(t, config)
	send(t, d, update("a", 1, 1))
	measure(t, d, weighted(scored("a", 1, 0.5), 10), weighted(scored("liar", 1, 1e300), 1<<53))
	assert.Equal(t, map[int64]any{1: 0.75}, accuracies(d))
}

func TestHeldOutDevicesOnlyEvaluate(t *testing.T) {
	config := evaluating(2)
	config.Devices.Evaluation.Holdout, config.Devices.Select = 0.25, &devices.Selection{Extra: new(0.0)}
	var held, others []string
	for i := range 2000 {
		if client := fmt.Sprint("device-", i); plan.IsHeldOut(client, 0.25) {
			held = append(held, client)
		} else {
			others = append(others, client)
		}
	}
	assert.InDelta(t, 500, len(held), 60)
	d := drive(t, config)
	assert.Equal(t, []string{"held_out", "train 1"}, told(t, d, held[0], others[0]))
	send(t, d, update(held[0], 1, 100), update(others[0], 1, 1))
	assert.Equal(t, []string{"train 2", "full", "evaluate 1", "evaluate 1", "held_out"}, told(t, d, others[1], others[2], held[0], held[1], held[2]))
	measure(t, d, scored(others[1], 1, 0), scored(held[2], 1, 0), scored(held[0], 1, 1), scored(held[1], 1, 0.5))
	assert.Equal(t, map[int64]any{1: 0.75}, accuracies(d))
	assert.Equal(t, []schemas.Reason{"not_selected", "not_selected", "not_selected"}, reasons(d.Rejected()))
}

func TestAnEvaluationClosesByItsDeadlineOrIsGivenUp(t *testing.T) {
	config := evaluating(3)
	config.Devices.Evaluation.Min, config.Devices.Evaluation.Deadline, config.Devices.Stop.Rounds = 2, time.Minute, 2
	d := drive(t, config)
	send(t, d, update("a", 1, 1), update("a", 2, 2))
	measure(t, d, scored("a", 1, 1), scored("b", 1, 0), scored("a", 2, 1))
	require.NoError(t, d.Advance(59*time.Second))
	assert.Equal(t, devices.Wait, checkIn(t, d, "a").Kind)
	assert.Empty(t, d.Evaluations())
	require.NoError(t, d.Advance(time.Second))
	assert.Equal(t, map[int64]any{1: 0.5}, accuracies(d))
	assert.Equal(t, []string{"done 2"}, told(t, d, "a"), "one report is too few, and no device is evaluating")
}

func TestALaterEvaluationDoesNotWaitForOneThatNobodyAttends(t *testing.T) {
	d := drive(t, evaluating(1))
	for round := range int64(40) {
		send(t, d, update("a", round+1, 1))
	}
	measure(t, d, scored("a", 17, 1), scored("a", 16, 1))
	assert.Equal(t, map[int64]any{16: 1.0}, accuracies(d), "at most 16 are open at once")
	send(t, d, update("a", 41, 1))
	assert.Equal(t, []string{"evaluate 41"}, told(t, d, "b"))
}

func TestOpenEvaluationsSurviveACrashAndRetention(t *testing.T) {
	withAndWithoutCheckpoints(t, func(t *testing.T, checkpoints []pipeline.ProgramStateManager) {
		config := evaluating(2)
		config.Checkpoints = checkpoints
		reports := config.Reports.(*sources.Memory)
		d := drive(t, config)
		send(t, d, update("a", 1, 1), update("a", 2, 2), update("a", 3, 3))
		measure(t, d, scored("a", 3, 0), scored("a", 2, 0.25), scored("a", 1, 1), scored("b", 1, 1))
		reports.DeleteBefore(0, 1)
		require.NoError(t, d.Restart())
		assert.Equal(t, []schemas.Reason{"expired"}, reasons(d.Rejected()), "no report is judged twice")

		reports.DeleteBefore(0, math.MaxInt32)
		measure(t, d, scored("b", 2, 0.75), scored("a", 3, 1), scored("b", 3, 0))
		want := map[int64]any{1: 1.0, 2: 0.5, 3: 0.5}
		assert.Equal(t, want, accuracies(d))
		assert.Equal(t, want, accuracies(drive(t, config)), "a new sink gets every result from the ledger")
		assert.Len(t, replay(t, config, pipeline.Selection{}, pipeline.Trial{}).rounds, 3)
	})
}

func TestReportsCountFromTheirCopiesAfterRetention(t *testing.T) {
	for name, pause := range map[string]func(*pipeline.Driver, pipeline.Config){
		"idle": func(d *pipeline.Driver, config pipeline.Config) {
			for range 6 {
				require.NoError(t, d.Advance(time.Second))
			}
			expireAll(config)
		},
		"busy": func(d *pipeline.Driver, _ pipeline.Config) {
			for range 70 {
				send(t, d, update("straggler", 1, 1))
				require.NoError(t, d.Advance(time.Second))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			config := evaluating(3)
			config.Copies = new(store.MemoryCopies)
			config.Rounds.Goal = 2
			d := drive(t, config)
			// Both logs have a partition of the same name, and a record that waits at the same offset.
			send(t, d, update("early", 2, 4), update("a", 1, 1), update("b", 1, 1))
			measure(t, d, scored("a", 1, 0.25), scored("b", 1, 0.5))
			pause(d, config)
			config.Reports.(*sources.Memory).DeleteBefore(0, math.MaxInt32)
			require.NoError(t, d.Restart())
			measure(t, d, scored("c", 1, 0.75))
			send(t, d, update("a", 2, 2))
			assert.NotContains(t, reasons(d.Rejected()), schemas.ReasonExpired)
			assert.Equal(t, map[int64]any{1: 0.5}, accuracies(d))
			assert.Equal(t, [][]float64{{1}, {3}}, models(d.Releases()))
		})
	}
}

func TestReplayChecksEvaluations(t *testing.T) {
	config := evaluating(1)
	d := drive(t, config)
	send(t, d, update("a", 1, 1))
	measure(t, d, scored("a", 1, 0.5))
	require.NoError(t, pipeline.Replay(t.Context(), config, pipeline.ReplayOptions{}))

	other := sources.NewMemory(1)
	fill(t, other, 0, scored("a", 1, 0.75))
	config.Reports = other
	assert.ErrorContains(t, pipeline.Replay(t.Context(), config, pipeline.ReplayOptions{}), "its evaluation gives map[accuracy:0.75]")
}

// evaluatedRounds trains and evaluates one round for each accuracy. Each model is its round's number.
func evaluatedRounds(t *testing.T, d *pipeline.Driver, accuracies ...float64) {
	t.Helper()
	for _, accuracy := range accuracies {
		round := int64(len(d.Releases()) + 1)
		send(t, d, update("a", round, float64(round)))
		measure(t, d, scored("a", round, accuracy))
	}
}

func TestOnlyReleasesThatPassReachTheStableChannel(t *testing.T) {
	d := drive(t, gated(devices.Hold))
	evaluatedRounds(t, d, 0.4, 0.5, 0.9, 0.8, 0.65, math.NaN(), 0.7)
	assert.Equal(t, []int64{2, 3, 4, 7}, keys(d.Promoted()))
	assert.Equal(t, [][]float64{{2}, {3}, {4}, {7}}, models(d.Promoted()))
	assert.Equal(t, "failed", leaf(d.Evaluations()[4], "stats/verdict"))
}

func TestALowerMetricMayBeBetter(t *testing.T) {
	config := gated(devices.Hold)
	config.Devices.Promotion.Better = devices.Lower
	config.Devices.Stop = devices.Stop{Metric: "accuracy", Reaches: 0.1}
	d := drive(t, config)
	evaluatedRounds(t, d, 0.6, 0.3, 0.45, 0.1)
	assert.Equal(t, []int64{2, 4}, keys(d.Promoted()))
	assert.Equal(t, []string{"done 4"}, told(t, d, "a"))
}

func TestAMetricThatMostDevicesLackPromotesNothing(t *testing.T) {
	config := gated(devices.Hold)
	config.Devices.Evaluation.Goal = 3
	d := drive(t, config)
	send(t, d, update("a", 1, 1))
	measure(t, d, scored("a", 1, math.NaN()), scored("b", 1, math.NaN()), scored("liar", 1, 1))
	assert.Empty(t, d.Promoted())
	assert.Len(t, d.Evaluations(), 1)
}

func TestTheReleaseThatWasEvaluatedIsPromotedHoweverFarTrainingHasGone(t *testing.T) {
	config := gated(devices.Rollback)
	config.Checkpoints, config.Rule, config.Devices.Evaluation.Every = fileState(t, t.TempDir()), momentum(t), 2
	d := drive(t, config)
	for round := range int64(7) {
		send(t, d, update("a", round+1, 1))
	}
	// Only a checkpoint can now give release 2.
	require.NoError(t, d.Advance(10*time.Second))
	expireAll(config)
	require.NoError(t, d.Restart())
	measure(t, d, scored("a", 2, 0.9))
	assert.Equal(t, d.Releases()[1:2], d.Promoted())

	measure(t, d, scored("a", 4, 0.1), scored("a", 6, 0.99))
	assert.Equal(t, []schemas.Reason{"late"}, reasons(d.Rejected()), "what was trained from the failed release is not evaluated")
	send(t, d, update("a", 9, 1))
	all := models(d.Releases())
	assert.Equal(t, int64(2), leaf(d.Releases()[7], "stats/rolled_back_to"))
	assert.Equal(t, all[1:3], all[7:], "the optimizer's state goes back too")
	assert.Equal(t, []int64{2}, keys(d.Promoted()))
}

func TestTheLastReleaseIsEvaluatedBeforeDevicesHearDone(t *testing.T) {
	config := gated(devices.Rollback)
	config.Devices.Evaluation.Every, config.Devices.Stop.Rounds = 2, 3
	d := drive(t, config)
	send(t, d, update("a", 1, 1), update("a", 2, 2))
	measure(t, d, scored("a", 2, 0.9))
	send(t, d, update("a", 3, 3), update("a", 4, 4))
	assert.Equal(t, []string{"evaluate 3"}, told(t, d, "a"))
	measure(t, d, scored("a", 3, 0.1))
	assert.Equal(t, []string{"done 4"}, told(t, d, "a"))
	assert.Equal(t, [][]float64{{1}, {2}, {3}, {2}}, models(d.Releases()), "a last release that fails is rolled back")
}

func TestAReleaseThatLostItsUpdatesIsPromotedOnlyAsItWasReleased(t *testing.T) {
	files, err := sinks.NewSafetensors(t.TempDir())
	require.NoError(t, err)
	defer files.Close()
	for _, c := range []struct {
		name     string
		every    int64
		sink     sinks.ReleaseManager
		promoted [][]float64
	}{
		{"a sink has it whole", 2, sinks.NewMemory(), [][]float64{{2}}},
		{"it is evaluated as the last, and a sink has only its model", 5, files, nil},
	} {
		config := gated(devices.Hold)
		config.Devices.Evaluation.Every, config.Devices.Stop.Rounds = c.every, 2
		config.Outputs = []pipeline.Output{{Name: "models", Manager: c.sink}}
		d := drive(t, config)
		send(t, d, update("a", 1, 1), update("a", 2, 2))
		d.Close()
		expireAll(config)
		d = drive(t, config)
		measure(t, d, scored("a", 2, 0.9))
		assert.Len(t, d.Evaluations(), 1, c.name)
		assert.Equal(t, c.promoted, models(d.Promoted()), c.name)
	}
}

func TestEachPromotionAfterALostRoundReachesTheStableChannel(t *testing.T) {
	config := gated(devices.Hold)
	config.Outputs = []pipeline.Output{{Name: "models", Manager: sinks.NewMemory()}}
	d := drive(t, config)
	send(t, d, update("a", 1, 1), update("a", 2, 2), update("a", 3, 3))
	d.Close()
	for _, release := range []int64{1, 2} {
		_, err := past.Promote(t.Context(), config.ForReplay(), release)
		require.NoError(t, err)
	}
	expireAll(config)
	assert.Equal(t, [][]float64{{1}, {2}}, models(drive(t, config).Promoted()))
}

func TestAnOperatorMayPromoteAnyNewerRelease(t *testing.T) {
	config := gated(devices.Rollback)
	d := drive(t, config)
	evaluatedRounds(t, d, 0.2, 0.3)
	failure, err := past.Promote(t.Context(), config.ForReplay(), 2)
	require.NoError(t, err)
	assert.Contains(t, failure, "worse than promote.bound")
	require.NoError(t, d.Advance(time.Second))
	assert.Equal(t, d.Releases()[1:2], d.Promoted())

	_, err = past.Promote(t.Context(), config.ForReplay(), 1)
	assert.ErrorContains(t, err, "only moves forward")
	_, err = past.Promote(t.Context(), config.ForReplay(), 3)
	assert.ErrorContains(t, err, "has not been committed")
	evaluatedRounds(t, d, 0.1)
	assert.Equal(t, [][]float64{{1}, {2}, {3}, {2}}, models(d.Releases()))
}

// crashingLedger fails from its crash point on, which lies before or after some write.
type crashingLedger struct {
	pipeline.Ledger
	crash *crashPoint
}

type crashPoint struct{ left int }

var errCrash = fmt.Errorf("crashed: %w", sinks.ErrClosed)

func (c *crashPoint) around(write func() error) error {
	if c.left--; c.left <= 0 {
		return errCrash
	}
	err := write()
	if c.left--; c.left <= 0 {
		return errCrash
	}
	return err
}

func (l crashingLedger) Append(ctx context.Context, entry []byte) error {
	return l.crash.around(func() error { return l.Ledger.Append(ctx, entry) })
}

func (l crashingLedger) Read(ctx context.Context, from int64, visit func([]byte, int64) error) error {
	if l.crash.left <= 0 {
		return errCrash
	}
	return l.Ledger.Read(ctx, from, visit)
}

type crashingSink struct {
	*sinks.Memory
	crash *crashPoint
}

func (s crashingSink) Release(ctx context.Context, value, key any) error {
	return s.crash.around(func() error { return s.Memory.Release(ctx, value, key) })
}

func TestAFailedModelNeverReachesTheStableChannelThroughACrashAtAnyWrite(t *testing.T) {
	for point, crashed := 1, true; crashed; point++ {
		crash, stable, results := &crashPoint{point}, sinks.NewMemory(), sinks.NewMemory()
		config := gated(devices.Rollback)
		config.Ledger, config.Checkpoints, config.CheckpointEvery = crashingLedger{config.Ledger, crash}, fileState(t, t.TempDir()), time.Nanosecond
		config.StableOutputs = []pipeline.Output{{Name: "stable", Manager: crashingSink{stable, crash}}}
		config.EvaluationOutputs = []pipeline.Output{{Name: "results", Manager: crashingSink{results, crash}}}
		crashed = false
		survive := func(err error, restart func() error) {
			if errors.Is(err, errCrash) {
				crashed, crash.left = true, math.MaxInt
				err = restart()
			}
			require.NoError(t, err, "point %d", point)
		}
		d, err := pipeline.NewDriver(config)
		survive(err, func() (err error) {
			d, err = pipeline.NewDriver(config)
			return err
		})
		for _, step := range []struct {
			round    int64
			accuracy float64
		}{{1, 0.9}, {2, 0.1}, {4, 0.95}, {5, 0.7}} {
			survive(d.Send(0, update("a", step.round, float64(step.round))), d.Restart)
			survive(d.Advance(time.Second), d.Restart)
			survive(d.Report(scored("a", step.round, step.accuracy)), d.Restart)
		}
		d.Close()
		require.Equal(t, [][]float64{{1}, {4}}, models(stable.Values()), "point %d", point)
		require.Equal(t, []int64{1, 2, 4, 5}, keys(results.Values()), "point %d", point)
		crash.left = math.MaxInt
		require.Equal(t, [][]float64{{1}, {2}, {1}, {4}, {5}, {4}}, models(replay(t, config, pipeline.Selection{}, pipeline.Trial{}).memory.Values()), "point %d", point)
	}
}

func privatelyEvaluated(t *testing.T, epsilon float64, participations, reports int) pipeline.Config {
	config := privateConfig(t, epsilon, participations)
	config.Reports, config.Devices.Evaluation = sources.NewMemory(1), &devices.Evaluation{Goal: reports}
	return config
}

func TestAPrivateEvaluationIsClampedNoisedAndCharged(t *testing.T) {
	withAndWithoutCheckpoints(t, func(t *testing.T, checkpoints []pipeline.ProgramStateManager) {
		const reports = 400
		config := privatelyEvaluated(t, 9, 0, reports)
		config.Checkpoints, config.Devices.Stop.Rounds = checkpoints, 2
		d := drive(t, config)
		send(t, d, update("a", 1, 3, 4))
		liar := weighted(scored("liar", 1, 1e9), 1e9)
		liar.Metrics["secret"] = 7
		measure(t, d, liar)
		for i := range reports - 1 {
			measure(t, d, scored(fmt.Sprint(i), 1, 0.75))
		}
		result := d.Evaluations()[0]
		assertSpent(t, d.Evaluations(), twoReleases)
		assert.InDelta(t, 0.5/reports, leaf(result, "stats/noise_stddev/accuracy"), 1e-5)
		exact := (0.75*(reports-1) + 1) / reports
		assert.InDelta(t, exact, leaf(result, "metrics/accuracy"), 8*0.5/reports)
		assert.Greater(t, math.Abs(leaf(result, "metrics/accuracy").(float64)-exact), 1e-12)
		assert.Nil(t, leaf(result, "metrics/secret"))

		require.NoError(t, d.Restart())
		send(t, d, update("a", 2, 3, 4))
		assertSpent(t, d.Releases(), oneRelease, threeReleases)
		for i := range reports {
			measure(t, d, scored(fmt.Sprint(i), 2, 0.75))
		}
		assert.Len(t, d.Evaluations(), 1, "the budget allows no more")
		assert.Equal(t, d.Releases(), replay(t, config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())
	})
}

func TestARollbackKeepsWhatAnEvaluationSpent(t *testing.T) {
	config := privatelyEvaluated(t, 100, 0, 1)
	d := drive(t, config)
	send(t, d, update("a", 1, 3, 4))
	measure(t, d, scored("b", 1, 0.5))
	_, err := pipeline.Rollback(t.Context(), config, 0)
	require.NoError(t, err)
	require.NoError(t, d.Advance(time.Second))
	assertSpent(t, d.Releases(), oneRelease, twoReleases)
}

func TestTheCapCoversRoundsAndEvaluationsTogether(t *testing.T) {
	config := privatelyEvaluated(t, 100, 1, 2)
	config.Rounds.Goal, config.Rule = 2, privateRuleFor(t, 2, 1, 100, 1)
	d := drive(t, config)
	send(t, d, update("a", 1, 3, 4), update("b", 1, 3, 4))
	measure(t, d, scored("a", 1, 1), scored("c", 1, 1))
	// The open round now takes c's one participation, so its report cannot count too.
	send(t, d, update("c", 2, 3, 4))
	measure(t, d, scored("d", 1, 1), scored("e", 1, 1))
	send(t, d, update("d", 2, 3, 4), update("f", 2, 3, 4))
	assert.Equal(t, []schemas.Reason{"capped", "capped", "capped"}, reasons(d.Rejected()))
	assertSpent(t, d.Evaluations(), oneRelease)
	assertSpent(t, d.Releases(), oneRelease, oneRelease)
	assert.Equal(t, d.Releases(), replay(t, config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())
}

func TestACrashBetweenAFailureAndItsRollbackPromotesNoDescendant(t *testing.T) {
	crash := &crashPoint{math.MaxInt}
	config := gated(devices.Rollback)
	config.Devices.Select, config.EvaluationOutputs = &devices.Selection{Extra: new(0.0)}, []pipeline.Output{{Manager: crashingSink{sinks.NewMemory(), crash}}}
	d := drive(t, config)
	for round := range int64(3) {
		require.Equal(t, []string{fmt.Sprint("train ", round+1)}, told(t, d, "a"))
		send(t, d, update("a", round+1, 1))
		require.Equal(t, []string{fmt.Sprint("evaluate ", round+1)}, told(t, d, fmt.Sprint("judge ", round+1)))
	}
	measure(t, d, scored("judge 1", 1, 0.9), scored("judge 3", 3, 0.9))
	crash.left = 2
	require.ErrorIs(t, d.Report(scored("judge 2", 2, 0.1)), errCrash)
	crash.left = math.MaxInt
	require.NoError(t, d.Restart())
	assert.Equal(t, []int64{1}, keys(d.Promoted()))
	assert.Equal(t, int64(1), leaf(d.Releases()[3], "stats/rolled_back_to"))
}

func TestTheModelOfALostRoundIsNeverPromotedFromAnOlderState(t *testing.T) {
	config := gated(devices.Hold)
	config.Devices.Evaluation.Every, config.Devices.Stop.Rounds, config.SkipDeleted = 2, 3, true
	d := drive(t, config)
	send(t, d, update("a", 1, 1), update("a", 2, 2), update("a", 3, 3))
	measure(t, d, scored("a", 2, 0.9), scored("a", 3, 0.9))
	require.Equal(t, []int64{2, 3}, keys(d.Promoted()))
	expireAll(config)
	assert.Empty(t, drive(t, config).Promoted())
}

func TestTheLastEvaluationGoesToOtherDevicesWhenItsOwnDropOut(t *testing.T) {
	config := evaluating(1)
	config.Devices.Select, config.Devices.Stop.Rounds = &devices.Selection{Extra: new(0.0), Timeout: time.Minute}, 1
	d := drive(t, config)
	told(t, d, "a")
	send(t, d, update("a", 1, 1), update("straggler", 1, 1))
	assert.Equal(t, []string{"evaluate 1", "stopping"}, told(t, d, "gone", "b"))
	require.NoError(t, d.Advance(90*time.Second))
	assert.Equal(t, []string{"evaluate 1"}, told(t, d, "b"))
}

func TestPausingAtTheStopsRoundIsNotDone(t *testing.T) {
	config := evaluating(1)
	config.Devices.Evaluation.Every, config.Devices.Stop.Rounds, config.LastRound = 2, 1, 1
	d := drive(t, config)
	send(t, d, update("a", 1, 1))
	assert.Equal(t, []string{"stopping"}, told(t, d, "a"))
}

func TestAHandPromotionKeepsTheLimitOnDrops(t *testing.T) {
	config := gated(devices.Hold)
	config.Devices.Promotion.Bound = nil
	d := drive(t, config)
	evaluatedRounds(t, d, 0.8, 0.95)
	round, err := pipeline.Rollback(t.Context(), config, 1)
	require.NoError(t, err)
	_, err = past.Promote(t.Context(), config.ForReplay(), round)
	require.NoError(t, err)
	require.NoError(t, d.Advance(time.Second))
	evaluatedRounds(t, d, 0.01, 0.75)
	assert.Equal(t, []int64{1, 2, 3, 5}, keys(d.Promoted()))
}

func TestNoFailureReturnsToAReleaseThatAnOperatorHasUndone(t *testing.T) {
	config := gated(devices.Rollback)
	d := drive(t, config)
	evaluatedRounds(t, d, 0.6, 0.99)
	_, err := pipeline.Rollback(t.Context(), config, 1)
	require.NoError(t, err)
	require.NoError(t, d.Advance(time.Second))
	evaluatedRounds(t, d, 0.7)
	assert.Equal(t, [][]float64{{1}, {2}, {1}, {4}}, models(d.Releases()))
}

func TestAPrivateModelThatNoDeviceCanMeasureFails(t *testing.T) {
	config := privatelyEvaluated(t, 100, 0, 200)
	config.Devices.Evaluation.Clamp = []devices.Range{{Metric: "accuracy", Max: 4}}
	config.Devices.Promotion = &devices.Promotion{Metric: "accuracy", Better: devices.Lower, Bound: new(3.0)}
	d := drive(t, config)
	send(t, d, update("a", 1, 3, 4))
	for i := range 200 {
		measure(t, d, scored(fmt.Sprint(i), 1, []float64{math.NaN(), math.Inf(-1)}[i%2]))
	}
	assert.Equal(t, "failed", leaf(d.Evaluations()[0], "stats/verdict"))
}

func TestADeviceWhoseReportTakesItsLastParticipationIsNotToldToTrain(t *testing.T) {
	d := drive(t, privatelyEvaluated(t, 100, 1, 2))
	send(t, d, update("a", 1, 3, 4))
	require.Equal(t, []string{"evaluate 1"}, told(t, d, "b"))
	measure(t, d, scored("b", 1, 1))
	assert.Equal(t, []string{"capped"}, told(t, d, "b"))
}

func TestDevicesHearOfASpentBudgetThoughAnEvaluationIsOpen(t *testing.T) {
	config := privatelyEvaluated(t, 5, 0, 1)
	d := drive(t, config)
	told(t, d, "a")
	assert.ErrorIs(t, d.Send(0, update("a", 1, 3, 4)), pipeline.ErrBudgetSpent)
	assert.Equal(t, []string{"budget"}, told(t, d, "b"))
}

func TestAPromotionByHandAfterTheStopStands(t *testing.T) {
	config := gated(devices.Rollback)
	config.Devices.Stop.Rounds = 2
	d := drive(t, config)
	evaluatedRounds(t, d, 0.6, 0.1)
	d.Close()
	_, err := past.Promote(t.Context(), config.ForReplay(), 2)
	require.NoError(t, err)
	d = drive(t, config)
	assert.Equal(t, []string{"done 3"}, told(t, d, "a"))
	device, err := past.ExplainDevice(t.Context(), config.ForReplay(), "b", 1)
	require.NoError(t, err)
	assert.Contains(t, device.Standing, "has reached its stop")
}

func TestAMisspeltStopMetricIsWarnedOfOnce(t *testing.T) {
	for _, config := range []pipeline.Config{evaluating(1), withStores(goal(1))} {
		var log bytes.Buffer
		config.Devices.Stop, config.Logger = devices.Stop{Metric: "score", Reaches: 1}, slog.New(slog.NewTextHandler(&log, nil))
		d := drive(t, config)
		for round := range int64(2) {
			u := update("a", round+1, 1)
			u.Metrics = map[string]float64{"accuracy": 1}
			send(t, d, u)
			if config.Devices.Evaluation != nil {
				measure(t, d, scored("a", round+1, 1))
			}
		}
		d.Close()
		assert.Equal(t, 1, bytes.Count(log.Bytes(), []byte("metric=score reported=accuracy")))
	}
}
