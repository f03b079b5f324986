package pipeline_test

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/internal/format/plan"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/pipeline/devices"
	past "github.com/fedstreamer/streamer/pipeline/replay"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
	"github.com/fedstreamer/streamer/sources"
)

// selecting gives out goal + extra tasks a round, each for a minute.
func selecting(t *testing.T, count int, extra float64) pipeline.Config {
	config := withStores(goal(count))
	config.Model, config.Checkpoints = modelOf(0), fileState(t, t.TempDir())
	config.Devices.Select = &devices.Selection{Extra: &extra, Timeout: time.Minute}
	return config
}

func checkIn(t *testing.T, d *pipeline.Driver, client string) devices.Task {
	t.Helper()
	task, err := d.CheckIn(client, nil)
	require.NoError(t, err)
	return task
}

// told checks each client in, and words the answers.
func told(t *testing.T, d *pipeline.Driver, clients ...string) (answers []string) {
	t.Helper()
	for _, client := range clients {
		switch task := checkIn(t, d, client); task.Kind {
		case devices.Wait:
			answers = append(answers, task.Reason)
		case devices.Train:
			answers = append(answers, fmt.Sprint("train ", task.Round))
		default:
			answers = append(answers, fmt.Sprint(task.Kind, " ", task.Release))
		}
	}
	return answers
}

func block(t *testing.T, config pipeline.Config, d *pipeline.Driver, client string) {
	t.Helper()
	changed, err := past.Block(t.Context(), config.ForReplay(), client)
	require.NoError(t, err)
	require.True(t, changed)
	require.NoError(t, d.Advance(time.Second))
}

func TestASyncRoundGivesOutItsGoalAndTheExtra(t *testing.T) {
	d := drive(t, selecting(t, 2, 0.3))
	assert.Equal(t, []string{"train 1", "train 1", "train 1", "full"}, told(t, d, "a", "b", "c", "d"))

	first := checkIn(t, d, "a")
	require.NoError(t, d.Advance(time.Second))
	again := checkIn(t, d, "a")
	assert.Equal(t, []any{first.ID, first.Expires}, []any{again.ID, again.Expires}, "asking again gains nothing")

	send(t, d, update("d", 1, 100), update("a", 1, 1))
	assert.Equal(t, []string{"resting", "full"}, told(t, d, "a", "d"), "an answered task keeps its place")
	send(t, d, update("b", 1, 3), update("c", 1, 50), update("c", 2, 50))
	assert.Equal(t, [][]float64{{2}}, models(d.Releases()))
	assert.Equal(t, []schemas.Reason{"not_selected", "late", "not_selected"}, reasons(d.Rejected()))
	assert.Equal(t, int64(1), leaf(d.Releases()[0], "stats/rejected/not_selected"))
	assert.Equal(t, []string{"train 2"}, told(t, d, "d"))
}

func TestTasksAreRoundedUpExactly(t *testing.T) {
	for _, c := range []struct {
		goal  int
		extra float64
		tasks int
	}{{20, 0.3, 26}, {30, 0.1, 33}, {10, 0.1, 11}, {1, 0.01, 2}, {7, 0, 7}} {
		assert.Equal(t, c.tasks, devices.Settings{Select: &devices.Selection{Extra: &c.extra}}.Tasks(c.goal), "%v", c)
	}
}

func TestATaskThatExpiresOrIsRejectedIsGivenToAnother(t *testing.T) {
	d := drive(t, selecting(t, 2, 0))
	assert.Equal(t, []string{"train 1", "train 1", "full"}, told(t, d, "a", "b", "c"))
	send(t, d, update("a", 1, 1, 2, 3), update("a", 1, 1, 2, 3))
	assert.Equal(t, []string{"train 1", "full"}, told(t, d, "c", "d"), "two rejections of one task free one place")

	require.NoError(t, d.Advance(time.Minute))
	assert.Equal(t, []string{"train 1", "train 1", "full"}, told(t, d, "d", "e", "f"))
	send(t, d, update("b", 1, 2), update("d", 1, 4))
	assert.Equal(t, [][]float64{{3}}, models(d.Releases()), "work that was overdue is still not wasted")
}

