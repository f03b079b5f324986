package pipeline_test

import (
	"bytes"
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
	"github.com/fedstreamer/streamer/sources"
)

// heldStores holds back the writes of one kind until it is opened.
type heldStores struct {
	store.Ledger
	store.ProgramStateManager
	open chan struct{}
}

func (h heldStores) Append(ctx context.Context, entry []byte) error {
	if bytes.Contains(entry, []byte(`"kind":"round"`)) {
		<-h.open
	}
	return h.Ledger.Append(ctx, entry)
}

func (h heldStores) Save(ctx context.Context, state any, version int64) error {
	if version > 0 {
		<-h.open
	}
	return h.ProgramStateManager.Save(ctx, state, version)
}

// countingRule counts the rounds whose fold has begun.
type countingRule struct {
	executor.Rule
	begun *atomic.Int64
}

func (r countingRule) Form(state executor.State, round int64) (executor.Form, error) {
	r.begun.Store(round)
	return r.Rule.Form(state, round)
}

type rejectLog struct{ count atomic.Int64 }

func (l *rejectLog) WriteRejects(_ context.Context, rejected []store.Rejected) error {
	l.count.Add(int64(len(rejected)))
	return nil
}

// startThreeRounds runs a pipeline until it is blocked. Round 2 has a rejection.
func startThreeRounds(t *testing.T, config pipeline.Config) (released *sinks.Memory, result <-chan error) {
	fill(t, config.Source.(*sources.Memory), 0, update("a", 1, 1), update("late", 1, 0), update("a", 2, 2), update("a", 3, 3))
	released, ended := sinks.NewMemory(), make(chan error, 1)
	config.Outputs, config.UntilEnd = []pipeline.Output{{Manager: released}}, true
	go func() {
		_, err := pipeline.Run(t.Context(), config)
		ended <- err
	}()
	synctest.Wait()
	return released, ended
}

func TestTheNextRoundIsFoldedBesideACommitAndShowsNothingBeforeIt(t *testing.T) {
	for _, fenced := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			config, rejects, rule := withStores(goal(1)), new(rejectLog), countingRule{ruleOf(t, training.Settings{}), new(atomic.Int64)}
			rival, held := config, heldStores{Ledger: config.Ledger, open: make(chan struct{})}
			config.Ledger, config.Rejects, config.Rule, config.Monitor = held, rejects, rule, new(pipeline.Monitor)
			released, result := startThreeRounds(t, config)
			assert.EqualValues(t, 2, rule.begun.Load(), "the loop is one round ahead, and no more")
			assert.Empty(t, released.Values())
			assert.Zero(t, rejects.count.Load())
			assert.Equal(t, pipeline.Committing, config.Monitor.Status().Phase)
			assert.EqualValues(t, 1, config.Monitor.Status().Round)

			if fenced {
				rival.Source = sources.NewMemory(1)
				drive(t, rival)
			}
			close(held.open)
			if fenced {
				assert.ErrorIs(t, <-result, pipeline.ErrFenced)
				assert.Empty(t, released.Values())
				assert.Zero(t, rejects.count.Load())
			} else {
				assert.NoError(t, <-result)
				assert.Equal(t, []int64{1, 2, 3}, keys(released.Values()))
				assert.EqualValues(t, 1, rejects.count.Load())
			}
		})
	}
}

func TestASlowCheckpointHoldsUpNoRound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config, held := withStores(goal(1)), heldStores{ProgramStateManager: fileState(t, t.TempDir())[0], open: make(chan struct{})}
		// A negative interval makes a checkpoint due although the clock stands still.
		config.Checkpoints, config.CheckpointEvery = []store.ProgramStateManager{held}, -1
		released, result := startThreeRounds(t, config)
		assert.Equal(t, []int64{1, 2, 3}, keys(released.Values()))

		close(held.open)
		require.NoError(t, <-result)
		versions, err := held.Versions(t.Context())
		require.NoError(t, err)
		assert.Equal(t, []int64{1, 2, 3}, versions, "small checkpoints wait their turn")
	})
}

// slowSink takes a while for each release, and cannot say what it holds.
type slowSink struct {
	pause  time.Duration
	rounds []any
}

func (s *slowSink) Release(_ context.Context, _, key any) error {
	time.Sleep(s.pause)
	s.rounds = append(s.rounds, key)
	return nil
}

func TestADeadlineStartsOnceTheRoundBeforeIsReleased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config := withStores(pipeline.Config{Rounds: pipeline.Rounds{Goal: 2, Deadline: time.Minute, OnShortfall: "abandon"}, LastRound: 2})
		source := config.Source.(*sources.Memory)
		config.Outputs = []pipeline.Output{{Manager: &slowSink{pause: 2 * time.Minute}}}
		fill(t, source, 0, update("a", 1, 1), update("b", 1, 1), update("early", 2, 1))
		time.AfterFunc(2*time.Minute+30*time.Second, func() { fill(t, source, 0, update("a", 2, 1)) })
		summary, err := pipeline.Run(t.Context(), config)
		require.NoError(t, err)
		assert.EqualValues(t, 4, summary.Admitted)
	})
}

func TestAStopStartsNoFurtherCommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config := withStores(goal(1))
		config.Outputs, config.Monitor = []pipeline.Output{{Manager: &slowSink{pause: time.Second}}}, new(pipeline.Monitor)
		fill(t, config.Source.(*sources.Memory), 0, update("a", 0, 1), update("a", 0, 1))
		ctx, stop := context.WithTimeout(t.Context(), time.Second/2)
		defer stop()
		summary, err := pipeline.Run(ctx, config)
		require.NoError(t, err)
		assert.EqualValues(t, 1, summary.Committed)
		assert.Equal(t, 1, summary.Open)
		assert.EqualValues(t, 1, config.Monitor.Status().TotalRounds, "the monitor shows the last round")
	})
}

// racedLedger calls race before an entry of a round is appended.
type racedLedger struct {
	store.Ledger
	race func(entry []byte)
}

func (l racedLedger) Append(ctx context.Context, entry []byte) error {
	l.race(entry)
	return l.Ledger.Append(ctx, entry)
}

func TestARollbackThatBeatsACommitRepeatsNoRelease(t *testing.T) {
	config, sink := withStores(goal(1)), new(slowSink)
	config.Model, config.Checkpoints = modelOf(0), fileState(t, t.TempDir())
	fill(t, config.Source.(*sources.Memory), 0, slices.Repeat([]schemas.ClientUpdate{update("a", 0, 1)}, 5)...)
	operator := config
	config.Outputs, config.Ledger = []pipeline.Output{{Manager: sink}}, racedLedger{config.Ledger, func(entry []byte) {
		if bytes.Contains(entry, []byte(`"kind":"round","round":4,`)) {
			_, err := pipeline.Rollback(t.Context(), operator, 1)
			assert.NoError(t, err)
		}
	}}
	runToEnd(t, config)
	assert.Equal(t, []any{int64(1), int64(2), int64(3), int64(4), int64(5), int64(6)}, sink.rounds)
}

func TestARoundThatIsRefusedCountsAsOpen(t *testing.T) {
	summary, _, err := resume(t, privateConfig(t, 5, 0), "a", "b")
	require.ErrorIs(t, err, pipeline.ErrBudgetSpent)
	assert.Equal(t, 1, summary.Open)
}
