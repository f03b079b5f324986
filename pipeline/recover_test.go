package pipeline_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor/optimizer"
	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/sinks"
	"github.com/fedstreamer/streamer/sources"
)

// trained has run that many rounds with momentum, with a checkpoint after each.
func trained(t *testing.T, rounds int64, outputs ...pipeline.Output) (pipeline.Config, *pipeline.Driver) {
	config := withStores(goal(1))
	config.Model, config.Rule, config.Checkpoints, config.Outputs = modelOf(0), momentum(t), fileState(t, t.TempDir()), outputs
	d := drive(t, config)
	for round := range rounds {
		send(t, d, update("a", round+1, 1))
		require.NoError(t, d.Advance(time.Minute))
	}
	return config, d
}

func startError(config pipeline.Config) error {
	d, err := pipeline.NewDriver(config)
	if err == nil {
		d.Close()
	}
	return err
}

func TestRestartNeedsNoUpdateFromBeforeTheCheckpoint(t *testing.T) {
	config, _ := trained(t, 3)
	config.Source.(*sources.Memory).DeleteBefore(0, 3)
	config.Model = nil
	d := drive(t, config)
	send(t, d, update("a", 4, 1))
	assert.Equal(t, []int64{3, 4}, keys(d.Releases()), "a new sink starts at the checkpoint")
	assert.Equal(t, [][]float64{{4.25}, {6.125}}, models(d.Releases()))
}

func TestDamagedCheckpointFallsBackAndIsReplaced(t *testing.T) {
	dir := t.TempDir()
	config := withStores(goal(1))
	config.Checkpoints = fileState(t, dir)
	d := drive(t, config)
	for range 2 {
		send(t, d, update("a", 0, 1))
		require.NoError(t, d.Advance(time.Minute))
	}
	newest, err := filepath.Glob(filepath.Join(dir, "*_2*"))
	require.NoError(t, err)
	require.NoError(t, os.Truncate(newest[0], 100))
	assert.Equal(t, []int64{1, 2}, keys(drive(t, config).Releases()))
	assert.Equal(t, []int64{2}, keys(drive(t, config).Releases()))
}

func TestOperatorCountsSurviveRestarts(t *testing.T) {
	memory := sinks.NewMemory()
	periodic, err := sinks.NewPeriodic(memory, 3)
	require.NoError(t, err)
	delayed, err := sinks.NewDelayed(periodic, 2)
	require.NoError(t, err)
	_, d := trained(t, 0, pipeline.Output{Name: "thinned", Manager: delayed})
	for round := range int64(10) {
		send(t, d, update("a", round+1, 1))
		require.NoError(t, d.Advance(time.Duration(round%2)*time.Minute))
		require.NoError(t, d.Restart())
	}
	assert.Equal(t, []int64{4, 7, 10}, keys(memory.Values()))
}

type modelMemory struct{ *sinks.Memory }

func (modelMemory) HoldsModels() {}

func TestReleaseZeroGoesOnlyToModelSinksAndIsNotCounted(t *testing.T) {
	holder := modelMemory{sinks.NewMemory()}
	periodic, err := sinks.NewPeriodic(holder, 2)
	require.NoError(t, err)
	_, d := trained(t, 4, pipeline.Output{Manager: periodic})
	assert.Equal(t, []int64{0, 2, 4}, keys(holder.Values()))
	assert.Equal(t, []int64{1, 2, 3, 4}, keys(d.Releases()))
}

func TestFailingSinkHoldsThePipelineBackAndLosesNothing(t *testing.T) {
	var got []int64
	failures := 0
	flaky := releaseFunc(func(_, key any) error {
		if failures++; failures%4 != 0 {
			return errors.New("disk full")
		}
		got = append(got, key.(int64))
		return nil
	})
	periodic, err := sinks.NewPeriodic(flaky, 2)
	require.NoError(t, err)
	_, d := trained(t, 4, pipeline.Output{Manager: periodic})
	require.NoError(t, d.Restart())
	assert.Equal(t, []int64{2, 4}, got)
}