func TestADeviceThatKeepsFailingWaitsForItsTaskToExpire(t *testing.T) {
	config := selecting(t, 1, 0)
	d := drive(t, config)
	for range 50 {
		checkIn(t, d, "a")
		send(t, d, update("a", 1, 1, 2, 3))
	}
	assert.Equal(t, 6, countEntries(t, config, "tasks"), "three tasks, and their lapses")
	assert.Equal(t, []string{"lapsed"}, told(t, d, "a"))
	device, err := past.ExplainDevice(t.Context(), config.ForReplay(), "a", 1)
	require.NoError(t, err)
	assert.Contains(t, device.Standing, "three tasks lapse")
	require.NoError(t, d.Advance(time.Minute))
	assert.Equal(t, []string{"train 1"}, told(t, d, "a"))
}

func TestAsyncRoundsKeepTheirTasksOutAtAnyTime(t *testing.T) {
	config := selecting(t, 2, 0)
	config.Rounds.Mode, config.Rounds.MaxStaleness, config.Rule = "async", 1, ruleOf(t, training.Settings{Updates: "deltas"})
	d := drive(t, config)
	assert.Equal(t, []string{"train 1", "train 1", "full"}, told(t, d, "slow", "a", "b"))
	assert.Equal(t, "deltas", checkIn(t, d, "a").Updates)
	send(t, d, update("a", 1, 1))
	assert.Equal(t, []string{"resting", "train 1", "full"}, told(t, d, "a", "b", "c"))
	send(t, d, update("b", 1, 1))
	assert.Equal(t, []string{"train 1", "train 2", "full"}, told(t, d, "slow", "a", "b"), "a task outlives its round")
	send(t, d, named(update("b", 1, 1), "again"), update("a", 2, 1))
	assert.Equal(t, []schemas.Reason{"not_selected"}, reasons(d.Rejected()), "a task counts once")

	assert.Equal(t, []string{"train 2"}, told(t, d, "b"))
	send(t, d, update("b", 2, 1))
	assert.Equal(t, []string{"train 3"}, told(t, d, "slow"), "a task that could only be stale is replaced")
}

func TestTasksSurviveACrash(t *testing.T) {
	for _, checkpoints := range []bool{true, false} {
		config := selecting(t, 2, 0)
		if !checkpoints {
			config.Checkpoints = nil
		}
		d := drive(t, config)
		before := checkIn(t, d, "a")
		checkIn(t, d, "b")
		send(t, d, update("b", 1, 3))
		require.NoError(t, d.Advance(10*time.Second))

		d = drive(t, config)
		assert.Equal(t, before.ID, checkIn(t, d, "a").ID)
		assert.Equal(t, []string{"resting", "full"}, told(t, d, "b", "c"))
		send(t, d, update("a", 1, 1))
		assert.Equal(t, [][]float64{{2}}, models(d.Releases()))
	}
}

func TestAnUpdateThatCameInTimeCountsAfterAnOutageLongerThanItsTask(t *testing.T) {
	config := selecting(t, 2, 0)
	d := drive(t, config)
	told(t, d, "a", "b")
	d.Close()
	assert.Error(t, d.Send(0, update("a", 1, 1), update("b", 1, 3)))
	assert.Error(t, d.Advance(time.Hour))
	require.NoError(t, d.Restart())
	assert.Equal(t, [][]float64{{2}}, models(d.Releases()))
}

func TestATaskWhoseUpdateRetentionTookIsGivenAgain(t *testing.T) {
	config := selecting(t, 2, 0)
	d := drive(t, config)
	told(t, d, "a")
	send(t, d, update("a", 1, 1))
	require.NoError(t, d.Advance(10*time.Second))
	expireAll(config)
	require.NoError(t, d.Restart())
	require.NoError(t, d.Advance(time.Minute))
	assert.Equal(t, []string{"train 1", "train 1"}, told(t, d, "a", "b"))
}

func TestMinSeparationHoldsWithOrWithoutSelection(t *testing.T) {
	config := withStores(goal(1))
	config.Rounds.MinSeparation, config.Model, config.Checkpoints = 3, modelOf(0), fileState(t, t.TempDir())
	d := drive(t, config)
	send(t, d, update("a", 4, 4), update("a", 1, 1), update("a", 2, 100), update("b", 2, 2))
	require.NoError(t, d.Advance(10*time.Second))
	expireAll(config)
	require.NoError(t, d.Restart())
	assert.Equal(t, []string{"resting", "resting", "train 3"}, told(t, d, "a", "b", "c"))
	send(t, d, update("a", 0, 100), update("c", 3, 3), update("b", 4, 100), update("a", 4, 4))
	assert.Equal(t, [][]float64{{1}, {2}, {3}, {4}}, models(d.Releases()))
	assert.Equal(t, []schemas.Reason{"resting", "resting", "expired", "resting"}, reasons(d.Rejected()))
}

