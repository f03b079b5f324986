package pipeline_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/system/wait"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
	"github.com/fedstreamer/streamer/sources"
)

type expiringSource struct {
	*sources.Memory
	kept time.Duration
}

func (s expiringSource) Retention(context.Context) (time.Duration, error) { return s.kept, nil }

// agingJob is a pipeline on a source that names its retention. It needs synctest's clock.
type agingJob struct {
	*testing.T
	config   pipeline.Config
	source   *sources.Memory
	released *sinks.Memory
	rejected map[schemas.Reason]int64
}

func withRetention(t *testing.T, config pipeline.Config, kept time.Duration, test func(*agingJob)) {
	synctest.Test(t, func(t *testing.T) {
		j := &agingJob{T: t, config: withStores(config), source: sources.NewMemory(1), released: sinks.NewMemory(), rejected: map[schemas.Reason]int64{}}
		j.config.Source, j.config.Checkpoints = expiringSource{j.source, kept}, []store.ProgramStateManager{new(savedStates)}
		j.config.Outputs = []pipeline.Output{{Name: "memory", Manager: j.released}}
		test(j)
	})
}

// while runs the pipeline beside something, and stops it cleanly.
func (j *agingJob) while(do func()) {
	ctx, stop := context.WithCancel(j.Context())
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		summary, err := pipeline.Run(ctx, j.config)
		assert.NoError(j, err)
		for reason, count := range summary.Rejected {
			j.rejected[reason] += count
		}
	}()
	synctest.Wait()
	do()
	stop()
	<-ended
}

// send gives the updates one record, and lets time pass.
func (j *agingJob) send(pause time.Duration, updates ...schemas.ClientUpdate) {
	j.source.Append(0, sources.Record{Value: encode(j, updates...)})
	time.Sleep(pause)
}

// savedStates keeps every checkpoint in memory.
type savedStates struct {
	store.ProgramStateManager
	versions []int64
	states   map[int64]any
	// takes is the time of a save.
	takes time.Duration
}

func (s *savedStates) Versions(context.Context) ([]int64, error) { return s.versions, nil }

func (s *savedStates) Load(_ context.Context, version int64) (any, error) {
	return s.states[version], nil
}

func (s *savedStates) Save(ctx context.Context, state any, version int64) error {
	if err := wait.For(ctx, s.takes); err != nil {
		return err
	}
	if s.states == nil {
		s.states = map[int64]any{}
	}
	s.versions, s.states[version] = append(s.versions, version), state
	return nil
}

func forRounds(client string, last int64) (rows []schemas.ClientUpdate) {
	for round := range last {
		rows = append(rows, update(client, round+1, 1))
	}
	return rows
}

func TestARecordForManyRoundsLeavesThemWithinReach(t *testing.T) {
	const rounds = 200
	withRetention(t, goal(2), rounds*time.Second, func(j *agingJob) {
		j.send(0, forRounds("x", rounds)...)
		// Restarts must not make the record young again.
		for round := int64(1); round <= rounds; {
			j.while(func() {
				for end := round + 4; round < end; round++ {
					j.send(time.Second, update("a", round, 1), update("b", round, 1))
				}
			})
		}
		require.Len(t, j.released.Values(), rounds)
		j.source.DeleteBefore(0, 1)
		oldest := oldestRound(j.T, j.config)
		assert.Less(t, oldest, int64(rounds/10))
		for _, release := range j.released.Values()[oldest-1:] {
			assert.Equal(t, int64(1), leaf(release, "stats/rejected/expired"))
		}
	})
}

func TestARecordForManyRoundsIsOvertakenOnATopicThatDeletesBySize(t *testing.T) {
	const held = 200
	for name, kept := range map[string]time.Duration{"hidden": 0, "far longer": 1000 * time.Hour} {
		t.Run("retention.ms is "+name, func(t *testing.T) {
			withRetention(t, goal(2), kept, func(j *agingJob) {
				j.config.Rounds.MaxAhead = held
				j.while(func() {
					for round := int64(1); round <= 3*held; round++ {
						if round == 2*held {
							j.send(0, forRounds("x", 3*held)[round:]...)
						}
						j.send(time.Second, update("a", round, 1), update("b", round, 1))
						j.source.DeleteBefore(0, round-held)
					}
				})
				j.source.DeleteBefore(0, 2*held)
				assert.Less(t, oldestRound(j.T, j.config), int64(2*held+held/10))
			})
		})
	}
}

func TestSlowChunksDoNotTieARoundToOldRecords(t *testing.T) {
	withRetention(t, goal(1), time.Minute, func(j *agingJob) {
		slow := inChunks(t, update("slow", 0, 1))
		j.while(func() {
			j.source.Append(0, slow[0])
			for range 20 {
				j.send(time.Second, update("a", 0, 1))
			}
			for _, chunk := range slow[1:] {
				j.source.Append(0, chunk)
			}
			time.Sleep(time.Second)
		})
		assert.Equal(t, map[schemas.Reason]int64{schemas.ReasonIncomplete: 1}, j.rejected)
	})
}