func TestSinkThatLostRoundsGetsThemAgain(t *testing.T) {
	memory := sinks.NewMemory()
	config, _ := trained(t, 5, pipeline.Output{Name: "memory", Manager: memory})
	whole := memory.Values()
	memory.RemoveAll()
	require.NoError(t, memory.Release(t.Context(), whole[0].Value, whole[0].Key))
	drive(t, config)
	assert.Equal(t, models(whole), models(memory.Values()))

	memory.RemoveAll()
	require.NoError(t, memory.Release(t.Context(), whole[0].Value, whole[0].Key))
	config.Source.(*sources.Memory).DeleteBefore(0, 5)
	drive(t, config)
	assert.Equal(t, []int64{1, 2, 5}, keys(memory.Values()), "what retention took leaves a gap, and does not stop the pipeline")
}

func TestOneMachinesGapDoesNotHideAnothers(t *testing.T) {
	config, log := withStores(goal(1)), new(bytes.Buffer)
	run := func(sink *sinks.Memory, checkpoints []pipeline.ProgramStateManager) *pipeline.Driver {
		config.Outputs, config.Checkpoints = []pipeline.Output{{Name: "file", Manager: sink}}, checkpoints
		return drive(t, config)
	}
	first, second, third := sinks.NewMemory(), sinks.NewMemory(), sinks.NewMemory()
	own, shared := new(savedStates), new(savedStates)
	send(t, run(second, nil), update("a", 1, 1))
	run(third, nil)
	send(t, run(first, []pipeline.ProgramStateManager{own}), update("a", 2, 2), update("a", 3, 3))
	own.versions = []int64{3}
	expireAll(config)
	run(second, []pipeline.ProgramStateManager{own, shared})

	config.Logger = slog.New(slog.NewTextHandler(log, nil))
	run(third, []pipeline.ProgramStateManager{shared})
	assert.Equal(t, []int64{1, 3}, keys(third.Values()))
	assert.Contains(t, log.String(), "a sink will have a gap")
}

func TestChangedSettingsApplyFromTheNextRound(t *testing.T) {
	config := withStores(goal(1))
	config.Model, config.Rule = modelOf(0), ruleOf(t, training.Settings{Updates: "deltas"})
	send(t, drive(t, config), update("a", 1, 1))
	config.Rule = ruleOf(t, training.Settings{Updates: "deltas", Optimizer: optimizer.Settings{LearningRate: new(0.5)}})
	d := drive(t, config)
	send(t, d, update("a", 2, 1))
	require.NoError(t, d.Restart())
	assert.Equal(t, [][]float64{{1}, {1.5}}, models(d.Releases()))
}

