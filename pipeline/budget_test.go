package pipeline_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor/optimizer"
	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
	"github.com/fedstreamer/streamer/sources"
)

// These are ε at δ = 1e-5 after one, two and three releases with multiplier 1.
const oneRelease, twoReleases, threeReleases = 4.377, 6.573, 8.385

const secretText = "a test secret of at least 32 bytes"

func secretOf(t *testing.T, text string) privacy.Secret {
	secret, err := privacy.NewSecret([]byte(text))
	require.NoError(t, err)
	return secret
}

func privateRule(t *testing.T, multiplier, epsilon float64, participations int) *training.Rule {
	return privateRuleFor(t, 1, multiplier, epsilon, participations)
}

func privateRuleFor(t *testing.T, goal int, multiplier, epsilon float64, participations int) *training.Rule {
	return ruleOf(t, training.Settings{
		Updates: "deltas", Aggregate: training.Aggregate{Clip: &training.Bound{Norm: 1}},
		Privacy: &training.Privacy{Clients: goal, Settings: privacy.Settings{
			NoiseMultiplier: multiplier, Epsilon: epsilon, Delta: 1e-5, MaxParticipations: participations,
		}},
	})
}

func privateConfig(t *testing.T, epsilon float64, participations int) pipeline.Config {
	config := withStores(goal(1))
	config.Model, config.Rule, config.Secret = modelOf(0, 0), privateRule(t, 1, epsilon, participations), secretOf(t, secretText)
	return config
}

// resume runs a pipeline over one more update from each client.
func resume(t *testing.T, config pipeline.Config, clients ...string) (pipeline.Summary, []sinks.KeyedValue, error) {
	for _, client := range clients {
		fill(t, config.Source.(*sources.Memory), 0, update(client, 0, 3, 4))
	}
	memory := sinks.NewMemory()
	config.UntilEnd, config.Outputs = true, []pipeline.Output{{Name: "memory", Manager: memory}}
	summary, err := pipeline.Run(t.Context(), config)
	return summary, memory.Values(), err
}

func assertSpent(t *testing.T, releases []sinks.KeyedValue, want ...float64) {
	t.Helper()
	require.Len(t, releases, len(want))
	for i, release := range releases {
		assert.InDelta(t, want[i], leaf(release, "stats/epsilon"), 1e-3, "release %d", release.Key)
	}
}

// withAndWithoutCheckpoints runs a test as if the state were kept, and as if it
// were lost at every start.
func withAndWithoutCheckpoints(t *testing.T, test func(*testing.T, []pipeline.ProgramStateManager)) {
	t.Run("kept", func(t *testing.T) { test(t, fileState(t, t.TempDir())) })
	t.Run("lost", func(t *testing.T) { test(t, nil) })
}

func TestBudgetRefusesTheSecondReleaseThroughRestartsAndRollbacks(t *testing.T) {
	withAndWithoutCheckpoints(t, func(t *testing.T, state []pipeline.ProgramStateManager) {
		config := privateConfig(t, 6, 0)
		config.Checkpoints = state
		_, first, err := resume(t, config, "a", "b")
		require.ErrorIs(t, err, pipeline.ErrBudgetSpent)
		assert.ErrorContains(t, err, "round 2 was not released")
		assert.ErrorContains(t, err, "from 4.377 to 6.573")
		assertSpent(t, first, oneRelease)

		_, again, err := resume(t, config)
		require.ErrorIs(t, err, pipeline.ErrBudgetSpent)
		assert.Equal(t, first, again, "recovery repeats the noise")

		_, err = pipeline.Rollback(t.Context(), config, 0)
		require.NoError(t, err)
		_, releases, err := resume(t, config)
		require.ErrorIs(t, err, pipeline.ErrBudgetSpent)
		assertSpent(t, releases, oneRelease, oneRelease)
		assert.Equal(t, []float64{0, 0}, models(releases)[1])

		config.Rule = privateRule(t, 1, 7, 0)
		_, releases, err = resume(t, config)
		require.NoError(t, err)
		releases = releases[len(releases)-2:]
		assertSpent(t, releases, oneRelease, twoReleases)
		assert.NotEqual(t, models(first)[0], models(releases)[1], "the same aggregate gets new noise in a new round")
	})
}