func TestAnAbandonedRoundGivesNoRest(t *testing.T) {
	config := withStores(pipeline.Config{Rounds: pipeline.Rounds{Goal: 2, Deadline: time.Second, OnShortfall: "abandon", MinSeparation: 5}, Model: modelOf(0)})
	d := drive(t, config)
	send(t, d, update("a", 1, 1))
	require.NoError(t, d.Advance(time.Second))
	send(t, d, update("a", 2, 1), update("b", 2, 3))
	assert.Equal(t, [][]float64{{0}, {2}}, models(d.Releases()))
}

func TestWithoutSelectionEveryDeviceThatMayCountIsToldToTrain(t *testing.T) {
	config := withStores(goal(2))
	config.Model = modelOf(0)
	d := drive(t, config)
	send(t, d, update("silent", 1, 1))
	assert.Zero(t, countEntries(t, config, "tasks"))
	assert.Equal(t, []string{"train 1", "train 1", "train 1", "train 1", "resting"}, told(t, d, "a", "b", "c", "d", "silent"))
	send(t, d, update("never asked", 1, 3))
	assert.Equal(t, [][]float64{{2}}, models(d.Releases()))
}

func TestWhereChoosesByAttributes(t *testing.T) {
	config := selecting(t, 5, 0)
	config.Devices.Select.Where = "app_version >= 12 and os in ('ios', 'android') and charging = true"
	d := drive(t, config)
	for client, c := range map[string]struct {
		version any
		kind    string
	}{"new": {12, "train"}, "text": {"13", "train"}, "old": {11.5, "wait"}, "dotted": {"12.0.1", "wait"}, "null": {nil, "wait"}} {
		task, err := d.CheckIn(client, map[string]any{"app_version": c.version, "os": "ios", "charging": true})
		require.NoError(t, err)
		assert.Equal(t, c.kind, task.Kind, client)
	}
	device, err := past.ExplainDevice(t.Context(), config.ForReplay(), "old", 10)
	require.NoError(t, err)
	assert.Contains(t, device.Standing, "its app_version is 11.5, and devices.select.where is app_version >= 12")

	task, err := d.CheckIn("old", map[string]any{"app_version": 12, "os": "android", "charging": true})
	require.NoError(t, err)
	assert.Equal(t, "train", task.Kind, "a device that has been updated is chosen in the same round")
}

func TestTheScheduleIsMergedOverTheConfig(t *testing.T) {
	config := withStores(goal(1))
	config.Model, config.Rule = modelOf(0), ruleOf(t, training.Settings{Updates: "deltas"})
	config.Devices.Config = json.RawMessage(`{"rate": 0.1, "epochs": 1, "aug": {"flip": true, "crop": 4}}`)
	config.Devices.Schedule = []devices.Change{
		{From: 2, Config: json.RawMessage(`{"rate": 0.01, "aug": {"crop": 2}}`)}, {From: 3, Config: json.RawMessage(`{"epochs": [1, 2]}`)},
	}
	var carried []schemas.Instructions
	config.Outputs = []pipeline.Output{{Manager: occasionFunc(func(o sinks.Occasion) { carried = append(carried, o.Instructions) })}}
	d := drive(t, config)
	for round, want := range []string{
		`{"rate": 0.1, "epochs": 1, "aug": {"flip": true, "crop": 4}}`,
		`{"rate": 0.01, "epochs": 1, "aug": {"flip": true, "crop": 2}}`,
		`{"rate": 0.01, "epochs": [1, 2], "aug": {"flip": true, "crop": 2}}`,
	} {
		assert.JSONEq(t, want, string(checkIn(t, d, "a").Config))
		assert.JSONEq(t, want, carried[round].Config, "the release that the round trains from")
		assert.Equal(t, "deltas", carried[round].Updates)
		send(t, d, update("a", 0, 1))
	}
}

type occasionFunc func(sinks.Occasion)

func (occasionFunc) HoldsModels() {}

func (f occasionFunc) Release(ctx context.Context, _, _ any) error {
	occasion, _ := sinks.OccasionOf(ctx)
	f(occasion)
	return nil
}

