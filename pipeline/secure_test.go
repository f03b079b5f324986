package pipeline_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/internal/format/masking"
	"github.com/fedstreamer/streamer/internal/testkit/securetest"
	"github.com/fedstreamer/streamer/pipeline"
	past "github.com/fedstreamer/streamer/pipeline/replay"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
	"github.com/fedstreamer/streamer/sources"
)

// secureJob has a model of one number, which starts at 10.
type secureJob struct {
	*securetest.Parties
	t        *testing.T
	config   pipeline.Config
	settings training.Settings
	d        *pipeline.Driver
}

func newSecureJob(t *testing.T, rounds pipeline.Rounds, change func(*training.Settings)) *secureJob {
	j := &secureJob{t: t, config: withStores(pipeline.Config{Rounds: rounds, Model: schemas.Model{"w": schemas.NewTensor([]float64{10})}})}
	j.settings = training.Settings{Updates: "deltas", Aggregate: training.Aggregate{Clip: &training.Bound{Norm: 8}, MaxWeight: new(4.0)}}
	if change != nil {
		change(&j.settings)
	}
	j.Parties = securetest.Secure(t, &j.config, j.settings)
	return j
}

func (j *secureJob) start() *secureJob {
	j.d = drive(j.t, j.config)
	return j
}

// device trains from the release before a round.
func (j *secureJob) device(client string, round int64, change float64) securetest.Device {
	model := j.config.Model
	if round > 1 {
		model = schemas.Model{"w": schemas.NewTensor(models(j.d.Releases())[round-2])}
	}
	return securetest.Device{Client: client, Round: round, Model: model, Change: []float64{change}, Weight: 4}
}

func (j *secureJob) masked(client string, round int64, change float64) schemas.ClientUpdate {
	return j.Update(j.device(client, round, change))
}

// round has two devices send the same change.
func (j *secureJob) round(round int64, change float64) error {
	return errors.Join(j.d.Send(0, j.masked("a", round, change)), j.d.Send(0, j.masked("b", round, change)))
}

func skips(releases []sinks.KeyedValue) (all []any) {
	for _, release := range releases {
		all = append(all, leaf(release, "stats/skipped"))
	}
	return all
}

func TestSecureRoundsReplayAndRollBackWithoutTheHelper(t *testing.T) {
	j := newSecureJob(t, pipeline.Rounds{Goal: 2}, nil).start()
	light := j.device("b", 1, 4)
	light.Weight = 1
	send(t, j.d, update("clear", 1, 5), j.masked("a", 1, -1), j.Update(light))
	require.NoError(t, j.round(2, 100))
	assert.Equal(t, [][]float64{{10}, {18}}, models(j.d.Releases()), "a weighted mean, and then a clipped one")

	j.Intercept = func(*http.Request, func() *http.Response) (*http.Response, error) {
		t.Error("the helper was asked")
		return nil, errors.ErrUnsupported
	}
	assert.Equal(t, j.d.Releases(), replay(t, j.config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())
	halved := j.settings
	halved.Secure, halved.Optimizer.LearningRate = j.config.Rule.(*training.Rule).Secure(), new(0.5)
	assert.Equal(t, [][]float64{{10}, {14}}, models(replay(t, j.config, pipeline.Selection{}, pipeline.Trial{Rule: ruleOf(t, halved)}).memory.Values()))
	for _, trial := range []pipeline.Trial{{Without: &past.Clients{"a"}}, {Rule: ruleOf(t, j.settings)}, {Rounds: &pipeline.Rounds{Goal: 3}}} {
		assert.ErrorContains(t, pipeline.Replay(t.Context(), j.config, pipeline.ReplayOptions{Trial: trial}), "can vary only the optimizer")
	}

	var file bytes.Buffer
	_, _, err := past.Record(t.Context(), j.config.ForReplay(), past.Selection{}, &file)
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "secure.recording")
	require.NoError(t, os.WriteFile(path, file.Bytes(), 0o600))
	recording, err := past.OpenRecording(path)
	require.NoError(t, err)
	defer recording.Close()
	again := new(replayed)
	require.NoError(t, recording.Replay(t.Context(), past.Config{}, again.options(pipeline.Selection{}, pipeline.Trial{})))
	assert.Equal(t, j.d.Releases(), again.memory.Values())

	_, err = pipeline.Rollback(t.Context(), j.config, 1)
	require.NoError(t, err)
	require.NoError(t, j.d.Restart())
	j.Intercept = nil
	require.NoError(t, j.round(4, 1))
	assert.Equal(t, [][]float64{{10}, {18}, {10}, {11}}, models(j.d.Releases()))
}