func TestBudgetOutlivesEveryChangeOfSettings(t *testing.T) {
	withAndWithoutCheckpoints(t, func(t *testing.T, state []pipeline.ProgramStateManager) {
		config := privateConfig(t, 100, 0)
		config.Checkpoints = state
		for i, step := range []struct {
			rule      *training.Rule
			muSquared float64
		}{
			{privateRule(t, 1, 100, 0), 1},
			{privateRule(t, 2, 100, 0), 1.25},
			{momentum(t), 0},
			{privateRule(t, 1, 100, 5), 2.25},
			{privateRule(t, 0.5, 100, 2), 6.25},
			{momentum(t), 0},
			{privateRule(t, 1, 100, 0), 7.25},
		} {
			config.Rule = step.rule
			_, releases, err := resume(t, config, "a")
			require.NoError(t, err)
			if got := leaf(releases[len(releases)-1], "stats/epsilon"); step.muSquared == 0 {
				assert.Nil(t, got, "a release with no noise claims no ε")
				_, err = pipeline.Rollback(t.Context(), config, 0)
				require.NoError(t, err)
			} else {
				assert.Equal(t, privacy.Cost{MuSquared: step.muSquared}.Epsilon(1e-5), got, "step %d", i)
			}
		}
	})
}

func TestCappedDevicesAreRejectedAndChargedOnlyForTheirOwnRounds(t *testing.T) {
	withAndWithoutCheckpoints(t, func(t *testing.T, state []pipeline.ProgramStateManager) {
		config := privateConfig(t, 7, 2)
		config.Checkpoints = state
		summary, releases, err := resume(t, config, "a", "b", "c", "a", "a", "b")
		require.NoError(t, err)
		assertSpent(t, releases, oneRelease, oneRelease, oneRelease, twoReleases, twoReleases)
		assert.Equal(t, map[schemas.Reason]int64{"capped": 1}, summary.Rejected)

		_, err = pipeline.Rollback(t.Context(), config, 1)
		require.NoError(t, err)
		summary, _, err = resume(t, config, "a", "b", "c")
		require.NoError(t, err)
		assert.Equal(t, []int64{1, 2}, []int64{summary.Admitted, summary.Rejected["capped"]})

		config.Rule = privateRule(t, 1, 7, 3)
		summary, _, err = resume(t, config, "d", "a")
		require.ErrorIs(t, err, pipeline.ErrBudgetSpent)
		assert.Equal(t, int64(1), summary.Committed)
	})
}