func TestATopicThatWasFilledBeforehandLosesNothingHoweverSlowlyItIsRead(t *testing.T) {
	const rounds = 30
	withRetention(t, goal(2), time.Minute, func(j *agingJob) {
		fill(t, j.source, 0, append(forRounds("a", rounds), forRounds("b", rounds)...)...)
		for j.config.LastRound = 1; j.config.LastRound <= rounds; j.config.LastRound++ {
			j.while(func() { time.Sleep(2 * time.Second) })
		}
		assert.Len(t, j.released.Values(), rounds)
		assert.Empty(t, j.rejected)
	})
}

func TestAnUpdateMayBeTwoRoundsAheadHoweverSlowTheyAre(t *testing.T) {
	withRetention(t, goal(2), time.Minute, func(j *agingJob) {
		j.while(func() {
			j.send(0, forRounds("a", 2)...)
			for round := range int64(10) {
				j.send(7*time.Second, update("a", round+3, 1))
				j.send(7*time.Second, update("b", round+1, 1))
			}
		})
		assert.Len(t, j.released.Values(), 10)
		assert.Empty(t, j.rejected)
	})
}

func TestARoundWithAnOldRecordOutlivesACrashBeforeAnyCheckpoint(t *testing.T) {
	config := goal(2)
	config.Rule = momentum(t)
	withRetention(t, config, time.Minute, func(j *agingJob) {
		j.config.Checkpoints = nil
		j.while(func() {
			j.send(time.Second, update("a", 0, 1), update("b", 0, 1))
			j.send(30*time.Second, update("a", 0, 1))
			j.send(time.Second, update("b", 0, 1))
		})
		j.source.DeleteBefore(0, 2)
		j.while(func() { j.send(time.Second, update("a", 0, 1), update("b", 0, 1)) })
		assert.Equal(t, [][]float64{{1}, {2.5}, {4.25}}, models(j.released.Values()))
		assert.Equal(t, int64(3), oldestRound(j.T, j.config))
	})
}

func TestAShortRetentionBringsCheckpointsCloser(t *testing.T) {
	withRetention(t, goal(1), 10*time.Second, func(j *agingJob) {
		j.while(func() {
			for range 200 {
				j.send(time.Second/4, update("a", 0, 1))
			}
			synctest.Wait()
			j.source.DeleteBefore(0, 187)
			assert.Equal(t, int64(188), oldestRound(j.T, j.config))
		})
	})
}

func TestACheckpointFollowsARoundWithAnOldRecordThoughNoRetentionIsKnown(t *testing.T) {
	config := withStores(goal(2))
	config.Checkpoints = []store.ProgramStateManager{new(savedStates)}
	d := drive(t, config)
	require.NoError(t, d.Send(0, update("x", 153, 1)))
	for round := range int64(152) {
		send(t, d, update("a", round+1, 1), update("b", round+1, 1))
	}
	send(t, d, update("a", 153, 1), update("a", 154, 1), update("b", 154, 1))
	config.Source.(*sources.Memory).DeleteBefore(0, 1)
	require.NoError(t, d.Restart())
	assert.Equal(t, int64(154), oldestRound(t, config))
}

func TestADeletedRecordThatIsStillInMemoryCountsNoMore(t *testing.T) {
	config := withStores(goal(2))
	d := drive(t, config)
	require.NoError(t, d.Send(0, forRounds("x", 20)...))
	send(t, d, update("a", 1, 1))
	config.Source.(*sources.Memory).DeleteBefore(0, 1)
	for round := range int64(19) {
		require.NoError(t, d.Send(0, update("a", round+2, 1), update("b", round+2, 1)))
	}
	require.Len(t, d.Releases(), 20)
	assert.Equal(t, int64(3), oldestRound(t, config), "round 2 had it already, and no other needs its state in the ledger")
}

func TestAnIdleSpellLeavesEverythingRecordedAndSaved(t *testing.T) {
	config := withStores(goal(1))
	config.Checkpoints, config.CheckpointEvery = []store.ProgramStateManager{new(savedStates)}, time.Hour
	d := drive(t, config)
	idleAndLoseAll := func() {
		for range 4 {
			require.NoError(t, d.Advance(time.Second))
		}
		expireAll(config)
		require.NoError(t, d.Restart())
	}
	for range 97 {
		send(t, d, update("a", 0, 1))
	}
	idleAndLoseAll()
	for range 130 {
		send(t, d, update("late", 1, 1))
		require.NoError(t, d.Advance(time.Second))
	}
	idleAndLoseAll()
}