func TestAReportThatTheHelperWouldRefuseIsRejectedAlone(t *testing.T) {
	j := newSecureJob(t, pipeline.Rounds{Goal: 2}, nil).start()
	require.NoError(t, j.round(1, 1))
	otherClient, otherRound := j.masked("x", 2, 5), j.device("d", 2, 5)
	otherClient.ClientID, otherRound.Round = "c", 3
	moved := j.Update(otherRound)
	moved.Round = 2
	otherModel := j.device("e", 2, 5)
	otherModel.Model = j.config.Model
	otherTask := newSecureJob(t, pipeline.Rounds{Goal: 2}, nil).Update(j.device("f", 2, 5))
	first := j.masked("a", 2, 1)
	send(t, j.d, update("clear", 2, 5), otherClient, moved, j.Update(otherModel), otherTask, first, first, j.masked("b", 2, 3))
	assert.Equal(t, []schemas.Reason{"schema", "malformed", "malformed", "schema", "malformed", "duplicate"}, reasons(j.d.Rejected()))
	assert.Equal(t, [][]float64{{11}, {13}}, models(j.d.Releases()))
}

func TestSealsAreTriedInBulk(t *testing.T) {
	j, asked := newSecureJob(t, pipeline.Rounds{Goal: 50}, nil), map[string]int{}
	j.Intercept = func(request *http.Request, answer func() *http.Response) (*http.Response, error) {
		asked[request.URL.Path]++
		return answer(), nil
	}
	for device := range 50 {
		fill(t, j.config.Source.(*sources.Memory), 0, j.masked(fmt.Sprint(device), 1, 2))
	}
	assert.Equal(t, [][]float64{{12}}, models(j.start().d.Releases()))
	assert.Equal(t, map[string]int{masking.SealsRoute: 1, masking.BatchRoute: 1}, asked)
}

// loseAnswers has the helper answer batches, and the leader never hear.
func loseAnswers(request *http.Request, answer func() *http.Response) (*http.Response, error) {
	if response := answer(); request.URL.Path != masking.BatchRoute {
		return response, nil
	}
	return nil, errors.New("connection reset")
}

