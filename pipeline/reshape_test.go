package pipeline_test

import (
	"bytes"
	"context"
	"errors"
	"math"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor/optimizer"
	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/pipeline/devices"
	past "github.com/fedstreamer/streamer/pipeline/replay"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
)

func head(values ...float64) schemas.Model { return schemas.Model{"head": schemas.NewTensor(values)} }

func withHead(u schemas.ClientUpdate, values ...float64) schemas.ClientUpdate {
	u.Variables["head"] = schemas.NewTensor(values)
	return u
}

// heads lists that variable of each release, or nil.
func heads(releases []sinks.KeyedValue) (all [][]float64) {
	for _, release := range releases {
		var values []float64
		if tensor, has := leaf(release, "model/head").(schemas.Tensor); has {
			values = tensor.Floats()
		}
		all = append(all, values)
	}
	return all
}

func reshapeError(t *testing.T, config pipeline.Config, add schemas.Model, drop ...string) error {
	_, err := past.Reshape(t.Context(), config.ForReplay(), past.Reshaping{Add: add, Drop: drop})
	return err
}

// reshape also lets the running pipeline find the entry.
func reshape(t *testing.T, config pipeline.Config, d *pipeline.Driver, add schemas.Model, drop ...string) {
	t.Helper()
	require.NoError(t, reshapeError(t, config, add, drop...))
	require.NoError(t, d.Advance(time.Second))
}

func growing(t *testing.T) pipeline.Config {
	config := withStores(goal(1))
	config.Model, config.Rule = modelOf(0), momentum(t)
	return config
}