func TestAnUpdateOfAnotherStatedKindIsRejected(t *testing.T) {
	config := withStores(goal(3))
	config.Model, config.Rule = modelOf(10), ruleOf(t, training.Settings{Updates: "deltas"})
	d := drive(t, config)
	values, deltas := update("a", 1, 11), update("b", 1, 1)
	values.Kind, deltas.Kind = "values", "deltas"
	send(t, d, values, deltas)
	sendRecords(t, d, jsonRecord(`{"client_id": "c", "updates": "values", "w": [11]}`), jsonRecord(`{"client_id": "c", "updates": "deltas", "w": [1]}`),
		jsonRecord(`{"client_id": "d", "updates": "a note", "w": [1]}`))
	assert.Equal(t, [][]float64{{11}}, models(d.Releases()))
	require.Equal(t, []schemas.Reason{"schema", "schema"}, reasons(d.Rejected()))
	assert.Contains(t, d.Rejected()[0].Detail, "it holds values, but model.updates is deltas")
}

func TestAVariableMayStillBeCalledUpdates(t *testing.T) {
	d := drive(t, goal(1))
	sendRecords(t, d, jsonRecord(`{"client_id": "a", "updates": 7}`))
	assert.Equal(t, []float64{7}, leaf(d.Releases()[0], "model/updates").(schemas.Tensor).Floats())
}

func TestAtStopDevicesHearDoneAndNoMoreRoundsAreCut(t *testing.T) {
	config := withStores(goal(1))
	config.Model, config.Devices.Stop.Rounds = modelOf(0), 2
	d := drive(t, config)
	send(t, d, update("a", 3, 3), update("a", 1, 1), update("a", 2, 2))
	assert.Equal(t, []string{"done 2"}, told(t, d, "b"))
	require.NoError(t, d.Restart())
	assert.Equal(t, []int64{1, 2}, keys(d.Releases()))

	config.Devices.Stop.Rounds = 4
	d = drive(t, config)
	assert.Equal(t, []string{"train 4"}, told(t, d, "b"), "a higher stop lets training go on")
}

func TestStopFollowsARoundsMetricWithoutAnEvaluation(t *testing.T) {
	config := withStores(goal(1))
	config.Model, config.Devices.Stop = modelOf(0), devices.Stop{Metric: "train/loss", Reaches: 0.1, Better: devices.Lower}
	d := drive(t, config)
	for _, loss := range []float64{0.5, 0.1, 0.05} {
		u := update("a", 0, 1)
		u.Metrics = map[string]float64{"train/loss": loss}
		send(t, d, u)
	}
	assert.Equal(t, []string{"done 2"}, told(t, d, "a"))
	status, err := pipeline.Inspect(t.Context(), config)
	require.NoError(t, err)
	assert.Equal(t, []any{"stopping", true}, []any{status.Devices.Halted, status.Devices.Done})
}

