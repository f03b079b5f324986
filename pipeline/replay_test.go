package pipeline_test

import (
	"bytes"
	"math"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
	"github.com/fedstreamer/streamer/sources"
)

type replayed struct {
	rounds []pipeline.ReplayedRound
	memory *sinks.Memory
}

func (r *replayed) options(selection pipeline.Selection, trial pipeline.Trial) pipeline.ReplayOptions {
	r.memory = sinks.NewMemory()
	return pipeline.ReplayOptions{Selection: selection, Trial: trial, Outputs: []pipeline.Output{{Manager: r.memory}},
		OnRound: func(round pipeline.ReplayedRound) error {
			r.rounds = append(r.rounds, round)
			return nil
		}}
}

func replay(t *testing.T, config pipeline.Config, selection pipeline.Selection, trial pipeline.Trial) *replayed {
	t.Helper()
	r := new(replayed)
	require.NoError(t, pipeline.Replay(t.Context(), config, r.options(selection, trial)))
	return r
}

func TestReplaySelectsByRoundOrTime(t *testing.T) {
	config, d := trained(t, 5)
	config.Rule = ruleOf(t, training.Settings{})
	assert.Equal(t, d.Releases(), replay(t, config, pipeline.Selection{}, pipeline.Trial{}).memory.Values(), "recorded settings win")
	assert.Equal(t, d.Releases()[1:3], replay(t, config, pipeline.Selection{From: 2, To: 3}, pipeline.Trial{}).memory.Values())
	byTime := pipeline.Selection{Since: d.Now().Add(-3 * time.Minute), Until: d.Now().Add(-2 * time.Minute)}
	assert.Equal(t, []int64{3, 4}, keys(replay(t, config, byTime, pipeline.Trial{}).memory.Values()))
	assert.ErrorContains(t, pipeline.Replay(t.Context(), config, pipeline.ReplayOptions{Selection: pipeline.Selection{From: 6}}), "newest is round 5")
}

func TestReplayNamesTheFirstRoundThatDiffers(t *testing.T) {
	config, _ := trained(t, 3)
	changed := sources.NewMemory(1)
	fill(t, changed, 0, update("a", 1, 1), update("a", 2, 1.0000001), update("a", 3, 2))
	config.Source = changed
	var mismatch *pipeline.MismatchError
	require.ErrorAs(t, pipeline.Replay(t.Context(), config, pipeline.ReplayOptions{}), &mismatch)
	assert.Equal(t, int64(2), mismatch.Round)
}

func TestReplaySaysWhatRetentionRemoved(t *testing.T) {
	config, _ := trained(t, 3)
	config.Source.(*sources.Memory).DeleteBefore(0, 2)
	err := pipeline.Replay(t.Context(), config, pipeline.ReplayOptions{Selection: pipeline.Selection{From: 1}})
	require.ErrorIs(t, err, pipeline.ErrUpdatesGone)
	assert.ErrorContains(t, err, "[1 2 3]")
	assert.Len(t, replay(t, config, pipeline.Selection{From: 3}, pipeline.Trial{}).rounds, 1)
	_, _, err = pipeline.Record(t.Context(), config, pipeline.Selection{To: 2}, new(bytes.Buffer))
	assert.ErrorIs(t, err, pipeline.ErrUpdatesGone)

	reached := replay(t, config, pipeline.Selection{}, pipeline.Trial{}).rounds
	require.Len(t, reached, 1)
	assert.True(t, reached[0].Shortened)
	first, _, err := pipeline.Record(t.Context(), config, pipeline.Selection{}, new(bytes.Buffer))
	require.NoError(t, err)
	assert.Equal(t, int64(3), first)
}

func TestTrialRuleIsComparedUpdateByUpdate(t *testing.T) {
	config := withStores(goal(2))
	config.Model = modelOf(0, 0)
	send(t, drive(t, config), update("small", 1, 0, 0), update("big", 1, 3, 4))
	clipping := ruleOf(t, training.Settings{Aggregate: training.Aggregate{Clip: &training.Bound{Norm: 1}}})
	r := replay(t, config, pipeline.Selection{}, pipeline.Trial{Rule: clipping})
	assert.InDeltaSlice(t, []float64{0.3, 0.4}, models(r.memory.Values())[0], 1e-12)
	comparison := r.rounds[0].Comparison
	assert.InDelta(t, 2, comparison.Distance, 1e-12)
	assert.InDelta(t, 2.5, comparison.ProductionStep, 1e-12)
	assert.Equal(t, []pipeline.Difference{{
		Partition: sources.Partition{Topic: "memory"}, Offset: 1, ClientID: "big", Production: "counted", Trial: "clipped",
	}}, comparison.Differences)
}