func TestAsyncRoundsAreChargedAndCappedAlike(t *testing.T) {
	config := privateConfig(t, 7, 2)
	config.Rounds = pipeline.Rounds{Mode: "async", Goal: 1, MaxStaleness: 5}
	d := drive(t, config)
	send(t, d, update("a", 1, 3, 4), update("b", 1, 3, 4), update("a", 2, 3, 4))
	require.NoError(t, d.Restart())
	send(t, d, update("a", 3, 3, 4), update("b", 2, 3, 4))
	assertSpent(t, d.Releases(), oneRelease, oneRelease, twoReleases, twoReleases)
	assert.Equal(t, []schemas.Reason{"capped"}, reasons(d.Rejected()))
	assert.Equal(t, d.Releases(), replay(t, config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())
}

func TestAbandonedPrivateRoundShowsAndCostsNothing(t *testing.T) {
	config := privateConfig(t, 6, 1)
	config.Rounds = pipeline.Rounds{Goal: 2, Deadline: time.Minute, OnShortfall: "abandon"}
	config.Rule = privateRuleFor(t, 2, 1, 6, 1)
	d := drive(t, config)
	measured := update("a", 1, 3, 4)
	measured.Metrics = map[string]float64{"loss": 0.5}
	send(t, d, measured, update("misshapen", 1, 1))
	require.NoError(t, d.Advance(time.Minute))
	assert.Equal(t, map[string]any{
		"model": schemas.Nest(config.Model), "metrics": map[string]any{},
		"stats": map[string]any{"clients": int64(1), "weight": 2.0, "epsilon": 0.0, "privacy_unit": "device", "skipped": "abandoned: too few updates by the deadline"},
	}, d.Releases()[0].Value)

	send(t, d, update("a", 2, 3, 4), update("b", 2, math.NaN(), 4))
	assertSpent(t, d.Releases(), 0, oneRelease)
	assert.Equal(t, d.Releases(), replay(t, config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())
}

func TestSkippedPrivateRoundIsCharged(t *testing.T) {
	config := privateConfig(t, 6, 0)
	config.Rule = ruleOf(t, training.Settings{
		Aggregate: training.Aggregate{Clip: &training.Bound{Norm: 1e20}}, Optimizer: optimizer.Settings{LearningRate: new(1e300)},
		Privacy: &training.Privacy{Clients: 1, Settings: *privacy.Of(config.Rule)},
	})
	_, releases, err := resume(t, config, "a")
	require.NoError(t, err)
	assert.Equal(t, training.SkippedNonFinite, leaf(releases[0], "stats/skipped"))
	assertSpent(t, releases, oneRelease)
}

func TestPipelinesThatShareASecretShareNoNoise(t *testing.T) {
	_, one, err := resume(t, privateConfig(t, 6, 0), "a")
	require.NoError(t, err)
	_, other, err := resume(t, privateConfig(t, 6, 0), "a")
	require.NoError(t, err)
	assert.NotEqual(t, models(one), models(other))
}

func TestTheSecretIsCheckedAndNeverStored(t *testing.T) {
	config, dir := privateConfig(t, 100, 3), t.TempDir()
	var written bytes.Buffer
	config.Checkpoints, config.Logger = fileState(t, dir), slog.New(slog.NewTextHandler(&written, &slog.HandlerOptions{Level: slog.LevelDebug}))
	_, _, err := resume(t, config, "a", "b")
	require.NoError(t, err)

	wrong := config
	wrong.Secret = secretOf(t, "another "+secretText)
	_, _, err = resume(t, wrong)
	require.NoError(t, err, "a checkpoint lets the secret change")
	assert.Contains(t, written.String(), "is not the secret of the earlier rounds")
	assert.ErrorContains(t, pipeline.Replay(t.Context(), wrong, pipeline.ReplayOptions{}), "put the right file back")
	wrong.Secret = privacy.Secret{}
	assert.ErrorContains(t, startError(wrong), "needs a Secret")
	wrong.Checkpoints, wrong.Rule = nil, momentum(t)
	assert.ErrorContains(t, startError(wrong), "round 1: it was private")

	_, _, err = pipeline.Record(t.Context(), config, pipeline.Selection{From: 2}, &written)
	require.NoError(t, err)
	require.NoError(t, config.Ledger.Read(t.Context(), 0, func(entry []byte, _ int64) error {
		_, err := written.Write(entry)
		return err
	}))
	files, err := filepath.Glob(filepath.Join(dir, "*"))
	require.NoError(t, err)
	for _, file := range files {
		data, err := os.ReadFile(file)
		require.NoError(t, err)
		written.Write(data)
	}
	require.Contains(t, written.String(), config.Secret.Fingerprint())
	hashed := sha256.Sum256([]byte(secretText))
	for _, secret := range [][]byte{[]byte(secretText), hashed[:]} {
		for _, form := range []string{string(secret), hex.EncodeToString(secret), base64.StdEncoding.EncodeToString(secret), fmt.Sprintf("%d", secret)} {
			assert.False(t, strings.Contains(written.String(), form))
		}
	}
}

func TestPrivateTrialIsANewReleaseWithACost(t *testing.T) {
	config := privateConfig(t, 9, 0)
	_, production, err := resume(t, config, "a", "b")
	require.NoError(t, err)
	try := func(config pipeline.Config, from int64, trial pipeline.Trial, spend bool) (*replayed, error) {
		r := new(replayed)
		options := r.options(pipeline.Selection{From: from}, trial)
		options.SpendPrivacy = spend
		return r, pipeline.Replay(context.Background(), config, options)
	}
	plain, err := try(config, 0, pipeline.Trial{}, false)
	require.NoError(t, err)
	assert.Equal(t, production, plain.memory.Values())
	assert.Nil(t, plain.rounds[0].Cost)

	for _, trial := range []pipeline.Trial{{Rule: config.Rule}, {Rounds: &pipeline.Rounds{Goal: 1, MaxAhead: 5}}} {
		refused, err := try(config, 2, trial, false)
		require.ErrorIs(t, err, pipeline.ErrNewRelease)
		assert.Empty(t, refused.memory.Values())

		tried, err := try(config, 2, trial, true)
		require.NoError(t, err)
		round := tried.rounds[0]
		assert.InDeltaSlice(t, []float64{oneRelease, threeReleases}, []float64{round.Cost.Epsilon, round.Cost.WithProduction}, 1e-3)
		assert.NotZero(t, round.Comparison.Distance, "equal aggregates do not show as equal")
		assert.True(t, round.Comparison.Withheld)
		again, err := try(config, 2, trial, true)
		require.NoError(t, err)
		assert.Equal(t, tried.memory.Values(), again.memory.Values())
	}

	merged, err := try(config, 0, pipeline.Trial{Rounds: &pipeline.Rounds{Goal: 2}}, true)
	require.NoError(t, err)
	assert.Empty(t, merged.rounds[0].Comparison.Differences, "nothing tells of single updates")

	_, err = try(config, 0, pipeline.Trial{Rule: privateRule(t, 1, 6, 0)}, true)
	assert.ErrorIs(t, err, pipeline.ErrBudgetSpent)
	off := config
	off.Rule = momentum(t)
	_, err = try(off, 0, pipeline.Trial{Rule: off.Rule}, true)
	assert.ErrorContains(t, err, "needs privacy on")
	config.Ledger = nil
	_, err = try(config, 0, pipeline.Trial{}, false)
	assert.ErrorIs(t, err, pipeline.ErrNewRelease)
}

func TestTrialOfPrivacyOnPlainRoundsNeedsNoPermission(t *testing.T) {
	config, _ := trained(t, 2)
	config.Secret = secretOf(t, secretText)
	tried := replay(t, config, pipeline.Selection{}, pipeline.Trial{Rule: privateRule(t, 1, 7, 0)})
	assertSpent(t, tried.memory.Values(), oneRelease, twoReleases)
}

func TestWorkersFoldPrivateRoundsWithNoSecret(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config := privateConfig(t, 7, 1)
		config.Rounds.Goal, config.Rule = 2, privateRuleFor(t, 2, 1, 7, 1)
		c := newCrew(t, config, 1, 0)
		c.addWorker()
		c.addWorker()
		for i, client := range []string{"a", "b", "a", "c", "d"} {
			c.append(int32(i), sources.Record{Value: encode(t, update(client, int64(1+min(i/2, 1)), 3, 4))})
		}
		assert.Equal(t, map[schemas.Reason]int64{"capped": 1}, c.runToEnd().Rejected)
		assertSpent(t, c.released.Values(), oneRelease, oneRelease)
		assert.Equal(t, c.released.Values(), replay(t, c.config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())
	})
}

// Such an update passes a worker's check, since rejecting it would show who counted.
func TestWorkersCountAPrivateUpdateThatIsNotFiniteAsOneProcessDoes(t *testing.T) {
	for _, odd := range []float64{math.NaN(), math.Inf(1), math.MaxFloat64} {
		synctest.Test(t, func(t *testing.T) {
			config := privateConfig(t, 7, 0)
			config.Rounds.Goal, config.Rule = 2, privateRuleFor(t, 2, 1, 7, 0)
			c := newCrew(t, config, 1, 0)
			c.addWorker()
			fill(t, c.source, 0, update("a", 1, 3, 4), update("b", 1, odd, 1))
			assert.EqualValues(t, 2, c.runToEnd().Admitted)
			assert.Equal(t, c.released.Values(), replay(t, c.config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())
		})
	}
}