func TestABlockRejectsWhatWaitsAndOutlastsARollback(t *testing.T) {
	withAndWithoutCheckpoints(t, func(t *testing.T, checkpoints []pipeline.ProgramStateManager) {
		config := withStores(goal(2))
		config.Model, config.Checkpoints = modelOf(0), checkpoints
		d := drive(t, config)
		send(t, d, update("a", 1, 1), update("bad", 1, 1), update("bad", 3, 1000), update("a", 3, 3), update("bad", 2, 1000))
		require.NoError(t, d.Advance(10*time.Second))
		block(t, config, d, "bad")
		assert.Equal(t, []schemas.Reason{"blocked", "blocked"}, reasons(d.Rejected()), "in the open round and for a later one")
		assert.Equal(t, []string{"blocked"}, told(t, d, "bad"))

		_, err := pipeline.Rollback(t.Context(), config, 0)
		require.NoError(t, err)
		require.NoError(t, d.Advance(10*time.Second))
		send(t, d, update("bad", 3, 1000), update("b", 3, 5))
		assert.Equal(t, [][]float64{{1}, {0}, {4}}, models(d.Releases()))

		changed, err := past.Unblock(t.Context(), config.ForReplay(), "bad")
		require.NoError(t, err)
		require.True(t, changed)
		require.NoError(t, d.Advance(time.Second))
		send(t, d, update("bad", 4, 1), update("a", 4, 3))
		assert.Equal(t, []float64{2}, lastModel(d.Releases()))
		assert.Equal(t, d.Releases(), replay(t, config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())
	})
}

func TestABlockFreesATasksPlaceAndTakesAnyID(t *testing.T) {
	config := selecting(t, 1, 0)
	d := drive(t, config)
	assert.Equal(t, []string{"train 1", "full"}, told(t, d, "a/b c%", "b"))
	block(t, config, d, "a/b c%")
	block(t, config, d, "\xff\x00")
	assert.Equal(t, []string{"blocked", "train 1"}, told(t, d, "a/b c%", "b"))
	changed, err := past.Block(t.Context(), config.ForReplay(), "\xff\x00")
	require.NoError(t, err)
	assert.False(t, changed)
	send(t, d, update("\xff\x00", 1, 1))
	assert.Equal(t, []schemas.Reason{"blocked"}, reasons(d.Rejected()))
}

func TestABlockKeepsADevicesRowsOutOfOpenWindows(t *testing.T) {
	config := hourly(t, 0)
	d := drive(t, config)
	report(t, d, 0, reading("a", 1, 1), reading("bad", 2, 1000), reading("b", 3, 2))
	block(t, config, d, "bad")
	report(t, d, 0, reading("a", 61, 1), reading("b", 61, 1))
	assert.Equal(t, map[int]float64{0: 3}, sums(t, d.Releases()))
	assert.Equal(t, d.Releases(), replay(t, config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())
}

func TestACappedDeviceIsNotToldToTrain(t *testing.T) {
	config := privateConfig(t, 100, 1)
	config.Devices.Select = new(devices.Selection)
	d := drive(t, config)
	told(t, d, "a")
	send(t, d, update("a", 1, 3, 4))
	assert.Equal(t, []string{"capped", "train 2"}, told(t, d, "a", "b"))
}

func TestASpentBudgetStopsAPipelineThatSelects(t *testing.T) {
	config := privateConfig(t, 5, 0)
	config.Devices.Select = new(devices.Selection)
	d := drive(t, config)
	told(t, d, "a")
	assert.ErrorIs(t, d.Send(0, update("a", 1, 3, 4)), pipeline.ErrBudgetSpent)
	assert.Equal(t, []string{"budget"}, told(t, d, "b"))
	assert.Len(t, d.Releases(), 1)
}

func TestABudgetThatWasSpentBeforeAnyTaskStopsAPipelineThatSelects(t *testing.T) {
	config := privateConfig(t, 5, 0)
	d := drive(t, config)
	send(t, d, update("a", 1, 3, 4))
	d.Close()
	config.Devices.Select = new(devices.Selection)
	_, err := pipeline.NewDriver(config)
	assert.ErrorIs(t, err, pipeline.ErrBudgetSpent)
}

func TestImpossibleDirectionIsRefused(t *testing.T) {
	for want, change := range map[string]func(*pipeline.Config){
		"needs the stores CheckIns and Plans": func(c *pipeline.Config) { c.Devices.Select = new(devices.Selection) },
		"needs the store Reports":             func(c *pipeline.Config) { c.Devices.Evaluation = &devices.Evaluation{Goal: 1} },
		"needs an evaluation section":         func(c *pipeline.Config) { c.Devices.Promotion = &devices.Promotion{Metric: "m"} },
		"devices.select.where":                func(c *pipeline.Config) { c.Devices.Select = &devices.Selection{Where: "a >"} },
		"devices.config: is not JSON":         func(c *pipeline.Config) { c.Devices.Config = []byte("{") },
	} {
		config := withStores(goal(1))
		change(&config)
		_, err := pipeline.Run(t.Context(), config)
		assert.ErrorContains(t, err, want)
	}
}

func TestOneDevicesCheckInsAndReportsHarmOnlyItself(t *testing.T) {
	play := func(abuse bool) (answers []string, d *pipeline.Driver, entries int) {
		checkIns, reports := sources.NewMemory(1), sources.NewMemory(1)
		config := selecting(t, 2, 0)
		config.Rounds.MinSeparation, config.Devices.Select.Where = 100, "old is null"
		config.CheckIns, config.Reports, config.Devices.Evaluation = checkIns, reports, &devices.Evaluation{Goal: 1, Every: 2, Holdout: 0.5}
		d = drive(t, config)
		var trainers, held []string
		for i := 0; len(trainers) < 11 || len(held) < 2; i++ {
			if client := fmt.Sprint(i); plan.IsHeldOut(client, 0.5) {
				held = append(held, client)
			} else {
				trainers = append(trainers, client)
			}
		}
		// It takes its one place in round 1, in both plays.
		abuser := trainers[0]
		flood := func() {
			for i := 0; abuse && i < 300; i++ {
				value := []string{`{}`, `{"attributes": {"old": 1}}`, `{"gave_up": 3}`, `junk`, `{"attributes": 7}`, `{"only": "evaluate"}`}[i%6]
				checkIns.Append(0, sources.Record{Key: []byte(abuser), Value: []byte(value)})
				fill(t, reports, 0, weighted(scored(abuser, int64(i%6), -1e9), 1e9))
				require.NoError(t, d.Advance(0))
			}
		}
		for round := range int64(4) {
			pair := trainers[2*round:][:2]
			answers = append(answers, told(t, d, pair...)...)
			send(t, d, update(pair[0], round+1, 1))
			flood()
			send(t, d, update(pair[1], round+1, 2))
			flood()
			answers = append(answers, told(t, d, held[0])...)
			if round%2 == 1 {
				measure(t, d, scored(held[0], round+1, 0.5))
			}
		}
		return answers, d, countEntries(t, config, "tasks")
	}
	answers, calm, calmEntries := play(false)
	abusedAnswers, abused, abusedEntries := play(true)
	assert.Equal(t, answers, abusedAnswers)
	assert.Equal(t, calm.Releases(), abused.Releases())
	assert.Equal(t, calm.Evaluations(), abused.Evaluations())
	assert.Len(t, abused.Evaluations(), 2)
	assert.LessOrEqual(t, abusedEntries, calmEntries+2*5, "two declines a round, for 4,800 records")
}

// slowLedger takes long over a large entry, as a broker does.
type slowLedger struct{ pipeline.Ledger }

func (l slowLedger) Append(ctx context.Context, entry []byte) error {
	if len(entry) > 100_000 {
		time.Sleep(100 * time.Millisecond)
	}
	return l.Ledger.Append(ctx, entry)
}

func TestALargeRollbackGetsPastABusyOwner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := make([]float64, 20_000)
		config := withStores(goal(1))
		config.Model, config.Ledger = modelOf(w...), slowLedger{config.Ledger}
		ctx, stop := context.WithTimeout(t.Context(), 5*time.Second)
		var running sync.WaitGroup
		defer running.Wait()
		defer stop()
		running.Go(func() {
			_, err := pipeline.Run(ctx, config)
			assert.NoError(t, err)
		})
		running.Go(func() {
			for value := encode(t, update("a", 0, w...)); ctx.Err() == nil; time.Sleep(30 * time.Millisecond) {
				config.Source.(*sources.Memory).Append(0, sources.Record{Value: value})
			}
		})
		time.Sleep(100 * time.Millisecond)
		_, err := pipeline.Rollback(ctx, config, 1)
		require.NoError(t, err)
		assert.Positive(t, countEntries(t, config, "notice"))
	})
}