func TestTrialPolicyCutsRoundsByRecordTime(t *testing.T) {
	config := withStores(goal(4))
	d := drive(t, config)
	for i, client := range []string{"a", "b", "c", "d"} {
		send(t, d, update(client, 0, float64(i)))
		require.NoError(t, d.Advance(40*time.Second))
	}
	hurried := pipeline.Rounds{Goal: 4, Min: 1, Deadline: time.Minute}
	r := replay(t, config, pipeline.Selection{}, pipeline.Trial{Rounds: &hurried})
	assert.Equal(t, [][]float64{{0.5}, {2.5}}, models(r.memory.Values()))
	assert.True(t, r.rounds[0].Recut)
	assert.Len(t, r.rounds[0].Comparison.Differences, 2)
	assert.Nil(t, r.rounds[1].Comparison)

	assert.False(t, replay(t, config, pipeline.Selection{}, pipeline.Trial{Rounds: &config.Rounds}).rounds[0].Recut)

	config.Ledger, config.Rounds = nil, hurried
	assert.Equal(t, r.memory.Values(), replay(t, config, pipeline.Selection{}, pipeline.Trial{}).memory.Values(), "the same with no ledger")
}

func TestRollback(t *testing.T) {
	config := withStores(async(t, 1, 10, "none"))
	config.Rule = momentum(t)
	d := drive(t, config)
	send(t, d, update("a", 1, 1), update("a", 2, 1), update("poison", 3, 1000))
	round, err := pipeline.Rollback(t.Context(), config, 2)
	require.NoError(t, err)
	assert.Equal(t, int64(4), round)
	require.NoError(t, d.Advance(time.Second))
	send(t, d, update("b", 4, 1000), update("b", 3, 1000), update("a", 5, 1))
	assert.Equal(t, [][]float64{{1}, {2.5}, {1003.25}, {2.5}, {4.25}}, models(d.Releases()), "momentum went back too")
	assert.Equal(t, []schemas.Reason{schemas.ReasonLate, schemas.ReasonLate}, reasons(d.Rejected()))
	assert.Equal(t, d.Releases(), replay(t, config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())

	plain := replay(t, config, pipeline.Selection{}, pipeline.Trial{Rule: ruleOf(t, training.Settings{Updates: "deltas"})})
	assert.Equal(t, [][]float64{{1}, {2}, {1002}, {2}, {3}}, models(plain.memory.Values()), "a trial goes back to its own round")

	_, err = pipeline.Rollback(t.Context(), config, 6)
	assert.ErrorContains(t, err, "has not been committed")
	config.Source.(*sources.Memory).DeleteBefore(0, 1)
	_, err = pipeline.Rollback(t.Context(), config, 1)
	assert.ErrorContains(t, err, "round 1 can no longer be rebuilt")
}

// eventful runs rounds that use every part of the stored formats.
func eventful(t *testing.T, config pipeline.Config) *pipeline.Driver {
	d := drive(t, config)
	slow := inChunks(t, update("slow", 0, 8))
	require.NoError(t, d.Send(1, update("early", 3, 4), named(update("a", 1, 1), "x")))
	sendRecords(t, d, slow[0], slow[1], sources.Record{})
	send(t, d, update("nan", 1, math.NaN()), update("b", 1, 2))
	require.NoError(t, d.Advance(time.Minute))
	sendRecords(t, d, slow[2])
	send(t, d, update("a", 2, 1), update("a", 3, 1))
	_, err := pipeline.Rollback(t.Context(), config, 2)
	require.NoError(t, err)
	require.NoError(t, d.Advance(time.Second))
	require.NoError(t, d.Send(1, update("a", 5, 1), update("b", 5, 1), update("c", 6, 1)))
	require.Len(t, d.Releases(), 5)
	return d
}

func TestRecordingReplaysWithNoBroker(t *testing.T) {
	config := withStores(goal(2))
	config.Rule = momentum(t)
	d := eventful(t, config)
	for from := int64(1); from <= 5; from++ {
		var file bytes.Buffer
		first, last, err := pipeline.Record(t.Context(), config, pipeline.Selection{From: from}, &file)
		require.NoError(t, err)
		require.Equal(t, []int64{from, 5}, []int64{first, last})
		path := filepath.Join(t.TempDir(), "rounds")
		require.NoError(t, os.WriteFile(path, file.Bytes(), 0o600))
		recording, err := pipeline.OpenRecording(path)
		require.NoError(t, err)

		r := new(replayed)
		require.NoError(t, recording.Replay(t.Context(), pipeline.Config{Logger: quietLogger}, r.options(pipeline.Selection{}, pipeline.Trial{})))
		assert.Equal(t, d.Releases()[from-1:], r.memory.Values())
		single := pipeline.Trial{Rounds: &pipeline.Rounds{Goal: 1}}
		require.NoError(t, recording.Replay(t.Context(), config, r.options(pipeline.Selection{}, single)))
		require.NoError(t, recording.Close())

		require.NoError(t, os.WriteFile(path, file.Bytes()[:file.Len()-10], 0o600))
		_, err = pipeline.OpenRecording(path)
		assert.ErrorContains(t, err, "not a whole recording")
	}
}
