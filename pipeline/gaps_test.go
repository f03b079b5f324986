package pipeline_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
)

// killedAmidTraffic has saved round 1 and released rounds 2 and 3, all of whose updates are gone.
func killedAmidTraffic(t *testing.T, config pipeline.Config, sink sinks.ReleaseManager) pipeline.Config {
	config = withStores(config)
	config.Outputs = []pipeline.Output{{Name: "models", Manager: sink}}
	saved := []store.ProgramStateManager{new(savedStates)}
	config.Checkpoints = saved
	d := drive(t, config)
	send(t, d, update("a", 1, 1))
	d.Close()
	config.Checkpoints = nil
	d = drive(t, config)
	send(t, d, update("a", 2, 1), update("a", 3, 1))
	d.Close()
	expireAll(config)
	config.Checkpoints = saved
	return config
}

func TestTrainingGoesOnFromTheNewestReleaseWhenItsUpdatesAreGone(t *testing.T) {
	for name, c := range map[string]struct {
		rule *training.Rule
		want float64
	}{
		"exactly, with no other state":   {ruleOf(t, training.Settings{Updates: "deltas"}), 3 + 1},
		"with the checkpoint's momentum": {momentum(t), 4.25 + 1.5},
	} {
		t.Run(name, func(t *testing.T) {
			config, sink := goal(1), sinks.NewMemory()
			config.Rule = c.rule
			config = killedAmidTraffic(t, config, sink)
			d := drive(t, config)
			send(t, d, update("a", 4, 1))
			assert.Equal(t, []int64{1, 2, 3, 4}, keys(sink.Values()))
			assert.Equal(t, []float64{c.want}, models(sink.Values())[3])

			config.Checkpoints, config.Outputs = nil, nil
			assert.Equal(t, sink.Values()[2:], drive(t, config).Releases(), "the entry is enough for any other machine")
			assert.Equal(t, sink.Values()[3:], replay(t, config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())
		})
	}
}

func TestAResendForALostRoundCountsNoMore(t *testing.T) {
	config := pipeline.Config{Rounds: pipeline.Rounds{Mode: "async", Goal: 1, MaxStaleness: 5}, Rule: momentum(t)}
	d := drive(t, killedAmidTraffic(t, config, sinks.NewMemory()))
	send(t, d, update("a", 3, 1))
	assert.Equal(t, []schemas.Reason{schemas.ReasonLate}, reasons(d.Rejected()))
}

func TestAModelFileIsEnoughToGoOnFrom(t *testing.T) {
	files, err := sinks.NewSafetensors(t.TempDir())
	require.NoError(t, err)
	defer files.Close()
	folders, err := sinks.NewSavedModelFile(t.TempDir())
	require.NoError(t, err)
	defer folders.Close()
	for _, sink := range []sinks.ReleaseManager{files, folders} {
		config := goal(1)
		config.Rule = momentum(t)
		d := drive(t, killedAmidTraffic(t, config, sink))
		assert.Equal(t, []int64{1, 4}, keys(d.Releases()))
		assert.Equal(t, [][]float64{{1}, {4.25}}, models(d.Releases()))
		assert.Equal(t, int64(3), leaf(d.Releases()[1], "stats/rolled_back_to"))
	}
}

func TestAModelThatIsNotTheLedgersIsNotAdopted(t *testing.T) {
	sink := sinks.NewMemory()
	config := killedAmidTraffic(t, goal(1), sink)
	require.NoError(t, sink.Release(t.Context(), map[string]any{"model": modelOf(7)}, 3))
	assert.ErrorContains(t, startError(config), "no sink gives the model back")
}

func TestLostRoundsAreChargedToThoseWhoTookPart(t *testing.T) {
	config := privateConfig(t, 9, 1)
	_, _, err := resume(t, config, "a", "b")
	require.NoError(t, err)
	expireAll(config)
	config.SkipDeleted = true
	summary, released, err := resume(t, config, "a", "d")
	require.NoError(t, err)
	assertSpent(t, released, oneRelease, oneRelease)
	assert.Equal(t, map[schemas.Reason]int64{"capped": 1}, summary.Rejected)
}

func TestLostRoundsWithNoCapStayCharged(t *testing.T) {
	config := privateConfig(t, 9, 0)
	_, _, err := resume(t, config, "a", "b")
	require.NoError(t, err)
	expireAll(config)
	config.SkipDeleted = true
	_, released, err := resume(t, config, "a", "d")
	require.ErrorIs(t, err, pipeline.ErrBudgetSpent)
	assertSpent(t, released, twoReleases, threeReleases)
}

func TestWindowsWithACapGoOnWithoutTheirRows(t *testing.T) {
	config := privateHourly(t, 5, 1)
	loadFleet(t, config, 0, 0, 100)
	_, before := runToEnd(t, config)
	expireAll(config)
	loadFleet(t, config, 1, 0, 160)
	older := config
	older.Ledger = withoutParticipants(t, config.Ledger)
	assert.ErrorContains(t, startError(older), "only the updates say who took part")

	summary, after := runToEnd(t, config)
	assert.Equal(t, map[schemas.Reason]int64{"capped": 200}, summary.Rejected)
	assert.Equal(t, leaf(before[0], "stats/epsilon"), leaf(after[0], "stats/epsilon"))
}

func TestLostRoundsThatNameNoDeviceAreChargedToAll(t *testing.T) {
	config := privateConfig(t, 9, 1)
	_, _, err := resume(t, config, "a", "b")
	require.NoError(t, err)
	expireAll(config)
	config.Ledger, config.SkipDeleted = withoutParticipants(t, config.Ledger), true
	_, released, err := resume(t, config, "a")
	require.NoError(t, err)
	assertSpent(t, released, twoReleases, threeReleases)
}

// withoutParticipants gives a ledger as it was written before it said who took part.
func withoutParticipants(t *testing.T, from store.Ledger) store.Ledger {
	to, tip := ledger.Log{Store: new(store.MemoryLedger)}, ledger.Tip{}
	require.NoError(t, ledger.Log{Store: from}.TryFollow(t.Context(), tip, func(entry *ledger.Entry, _ ledger.Tip) (err error) {
		entry.Participants = nil
		tip, err = to.Propose(t.Context(), tip, entry, entry.Writer, entry.Time)
		return err
	}))
	return to.Store
}

func TestRoundsThatNoModelSinkWasGivenStopNothing(t *testing.T) {
	config := goal(1)
	config.Model = modelOf(0)
	files, err := sinks.NewSafetensors(t.TempDir())
	require.NoError(t, err)
	defer files.Close()
	everyTenth, err := sinks.NewPeriodic(files, 10)
	require.NoError(t, err)
	d := drive(t, killedAmidTraffic(t, config, everyTenth))
	assert.Equal(t, int64(1), leaf(d.Releases()[1], "stats/rolled_back_to"))
}