func TestWhatStopsAStart(t *testing.T) {
	for message, spoil := range map[string]func(*testing.T, *pipeline.Config){
		"cannot take the changed settings": func(t *testing.T, c *pipeline.Config) {
			c.Rule = ruleOf(t, training.Settings{Updates: "deltas", Optimizer: optimizer.Settings{Name: "fedadam"}})
		},
		"model.init is not the model": func(_ *testing.T, c *pipeline.Config) { c.Model = modelOf(1) },
		"model.init is not set":       func(_ *testing.T, c *pipeline.Config) { c.Model, c.Checkpoints = nil, nil },
		"lacks round 2":               func(_ *testing.T, c *pipeline.Config) { c.Ledger = new(pipeline.MemoryLedger) },
		"not a ledger entry": func(t *testing.T, c *pipeline.Config) {
			require.NoError(t, c.Ledger.Append(context.Background(), []byte("hello")))
		},
		"upgrade Streamer": func(t *testing.T, c *pipeline.Config) {
			require.NoError(t, c.Ledger.Append(context.Background(), []byte(`{"version":99}`)))
		},
		"is from pipeline": func(t *testing.T, c *pipeline.Config) {
			other, _ := trained(t, 1)
			c.Checkpoints = append(c.Checkpoints, other.Checkpoints...)
		},
		"is ahead of the ledger": func(t *testing.T, c *pipeline.Config) {
			memory := sinks.NewMemory()
			require.NoError(t, memory.Release(context.Background(), 1, int64(3)))
			c.Outputs = []pipeline.Output{{Manager: memory}}
		},
		"offsets 2 to 2 of memory partition 0 are gone": func(t *testing.T, c *pipeline.Config) {
			fill(t, c.Source.(*sources.Memory), 0, update("a", 3, 1))
			c.Source.(*sources.Memory).DeleteBefore(0, 3)
		},
		"but now ends at 0": func(_ *testing.T, c *pipeline.Config) { c.Source = sources.NewMemory(1) },
		"holds another record than before": func(t *testing.T, c *pipeline.Config) {
			source := sources.NewMemory(1)
			fill(t, source, 0, update("x", 1, 1), update("y", 1, 1), update("z", 1, 1))
			c.Source = source
		},
		"round 1 cannot be computed again": func(_ *testing.T, c *pipeline.Config) {
			c.Source.(*sources.Memory).DeleteBefore(0, 1)
			c.Checkpoints = nil
		},
	} {
		t.Run(message, func(t *testing.T) {
			config, _ := trained(t, 2)
			spoil(t, &config)
			assert.ErrorContains(t, startError(config), message)
		})
	}
}

func TestSkipDeletedGoesOn(t *testing.T) {
	config, _ := trained(t, 1)
	source := config.Source.(*sources.Memory)
	fill(t, source, 0, update("gone", 2, 100), update("a", 2, 1))
	source.DeleteBefore(0, 2)
	config.SkipDeleted = true
	assert.Equal(t, [][]float64{{1}, {2.5}}, models(drive(t, config).Releases()))
}

func TestNewOwnerFencesTheOld(t *testing.T) {
	config, old := trained(t, 1)
	successor := drive(t, config)
	assert.ErrorIs(t, old.Send(0, update("a", 2, 1)), pipeline.ErrFenced)
	assert.Equal(t, []int64{1}, keys(old.Releases()))
	require.NoError(t, successor.Advance(0))
	assert.Equal(t, []int64{1, 2}, keys(successor.Releases()))
}

func TestRunFollowsNewPartitionsAndStopsCleanly(t *testing.T) {
	config := withStores(pipeline.Config{Rounds: pipeline.Rounds{Goal: 3, Min: 2, Deadline: time.Millisecond}})
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	source := config.Source.(*sources.Memory)
	fill(t, source, 0, update("a", 1, 1), update("b", 1, 1), update("a", 2, 1))
	config.Checkpoints = fileState(t, t.TempDir())
	config.Outputs = []pipeline.Output{{Manager: releaseFunc(func(_, key any) error {
		if key == int64(1) {
			fill(t, source, 1, update("b", 2, 1))
		} else {
			stop()
		}
		return nil
	})}}
	summary, err := pipeline.Run(ctx, config)
	require.NoError(t, err)
	assert.Equal(t, int64(2), summary.Round)
	versions, err := config.Checkpoints[0].Versions(t.Context())
	require.NoError(t, err)
	assert.Contains(t, versions, int64(2))
}

func TestASinkThatAnotherOwnersCheckpointDoesNotNameCatchesUp(t *testing.T) {
	config := withStores(goal(1))
	config.Checkpoints = fileState(t, t.TempDir())
	own := map[string]*sinks.Memory{"a": sinks.NewMemory(), "b": sinks.NewMemory()}
	for _, owner := range []string{"a", "b", "a"} {
		fill(t, config.Source.(*sources.Memory), 0, update("x", 0, 1), update("x", 0, 1), update("x", 0, 1))
		config.Outputs = []pipeline.Output{{Name: owner, Manager: own[owner]}}
		runToEnd(t, config)
	}
	assert.Equal(t, []int64{1, 2, 3, 4, 5, 6, 7, 8, 9}, keys(own["a"].Values()))
}