func TestACheckpointAfterABlockHasTheBlockedWaitersAsDue(t *testing.T) {
	config := withStores(goal(1))
	config.Model = modelOf(0)
	d := drive(t, config)
	send(t, d, update("bad", 5, 1000), update("a", 1, 1))
	_, err := past.Block(t.Context(), config.ForReplay(), "bad")
	require.NoError(t, err)
	// This term's first checkpoint is of round 1, and follows the block.
	config.Checkpoints = fileState(t, t.TempDir())
	send(t, drive(t, config), update("a", 2, 2))
	require.NoError(t, config.Checkpoints[0].Remove(t.Context(), 2))
	assert.Equal(t, [][]float64{{1}, {2}}, models(drive(t, config).Releases()))
	assert.Len(t, explainRound(t, config, 2).Updates, 1)
}

func TestEachOfManyRestingDevicesIsDeclinedOnce(t *testing.T) {
	const fleet = 300
	config := withStores(goal(fleet))
	config.Model, config.Rounds.MinSeparation = modelOf(0), 3
	d := drive(t, config)
	var clients []string
	for i := range fleet {
		clients = append(clients, fmt.Sprint(i))
		send(t, d, update(clients[i], 1, 1))
	}
	for range 3 {
		told(t, d, clients...)
	}
	assert.Equal(t, fleet, countEntries(t, config, "tasks"))
}

func TestAnUpdateRejectedAsADuplicateFreesItsPlace(t *testing.T) {
	d := drive(t, selecting(t, 1, 0))
	for round := range int64(2) {
		told(t, d, "a")
		send(t, d, named(update("a", round+1, 1), "the same"))
	}
	assert.Equal(t, []string{"train 2"}, told(t, d, "b"))
}