func TestANewOwnerRepeatsTheIntendedRequest(t *testing.T) {
	withAndWithoutCheckpoints(t, func(t *testing.T, state []pipeline.ProgramStateManager) {
		j := newSecureJob(t, pipeline.Rounds{Goal: 3, Min: 2, Deadline: time.Minute}, nil)
		j.config.Checkpoints, j.config.CheckpointEvery = state, time.Nanosecond
		require.NoError(t, j.start().round(1, 1))
		j.Intercept = loseAnswers
		require.Error(t, j.d.Advance(time.Minute))
		// Cutting the round again would take this one too.
		fill(t, j.config.Source.(*sources.Memory), 0, j.masked("c", 1, 7))
		require.Error(t, j.d.Restart())
		j.Intercept = nil
		require.NoError(t, j.d.Restart())
		assert.Equal(t, [][]float64{{11}}, models(j.d.Releases()))
		assert.Equal(t, []schemas.Reason{"late"}, reasons(j.d.Rejected()))
		assert.Equal(t, j.d.Releases(), replay(t, j.config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())
	})
}

func TestAnIntentThatCannotBeCompletedCostsOnlyItsRound(t *testing.T) {
	for name, befall := range map[string]func(*secureJob){
		"retention": func(j *secureJob) { expireAll(j.config) },
		"a block": func(j *secureJob) {
			fill(t, j.config.Source.(*sources.Memory), 0, j.masked("c", 1, 7), j.masked("d", 1, 7))
			overtake(t, func(ctx context.Context) error {
				_, err := past.Block(ctx, j.config.ForReplay(), "b")
				return err
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			j := newSecureJob(t, pipeline.Rounds{Goal: 2}, nil).start()
			j.Intercept = loseAnswers
			require.Error(t, j.round(1, 1))
			befall(j)
			j.Intercept = nil
			require.NoError(t, j.d.Restart())
			send(t, j.d, j.masked("a", 2, 2), j.masked("c", 2, 2))
			assert.Equal(t, [][]float64{{10}, {12}}, models(j.d.Releases()))
			assert.Equal(t, []any{"masked", nil}, skips(j.d.Releases()))
		})
	}
}

// overtake commits an operator's act without its wait for an open intent.
func overtake(t *testing.T, act func(context.Context) error) {
	synctest.Test(t, func(t *testing.T) { require.NoError(t, act(t.Context())) })
}

func TestAnIntentThatAnActOvertakesIsNotSentAgain(t *testing.T) {
	j := newSecureJob(t, pipeline.Rounds{Goal: 2}, nil).start()
	j.Intercept = func(request *http.Request, answer func() *http.Response) (*http.Response, error) {
		if request.URL.Path != masking.BatchRoute {
			return answer(), nil
		}
		j.Intercept = nil
		overtake(t, func(ctx context.Context) error {
			_, err := past.Block(ctx, j.config.ForReplay(), "b")
			return err
		})
		return nil, errors.New("connection refused")
	}
	require.NoError(t, j.round(1, 1))
	send(t, j.d, j.masked("c", 1, 3))
	assert.Equal(t, [][]float64{{12}}, models(j.d.Releases()))
}

func TestABatchThatWasNeverCommittedCostsNoLaterRound(t *testing.T) {
	j := newSecureJob(t, pipeline.Rounds{Goal: 2}, func(s *training.Settings) {
		s.Privacy = &training.Privacy{Settings: privacy.Settings{NoiseMultiplier: 1, Epsilon: 7, Delta: 1e-5, MaxParticipations: 1}, Clients: 2}
	}).start()
	send(t, j.d, j.masked("x", 1, 0), j.masked("y", 1, 0))
	j.Intercept = loseAnswers
	require.Error(t, j.round(2, 1))
	overtake(t, func(ctx context.Context) error {
		_, err := pipeline.Rollback(ctx, j.config, 1)
		return err
	})
	j.Intercept = nil
	require.NoError(t, j.d.Restart())
	send(t, j.d, j.masked("a", 3, 0), j.masked("c", 3, 0), j.masked("d", 3, 0))
	assert.Equal(t, []any{nil, nil, nil}, skips(j.d.Releases()))
	assert.Contains(t, reasons(j.d.Rejected()), schemas.Reason("capped"))
}

// emptiedAnswers is a topic that has been made anew.
type emptiedAnswers struct {
	store.MemoryCopies
	end int64
}

func (e *emptiedAnswers) Append(ctx context.Context, value []byte) error {
	e.end++
	return e.MemoryCopies.Append(ctx, value)
}

func (e *emptiedAnswers) Read(ctx context.Context, from int64, visit func([]byte, int64) error) error {
	if from > e.end {
		return &sources.OutOfRangeError{Offset: from, Bounds: sources.Bounds{End: e.end}}
	}
	return e.MemoryCopies.Read(ctx, from, visit)
}

func TestAPipelineGoesOnAfterItsAnswersAreLost(t *testing.T) {
	j := newSecureJob(t, pipeline.Rounds{Goal: 2}, nil)
	j.config.Checkpoints, j.config.CheckpointEvery = fileState(t, t.TempDir()), time.Nanosecond
	j.start()
	require.NoError(t, errors.Join(j.round(1, 1), j.round(2, 1), j.round(3, 1), j.d.Advance(time.Second)))
	next := []schemas.ClientUpdate{j.masked("a", 4, 1), j.masked("b", 4, 1)}
	j.d.Close()
	j.config.Answers = new(emptiedAnswers)
	send(t, j.start().d, next...)
	assert.Equal(t, [][]float64{{14}}, models(replay(t, j.config, pipeline.Selection{From: 4}, pipeline.Trial{}).memory.Values()))
}

func TestARecordOfManyBadSealsCostsFewRequests(t *testing.T) {
	j, asked := newSecureJob(t, pipeline.Rounds{Goal: 2}, nil).start(), 0
	j.Intercept = func(_ *http.Request, answer func() *http.Response) (*http.Response, error) {
		asked++
		return answer(), nil
	}
	rows := slices.Repeat([]schemas.ClientUpdate{j.masked("a", 1, 1)}, 1500)
	for i := range rows {
		rows[i].ClientID = fmt.Sprint(i)
	}
	require.NoError(t, j.d.Send(0, rows...))
	assert.Equal(t, 2, asked)
}

func TestAnAbandonedRoundIsNeverUnmasked(t *testing.T) {
	j := newSecureJob(t, pipeline.Rounds{Goal: 2, Deadline: time.Minute, OnShortfall: "abandon"}, nil).start()
	send(t, j.d, j.masked("a", 1, 5))
	require.NoError(t, j.d.Advance(time.Minute))
	require.NoError(t, j.round(2, 1))
	assert.Equal(t, [][]float64{{10}, {11}}, models(j.d.Releases()))
	assert.Equal(t, j.d.Releases(), replay(t, j.config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())
}

func TestAStaleReportCountsOnceThroughARestart(t *testing.T) {
	j := newSecureJob(t, pipeline.Rounds{Mode: "async", Goal: 2, MaxStaleness: 3}, nil)
	j.config.Checkpoints, j.config.CheckpointEvery = fileState(t, t.TempDir()), time.Nanosecond
	j.start()
	for round := range int64(3) {
		require.NoError(t, j.round(round+1, 0))
	}
	require.NoError(t, j.d.Restart())
	slow := j.device("slow", 1, 4)
	slow.Staleness = 3
	stale := j.Update(slow)
	send(t, j.d, stale, j.masked("a", 4, 0), stale)
	assert.Equal(t, []float64{11}, models(j.d.Releases())[3])
	assert.Equal(t, []schemas.Reason{"duplicate"}, reasons(j.d.Rejected()))
}

func TestTheHelperAddsTheNoiseOfAPrivateRound(t *testing.T) {
	j := newSecureJob(t, pipeline.Rounds{Goal: 2}, func(s *training.Settings) {
		s.Privacy = &training.Privacy{Settings: privacy.Settings{NoiseMultiplier: 1, Epsilon: 7, Delta: 1e-5}, Clients: 2}
	}).start()
	require.NoError(t, j.round(1, 0))
	require.NoError(t, j.round(2, 0))
	require.ErrorIs(t, j.round(3, 0), pipeline.ErrBudgetSpent)
	releases := j.d.Releases()
	assert.Equal(t, []any{nil, nil}, skips(releases))
	assert.NotEqual(t, 10.0, models(releases)[0][0])
	assert.Less(t, math.Abs(models(releases)[0][0]-10), 30.0)
	assert.InDelta(t, 6.573, leaf(releases[1], "stats/epsilon"), 0.001)
	assert.Equal(t, releases, replay(t, j.config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())
}

func TestASecureAccountOutlastsACheckpointAndARollback(t *testing.T) {
	j := newSecureJob(t, pipeline.Rounds{Goal: 2}, func(s *training.Settings) {
		s.Privacy = &training.Privacy{Settings: privacy.Settings{NoiseMultiplier: 1, Epsilon: 20, Delta: 1e-5, MaxParticipations: 2}, Clients: 2}
	})
	j.config.Checkpoints, j.config.CheckpointEvery = fileState(t, t.TempDir()), time.Nanosecond
	require.NoError(t, errors.Join(j.start().round(1, 0), j.d.Advance(time.Second), j.d.Restart(), j.round(2, 0), j.d.Advance(time.Second)))
	_, err := pipeline.Rollback(t.Context(), j.config, 1)
	require.NoError(t, errors.Join(err, j.d.Restart()))
	for _, release := range j.d.Releases()[1:] {
		assert.InDelta(t, 6.573, leaf(release, "stats/epsilon"), 0.001)
	}
	assert.Equal(t, j.d.Releases(), replay(t, j.config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())
}

func TestAnswersLastAsLongAsTheirUpdates(t *testing.T) {
	j := newSecureJob(t, pipeline.Rounds{Goal: 2}, nil)
	j.config.Checkpoints, j.config.CheckpointEvery = fileState(t, t.TempDir()), time.Nanosecond
	j.start()
	for round := range int64(20) {
		require.NoError(t, j.round(round+1, 1))
		j.config.Source.(*sources.Memory).DeleteBefore(0, 2*(round-4))
		require.NoError(t, j.d.Advance(time.Minute))
	}
	answers := 0
	require.NoError(t, j.config.Answers.Read(t.Context(), 0, func([]byte, int64) error { answers++; return nil }))
	assert.Equal(t, 6, answers)
	assert.Equal(t, j.d.Releases()[17:], replay(t, j.config, pipeline.Selection{From: 18}, pipeline.Trial{}).memory.Values())
}

func TestATaskServesOnePipeline(t *testing.T) {
	j := newSecureJob(t, pipeline.Rounds{Goal: 2}, nil).start()
	require.NoError(t, errors.Join(j.round(1, 1), j.round(2, 1)))
	j.config = withStores(j.config)
	assert.ErrorContains(t, j.start().round(1, 1), "make a new one with a new helper key")
}

func TestWorkersSumMaskedUpdates(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j := newSecureJob(t, pipeline.Rounds{Goal: 6}, nil)
		c := newCrew(t, j.config, 0, 0)
		forged := j.masked("x", 1, 8)
		forged.ClientID = "y"
		c.append(0, sources.Record{Value: encode(t, forged)})
		for device := range int32(6) {
			c.append(device%crewPartitions, sources.Record{Value: encode(t, j.masked(fmt.Sprint(device), 1, float64(device)))})
		}
		for worker := range 2 {
			config := c.config
			config.Exchange = c.exchange.client(fmt.Sprint("worker ", worker))
			c.running.Go(func() { assert.NoError(t, pipeline.RunWorker(t.Context(), config)) })
		}
		c.runToEnd()
		assert.Equal(t, [][]float64{{12.5}}, models(c.released.Values()))
		assert.Equal(t, c.released.Values(), replay(t, c.config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())
	})
}

func TestABatchThatIsLostAfterItsIntentIsChargedAsTheHelperChargesIt(t *testing.T) {
	withAndWithoutCheckpoints(t, func(t *testing.T, state []pipeline.ProgramStateManager) {
		j := newSecureJob(t, pipeline.Rounds{Goal: 2}, func(s *training.Settings) {
			s.Privacy = &training.Privacy{Settings: privacy.Settings{NoiseMultiplier: 1, Epsilon: 20, Delta: 1e-5}, Clients: 2}
		})
		j.config.Checkpoints, j.config.CheckpointEvery = state, time.Nanosecond
		require.NoError(t, j.start().round(1, 0))
		j.Intercept = loseAnswers
		require.Error(t, j.round(2, 1))
		overtake(t, func(ctx context.Context) error {
			_, err := pipeline.Rollback(ctx, j.config, 1)
			return err
		})
		j.Intercept = nil
		require.NoError(t, errors.Join(j.d.Restart(), j.d.Restart(), j.round(3, 0)))
		assertSpent(t, j.d.Releases(), oneRelease, twoReleases, threeReleases)
		assert.Equal(t, j.d.Releases(), replay(t, j.config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())
	})
}
