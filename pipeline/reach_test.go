package pipeline_test

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/pipeline"
	past "github.com/fedstreamer/streamer/pipeline/replay"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
	"github.com/fedstreamer/streamer/sources"
)

type countedSaves struct {
	store.ProgramStateManager
	saves int
}

func (c *countedSaves) Save(ctx context.Context, state any, version int64) error {
	c.saves++
	return c.ProgramStateManager.Save(ctx, state, version)
}

func oldestRound(t *testing.T, config pipeline.Config) int64 {
	oldest, err := past.OldestRound(t.Context(), config.ForReplay())
	require.NoError(t, err)
	return oldest
}

func TestNineTenthsOfTheRetainedRoundsAreWithinReach(t *testing.T) {
	for seed := range uint64(16) {
		random := rand.New(rand.NewPCG(seed, 1))
		between := func(low, high float64) int64 { return int64(low * math.Pow(high/low, random.Float64())) }
		length, pause := between(20, 600), time.Duration(between(1e5, 2e10))
		retention := between(float64(length)/20, float64(length))
		t.Run(fmt.Sprintf("%d rounds %v apart, %d retained", length, pause, retention), func(t *testing.T) {
			config, d := trained(t, 0)
			for round := int64(1); round <= length; round++ {
				send(t, d, update("a", round, 1))
				require.NoError(t, d.Advance(pause))
				config.Source.(*sources.Memory).DeleteBefore(0, round-retention)
				if round == length || random.Int64N(length) < 10 {
					retained := min(round, retention)
					require.GreaterOrEqual(t, round-oldestRound(t, config)+1, retained-retained/10, "after round %d", round)
				}
			}
			oldest := oldestRound(t, config)
			assert.Equal(t, d.Releases()[oldest-1:], replay(t, config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())
			if oldest > 1 {
				earlier := pipeline.ReplayOptions{Selection: pipeline.Selection{From: oldest - 1}}
				assert.ErrorIs(t, pipeline.Replay(t.Context(), config, earlier), pipeline.ErrUpdatesGone)
			}
			_, err := pipeline.Rollback(t.Context(), config, oldest-1)
			assert.NoError(t, err)
		})
	}
}

func TestABusyPipelineSavesFewCheckpoints(t *testing.T) {
	config, counted := withStores(goal(1)), &countedSaves{ProgramStateManager: fileState(t, t.TempDir())[0]}
	config.Checkpoints = []store.ProgramStateManager{counted}
	d := drive(t, config)
	for round := range int64(1000) {
		send(t, d, update("a", round+1, 1))
	}
	assert.Less(t, counted.saves, 70)
}

// saveWatcher notes how many rounds had been released at each save.
type saveWatcher struct {
	store.ProgramStateManager
	released *sinks.Memory
	after    map[int64]int
}

func (w saveWatcher) Save(ctx context.Context, state any, version int64) error {
	w.after[version] = len(w.released.Values())
	return w.ProgramStateManager.Save(ctx, state, version)
}

func TestABacklogGoesBeforeCheckpointsAndLosesNone(t *testing.T) {
	// Late updates make it seem that the backlog goes on after the last round.
	for _, late := range []int{0, 2} {
		config, watcher := withStores(goal(1)), saveWatcher{fileState(t, t.TempDir())[0], sinks.NewMemory(), map[int64]int{}}
		config.Checkpoints, config.Outputs = []store.ProgramStateManager{watcher}, []pipeline.Output{{Manager: watcher.released}}
		config.CheckpointEvery = time.Hour
		for round := range int64(10) {
			fill(t, config.Source.(*sources.Memory), 0, update("a", round+1, 1))
		}
		fill(t, config.Source.(*sources.Memory), 0, slices.Repeat([]schemas.ClientUpdate{update("b", 1, 1)}, late)...)
		d := drive(t, config)
		for range 3 {
			require.NoError(t, d.Advance(time.Second))
		}
		for round := range int64(10) {
			assert.Equal(t, 10, watcher.after[round+1], "checkpoint %d", round+1)
		}
	}
}

func rollBackToModel(t *testing.T, config pipeline.Config, model schemas.Model) error {
	_, err := past.RollbackToModel(t.Context(), config.ForReplay(), model)
	return err
}

func TestRollbackToAModelRevivesAPipeline(t *testing.T) {
	config := withStores(goal(1))
	config.Rule = momentum(t)
	d := drive(t, config)
	slow := inChunks(t, update("slow", 0, 2))
	require.NoError(t, d.Send(1, update("early", 5, 4)))
	require.NoError(t, d.SendRecord(1, slow[0]))
	send(t, d, update("a", 1, 1), update("a", 2, 1), update("a", 3, 1))
	d.Close()
	config.Source.(*sources.Memory).DeleteBefore(0, 2)
	require.ErrorContains(t, startError(config), "rollback CONFIG --model FILE")

	assert.ErrorContains(t, rollBackToModel(t, config, modelOf(1, 2)), `has the variable "w" of float64 [2] where the pipeline has`)
	require.NoError(t, rollBackToModel(t, config, modelOf(100)))
	d = drive(t, config)
	for _, chunk := range slow[1:] {
		require.NoError(t, d.SendRecord(1, chunk))
	}
	assert.Equal(t, []int64{4, 5, 6}, keys(d.Releases()))
	assert.Equal(t, [][]float64{{100}, {104}, {108}}, models(d.Releases()), "what waited counts, and the momentum is new")
	assert.Equal(t, int64(-1), leaf(d.Releases()[0], "stats/rolled_back_to"))
	assert.Empty(t, d.Rejected())
	assert.Equal(t, d.Releases()[1:], replay(t, config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())

	d.Close()
	config.Source.(*sources.Memory).DeleteBefore(1, 1)
	require.NoError(t, rollBackToModel(t, config, modelOf(7)))
	assert.Equal(t, []int64{4, 7}, keys(drive(t, config).Releases()), "a second gap")
}

func TestRollbackToAModelReachesARunningPipeline(t *testing.T) {
	config, d := trained(t, 0)
	assert.ErrorContains(t, rollBackToModel(t, config, modelOf(9)), "nothing to roll back")
	send(t, d, update("a", 1, 1))
	assert.ErrorContains(t, rollBackToModel(t, config, modelOf(math.NaN())), "NaN")
	require.NoError(t, rollBackToModel(t, config, modelOf(9)))
	require.NoError(t, d.Advance(time.Second))
	send(t, d, update("a", 3, 1))
	assert.Equal(t, [][]float64{{1}, {9}, {10}}, models(d.Releases()))
	trial := pipeline.Trial{Rule: momentum(t)}
	assert.Equal(t, models(d.Releases()), models(replay(t, config, pipeline.Selection{}, trial).memory.Values()))
}

func TestRoundsThatArePassedOverStayCharged(t *testing.T) {
	config := privateConfig(t, 9, 0)
	_, _, err := resume(t, config, "a", "b")
	require.NoError(t, err)
	config.Source.(*sources.Memory).DeleteBefore(0, 2)
	require.NoError(t, rollBackToModel(t, config, modelOf(1, 1)))
	_, released, err := resume(t, config, "c", "d")
	require.ErrorIs(t, err, pipeline.ErrBudgetSpent)
	require.Equal(t, []int64{3, 4}, keys(released))
	assert.InDelta(t, twoReleases, leaf(released[0], "stats/epsilon"), 1e-3)
	assert.InDelta(t, threeReleases, leaf(released[1], "stats/epsilon"), 1e-3)
}

func TestPassingOverRoundsWithACapKeepsEachDevicesAccount(t *testing.T) {
	config := privateConfig(t, 9, 1)
	_, _, err := resume(t, config, "a", "b")
	require.NoError(t, err)
	config.Source.(*sources.Memory).DeleteBefore(0, 2)
	require.NoError(t, rollBackToModel(t, config, modelOf(1, 1)))
	summary, released, err := resume(t, config, "a", "c")
	require.NoError(t, err)
	assertSpent(t, released, oneRelease, oneRelease)
	assert.Equal(t, map[schemas.Reason]int64{"capped": 1}, summary.Rejected)
}