func TestSkipDeletedGivesUpRoundsThatCannotBeComputedAgain(t *testing.T) {
	config := withStores(goal(1))
	config.Rule, config.Checkpoints = momentum(t), []store.ProgramStateManager{new(savedStates)}
	d := drive(t, config)
	send(t, d, update("a", 1, 1))
	d.Close()
	saved := config.Checkpoints
	config.Checkpoints = nil
	d = drive(t, config)
	require.NoError(t, d.Send(1, update("early", 5, 4)))
	send(t, d, update("a", 2, 1), update("a", 3, 1))
	d.Close()
	expireAll(config)
	config.Checkpoints = saved
	require.ErrorContains(t, startError(config), "set source.skip_deleted to go on from round 1's")

	config.SkipDeleted = true
	d = drive(t, config)
	assert.Equal(t, []int64{1, 4, 5}, keys(d.Releases()))
	assert.Equal(t, [][]float64{{1}, {1}, {5.5}}, models(d.Releases()), "round 1's momentum is kept, and what waited counts")
	assert.Equal(t, int64(1), leaf(d.Releases()[1], "stats/rolled_back_to"))

	config.SkipDeleted, config.Checkpoints = false, nil
	assert.Equal(t, d.Releases()[1:], drive(t, config).Releases(), "the entry is enough for any other machine")
	assert.Equal(t, d.Releases()[2:], replay(t, config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())
}

func TestAPipelineGoesOnAfterWindowsThatCannotBeComputedAgain(t *testing.T) {
	config := hourly(t, 0)
	config.LastRound = 1
	load(t, config, 0, reading("a", 5, 1), reading("b", 5, 2))
	load(t, config, 0, reading("a", 65, 3), reading("b", 65, 4))
	load(t, config, 0, reading("a", 125, 5), reading("b", 125, 6))
	drive(t, config).Close()
	config.Source.(*sources.Memory).DeleteBefore(0, 1)
	config.LastRound = 2
	d := drive(t, config)
	require.NoError(t, d.Advance(time.Hour))
	assert.Equal(t, []int64{2}, keys(d.Releases()))
	assert.Equal(t, map[int]float64{1: 7}, sums(t, d.Releases()))
	assert.Equal(t, d.Releases(), replay(t, config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())
}

func TestSkipDeletedGivesUpNothingOnATopicThatWasRecreated(t *testing.T) {
	config := withStores(goal(1))
	send(t, drive(t, config), update("a", 1, 1), update("a", 2, 1))
	config.Source, config.SkipDeleted = sources.NewMemory(1), true
	assert.ErrorContains(t, startError(config), "re-created")
	assert.Equal(t, 2, countEntries(t, config, "round"))
}

func TestReadingAgainRejectsTheWaitingUpdatesThatAreGone(t *testing.T) {
	config := withStores(goal(3))
	d := drive(t, config)
	send(t, d, update("a", 1, 1), update("a", 2, 1), update("b", 1, 2))
	require.NoError(t, d.Advance(time.Minute))
	d.Close()
	config.Source.(*sources.Memory).DeleteBefore(0, 2)
	config.Rounds.Goal = 1
	d = drive(t, config)
	assert.Equal(t, [][]float64{{2}}, models(d.Releases()))
	assert.Equal(t, []schemas.Reason{schemas.ReasonExpired, schemas.ReasonExpired}, reasons(d.Rejected()))
	assert.Equal(t, d.Releases(), replay(t, config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())
}

func TestSlowCheckpointsLeaveNothingToRetention(t *testing.T) {
	for name, c := range map[string]struct{ kept, save time.Duration }{
		"a stop saves the newest round first": {0, time.Second},
		"the ledger stands in for the store":  {10 * time.Second, time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			withRetention(t, goal(1), c.kept, func(j *agingJob) {
				saved := &savedStates{takes: c.save}
				j.config.Checkpoints = []store.ProgramStateManager{saved}
				j.while(func() {
					for range 25 {
						j.send(time.Second/10, update("a", 0, 1))
					}
					j.send(time.Second/10, update("late", 1, 1))
				})
				j.source.DeleteBefore(0, 26)
				saved.takes = 0
				j.while(func() { j.send(time.Second, update("a", 0, 1)) })
				assert.Len(t, j.released.Values(), 26)
			})
		})
	}
}

func TestAnIdlePipelineSavesItsNewestRoundBeforeOlderOnes(t *testing.T) {
	withRetention(t, goal(1), 0, func(j *agingJob) {
		saved := &savedStates{takes: time.Second}
		j.config.Checkpoints = []store.ProgramStateManager{saved}
		j.while(func() {
			for range 25 {
				j.send(time.Second/100, update("a", 0, 1))
			}
			time.Sleep(7 * time.Second)
			synctest.Wait()
			assert.Contains(t, saved.versions, int64(25))
		})
	})
}