func TestAModelGrowsChangesShapeAndShrinks(t *testing.T) {
	withAndWithoutCheckpoints(t, func(t *testing.T, state []pipeline.ProgramStateManager) {
		config, path := growing(t), filepath.Join(t.TempDir(), "rounds.csv")
		file, err := sinks.NewCSVFile(path, sinks.CSVOptions{})
		require.NoError(t, err)
		defer file.Close()
		onlyModel := sinks.NewFiltering(file, func(path schemas.Path) bool { return path[0] == "model" })
		config.Checkpoints, config.Outputs = state, []pipeline.Output{{Name: "csv", Manager: onlyModel}}
		d := drive(t, config)
		send(t, d, update("a", 1, 8), update("waiting", 3, 1))
		reshape(t, config, d, head(10))
		send(t, d, update("slow", 2, 1), update("old", 0, 1), withHead(update("a", 3, 0), 2))
		require.NoError(t, d.Restart())
		reshape(t, config, d, head(20, 30), "he*")
		send(t, d, withHead(update("a", 5, 0), 2, 4))
		reshape(t, config, d, nil, "head")
		send(t, d, update("a", 7, 0))

		releases := d.Releases()
		assert.Equal(t, [][]float64{{8}, {8}, {12}, {12}, {14}, {14}, {15}}, models(releases), "w keeps its momentum")
		assert.Equal(t, [][]float64{nil, {10}, {12}, {20, 30}, {22, 34}, nil, nil}, heads(releases), "a new head has none")
		assert.Equal(t, []schemas.Reason{schemas.ReasonSchema, schemas.ReasonLate, schemas.ReasonSchema}, reasons(d.Rejected()))
		assert.Equal(t, []any{int64(0), int64(1), nil},
			[]any{leaf(releases[5], "stats/variables_added"), leaf(releases[5], "stats/variables_dropped"), leaf(releases[5], "stats/rolled_back_to")})
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.Contains(t, string(text), "key,model/w,model/head\r\n1,[8.0],\r\n2,[8.0],[10.0]\r\n")
		assert.Contains(t, string(text), "\n7,[15.0],\r\n")

		config.Outputs = nil
		assert.Equal(t, releases, replay(t, config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())
		explained, err := past.ExplainRound(t.Context(), config.ForReplay(), 5, false)
		require.NoError(t, err)
		assert.InDelta(t, math.Sqrt(20), explained.Norm, 1e-12)
		explained, err = past.ExplainRound(t.Context(), config.ForReplay(), 4, false)
		require.NoError(t, err)
		assert.Equal(t, "reshape", explained.ClosedBy)
	})
}

func TestAnAddedVariableTakesAdamsFirstStep(t *testing.T) {
	config := growing(t)
	config.Rule = ruleOf(t, training.Settings{Updates: "deltas", Optimizer: optimizer.Settings{Name: "adam", LearningRate: new(0.1)}})
	d := drive(t, config)
	send(t, d, update("a", 1, 3), update("a", 2, 1), update("a", 3, 1))
	reshape(t, config, d, head(0))
	require.NoError(t, d.Restart())
	send(t, d, withHead(update("a", 5, 1), 3))
	assert.Equal(t, models(d.Releases())[0], heads(d.Releases())[4])
}

func TestAModelCanBeReshapedBeforeRoundOneAndWhileStopped(t *testing.T) {
	config := growing(t)
	drive(t, config).Close()
	require.NoError(t, reshapeError(t, config, head(1)))
	d := drive(t, config)
	send(t, d, withHead(update("a", 2, 1), 1))
	assert.Equal(t, [][]float64{{1}, {2}}, heads(d.Releases()))
	assert.Equal(t, d.Releases(), replay(t, config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())
}

func TestAsyncUpdatesFromBeforeAReshapeAreLate(t *testing.T) {
	config := growing(t)
	config.Rounds.Mode, config.Rounds.MaxStaleness = "async", 5
	d := drive(t, config)
	send(t, d, update("a", 1, 1))
	reshape(t, config, d, modelOf(100), "w")
	send(t, d, update("b", 1, 1), update("c", 2, 1), update("d", 3, 1))
	assert.Equal(t, []schemas.Reason{schemas.ReasonLate, schemas.ReasonLate}, reasons(d.Rejected()))
	assert.Equal(t, [][]float64{{1}, {100}, {101}}, models(d.Releases()))
}

func TestAReshapeThatCannotBeSaysWhy(t *testing.T) {
	config := growing(t)
	require.ErrorContains(t, reshapeError(t, config, head(1)), "never run")
	d := drive(t, config)
	send(t, d, update("a", 1, 1))
	assert.ErrorContains(t, reshapeError(t, config, nil), "nothing to add or drop")
	assert.ErrorContains(t, reshapeError(t, config, head(1), "w", "b*"), `"b*" matches none of the model's variables, which are ["w"]`)
	assert.ErrorContains(t, reshapeError(t, config, modelOf(1)), `already has the variable "w"`)
	assert.ErrorContains(t, reshapeError(t, config, nil, "*"), "no variable")
	assert.ErrorContains(t, reshapeError(t, config, head(math.NaN())), "NaN")
	send(t, d, update("a", 2, 1))
	assert.Equal(t, []int64{1, 2}, keys(d.Releases()))
	expireAll(config)
	assert.ErrorIs(t, reshapeError(t, config, head(1)), pipeline.ErrUpdatesGone)

	config = withStores(goal(1))
	drive(t, config)
	assert.ErrorContains(t, reshapeError(t, config, head(1)), "no model yet")
	assert.ErrorContains(t, reshapeError(t, newSecureJob(t, pipeline.Rounds{Goal: 2}, nil).start().config, head(1)), "task lists its variables")
	config.Rounds, config.Rule = pipeline.Rounds{Mode: "window", Window: time.Hour}, nil
	assert.ErrorContains(t, reshapeError(t, config, head(1)), "windows have no model")
}

func TestRollbacksAcrossAReshape(t *testing.T) {
	config := growing(t)
	d := drive(t, config)
	send(t, d, update("a", 1, 8))
	reshape(t, config, d, head(10))
	assert.ErrorContains(t, rollBackToModel(t, config, modelOf(1)), `the pipeline has the variable "head"`)
	require.NoError(t, rollBackToModel(t, config, withHead(update("", 0, 1), 2).Variables))
	_, err := pipeline.Rollback(t.Context(), config, 1)
	require.NoError(t, errors.Join(err, d.Advance(time.Second)))
	send(t, d, withHead(update("new", 5, 0), 1), update("old", 5, 0))
	assert.Equal(t, [][]float64{{8}, {8}, {1}, {8}, {12}}, models(d.Releases()))
	assert.Equal(t, [][]float64{nil, {10}, {2}, nil, nil}, heads(d.Releases()))
}

func TestNoFailureReturnsToOtherVariables(t *testing.T) {
	config := gated(devices.Rollback)
	d := drive(t, config)
	evaluatedRounds(t, d, 0.9)
	reshape(t, config, d, head(0))
	for i, accuracy := range []float64{0.1, 0.9, 0.1} {
		round := int64(3 + i)
		send(t, d, withHead(update("a", round, 0), float64(round)))
		measure(t, d, scored("b", round, accuracy))
	}
	assert.Equal(t, []int64{1, 4}, keys(d.Promoted()))
	assert.Equal(t, [][]float64{nil, {0}, {3}, {4}, {5}, {4}}, heads(d.Releases()), "3 is only held, and 5 is rolled back")
}

func TestAnOpenEvaluationOutlivesAReshape(t *testing.T) {
	config := gated(devices.Rollback)
	d := drive(t, config)
	send(t, d, update("a", 1, 1))
	reshape(t, config, d, head(0))
	measure(t, d, scored("b", 1, 0.9))
	assert.Equal(t, [][]float64{nil}, heads(d.Promoted()))
}

func TestAReshapeNeedsNoEarlierUpdatesAfterwards(t *testing.T) {
	config := growing(t)
	d := drive(t, config)
	send(t, d, update("a", 1, 8))
	reshape(t, config, d, head(10))
	expireAll(config)
	send(t, d, withHead(update("a", 3, 0), 1))
	assert.Equal(t, int64(3), oldestRound(t, config))
	d.Close()
	assert.Equal(t, d.Releases()[1:], drive(t, config).Releases())
}

func TestTrialsAndRecordingsFollowAReshape(t *testing.T) {
	config := growing(t)
	config.Rule = ruleOf(t, training.Settings{Updates: "deltas"})
	d := drive(t, config)
	send(t, d, update("a", 1, 8), update("a", 2, 0))
	reshape(t, config, d, head(10))
	reshape(t, config, d, head(1, 2), "head")
	send(t, d, update("old", 5, 0), withHead(update("a", 5, 0), 1, 1))

	tried := replay(t, config, pipeline.Selection{}, pipeline.Trial{Rule: momentum(t)}).memory.Values()
	assert.Equal(t, [][]float64{{8}, {12}, {12}, {12}, {14}}, models(tried), "the trial keeps its own model and momentum")
	assert.Equal(t, heads(d.Releases()), heads(tried))

	unknown := map[int64]bool{}
	clipped := ruleOf(t, training.Settings{Updates: "deltas", Aggregate: training.Aggregate{Clip: &training.Bound{Norm: 100}}})
	require.NoError(t, pipeline.Replay(t.Context(), config, pipeline.ReplayOptions{Trial: pipeline.Trial{Rule: clipped}, OnResult: func(result past.Result) error {
		unknown[result.Round] = result.Unknown != ""
		return nil
	}}))
	assert.Equal(t, map[int64]bool{1: false, 2: false, 3: false, 4: false, 5: true}, unknown, "another rule might take what round 5 refused")

	pairs := pipeline.Trial{Rounds: &pipeline.Rounds{Goal: 2}}
	assert.ErrorContains(t, pipeline.Replay(t.Context(), config, pipeline.ReplayOptions{Trial: pairs}), "round 3 changed the model's variables")
	assert.NoError(t, pipeline.Replay(t.Context(), config, pipeline.ReplayOptions{Trial: pairs, Selection: pipeline.Selection{From: 5}}))

	var file bytes.Buffer
	_, _, err := pipeline.Record(t.Context(), config, pipeline.Selection{From: 2}, &file)
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "recording")
	require.NoError(t, os.WriteFile(path, file.Bytes(), 0o600))
	recording, err := pipeline.OpenRecording(path)
	require.NoError(t, err)
	defer recording.Close()
	memory := sinks.NewMemory()
	require.NoError(t, recording.Replay(t.Context(), config, pipeline.ReplayOptions{Outputs: []pipeline.Output{{Manager: memory}}}))
	assert.Equal(t, d.Releases()[1:], memory.Values())
}

// overtaken lets something happen just before each append.
type overtaken struct {
	store.Ledger
	before func()
}

func (o overtaken) Append(ctx context.Context, entry []byte) error {
	o.before()
	return o.Ledger.Append(ctx, entry)
}

func TestAReshapeThatARoundOvertakesKeepsThatRound(t *testing.T) {
	config := growing(t)
	d := drive(t, config)
	send(t, d, update("a", 1, 8))
	beside, appends := config, 0
	beside.Ledger = overtaken{config.Ledger, func() {
		// The first try and the first notice lose.
		if appends++; appends <= 2 {
			send(t, d, update("a", 0, 0))
		}
	}}
	reshape(t, beside, d, head(1))
	assert.Equal(t, [][]float64{{8}, {12}, {14}, {14}}, models(d.Releases()))
	assert.Equal(t, 4, appends)
}

func TestAReshapeKeepsTheBudgetAndClearsCorrelatedNoise(t *testing.T) {
	config := correlatedConfig(t)
	d := drive(t, config)
	send(t, d, unchanged("a", 1))
	renamed := head(make([]float64, noiseWidth)...)
	reshape(t, config, d, renamed, "w")
	send(t, d, schemas.ClientUpdate{ClientID: "a", Round: 3, Variables: renamed}, schemas.ClientUpdate{ClientID: "b", Round: 3, Variables: renamed})
	_, err := pipeline.Rollback(t.Context(), config, 1)
	require.NoError(t, errors.Join(err, d.Advance(time.Second)))
	send(t, d, unchanged("c", 5))

	releases := d.Releases()
	assert.Equal(t, []schemas.Reason{schemas.ReasonResting}, reasons(d.Rejected()))
	for i, noised := range []int64{1, 1, 2, 2, 3} {
		assert.InDelta(t, halving(1).Cost(noised).Epsilon(1e-5), leaf(releases[i], "stats/epsilon"), 1e-9)
	}
	first, second, last := models(releases[:1])[0], heads(releases)[2], models(releases[4:])[0]
	var acrossReshape, acrossRollback float64
	for i := range noiseWidth {
		acrossReshape += first[i] * second[i] / noiseWidth
		acrossRollback += second[i] * (last[i] - first[i]) / noiseWidth
	}
	// Buffers that went on would give -0.5.
	assert.InDelta(t, 0, acrossReshape, 0.08)
	assert.InDelta(t, 0, acrossRollback, 0.08)
	assert.Equal(t, releases, replay(t, config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())
}
