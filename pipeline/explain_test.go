package pipeline_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor/optimizer"
	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/pipeline"
	past "github.com/fedstreamer/streamer/pipeline/replay"
	"github.com/fedstreamer/streamer/schemas"
)

func explainRound(t *testing.T, config pipeline.Config, round int64) *past.ExplainedRound {
	t.Helper()
	explained, err := past.ExplainRound(t.Context(), config.ForReplay(), round, false)
	require.NoError(t, err)
	return explained
}

func TestExplainMeasuresEachChangeAgainstTheAggregate(t *testing.T) {
	for kind, sent := range map[string][3][]float64{
		"values":    {{11, 10}, {10, 12}, {10, -30}},
		"deltas":    {{1, 0}, {0, 2}, {0, -40}},
		"gradients": {{-1, 0}, {0, -2}, {0, 40}},
	} {
		config := withStores(goal(3))
		config.Model = modelOf(10, 10)
		config.Rule = ruleOf(t, training.Settings{
			Updates: kind, Aggregate: training.Aggregate{Clip: &training.Bound{Norm: 5}}, Optimizer: optimizer.Settings{Name: "adam", LearningRate: new(0.1)},
		})
		send(t, drive(t, config), weighted(update("a", 1, sent[0]...), 4), update("b", 1, sent[1]...), update("c", 1, sent[2]...))

		// The aggregate is (4, −3) / 6, whatever Adam makes of it.
		explained := explainRound(t, config, 1)
		assert.InDelta(t, 5.0/6, explained.Norm, 1e-9, kind)
		got := map[string][]float64{}
		for _, u := range explained.Updates {
			got[u.ClientID+" "+u.Treatment] = []float64{u.Weight, u.Norm, math.Round(u.Cosine*1e6) / 1e6}
		}
		assert.Equal(t, map[string][]float64{"a counted": {4, 1, 0.8}, "b counted": {1, 2, -0.6}, "c clipped": {1, 40, 0.6}}, got, kind)
	}
}

func TestExplainPutsTheBadDeviceFirst(t *testing.T) {
	for fault, c := range map[string]struct{ scale, weight float64 }{
		"flipped": {-1, 20}, "boosted": {30, 20}, "flipped and boosted": {-100, 20}, "heavy": {1, 1e6},
	} {
		random := rand.New(rand.NewPCG(1, 2))
		config := withStores(goal(12))
		config.Model, config.Rule = modelOf(make([]float64, 30)...), ruleOf(t, training.Settings{Updates: "deltas"})
		d := drive(t, config)
		for i := range 12 {
			client, scale, weight := fmt.Sprint("device-", i), 0.8+0.4*random.Float64(), float64(10+random.IntN(30))
			if i == 7 {
				client, scale, weight = "bad", c.scale, c.weight
			}
			change := make([]float64, 30)
			for j := range change {
				change[j] = scale * (1 + random.NormFloat64())
			}
			send(t, d, weighted(update(client, 1, change...), weight))
		}
		updates := explainRound(t, config, 1).Updates
		assert.Equal(t, "bad", updates[0].ClientID, fault)
		assert.Greater(t, updates[0].Oddness, 3*updates[1].Oddness, fault)
	}
}

func TestExplainWithholdsAPrivateRoundUnlessAsked(t *testing.T) {
	config := privateConfig(t, 100, 0)
	send(t, drive(t, config), update("a", 1, 3, 4))
	_, err := past.ExplainRound(t.Context(), config.ForReplay(), 1, false)
	assert.ErrorIs(t, err, past.ErrPrivateUpdates)
	explained, err := past.ExplainRound(t.Context(), config.ForReplay(), 1, true)
	require.NoError(t, err)
	assert.Equal(t, 5.0, explained.Updates[0].Norm)
}

func TestExplainSaysWhyARoundIsOutOfReach(t *testing.T) {
	config, _ := trained(t, 2)
	_, err := past.ExplainRound(t.Context(), config.ForReplay(), 3, false)
	assert.ErrorContains(t, err, "the newest is round 2")
	expireAll(config)
	_, err = past.ExplainRound(t.Context(), config.ForReplay(), 1, false)
	assert.ErrorIs(t, err, pipeline.ErrUpdatesGone)
}

func TestATrialMayLeaveAClientOut(t *testing.T) {
	config := withStores(pipeline.Config{Rounds: pipeline.Rounds{Goal: 2, Min: 1, Deadline: time.Second}, Model: modelOf(0)})
	config.Rule = ruleOf(t, training.Settings{Updates: "deltas"})
	d := drive(t, config)
	send(t, d, update("a", 1, 2), update("bad", 1, 100), update("bad", 2, 100))
	require.NoError(t, d.Advance(time.Minute))
	send(t, d, update("a", 3, 1), update("b", 3, 3))

	without := replay(t, config, pipeline.Selection{}, pipeline.Trial{Without: &past.Clients{"bad"}})
	assert.Equal(t, [][]float64{{2}, {2}, {4}}, models(without.memory.Values()), "a round of that client alone changes nothing")
	assert.Equal(t, "bad", without.rounds[0].Comparison.Differences[0].ClientID)

	recut := replay(t, config, pipeline.Selection{}, pipeline.Trial{Without: &past.Clients{"bad"}, Rounds: &pipeline.Rounds{Goal: 1}})
	assert.Equal(t, []float64{2}, models(recut.memory.Values())[0])
}

func TestLeavingAClientOutOfPrivateRoundsIsANewRelease(t *testing.T) {
	config := privateConfig(t, 100, 0)
	d := drive(t, config)
	send(t, d, update("a", 1, 3, 4))
	var tried replayed
	options := tried.options(pipeline.Selection{}, pipeline.Trial{Without: &past.Clients{"absent"}})
	assert.ErrorIs(t, pipeline.Replay(t.Context(), config, options), past.ErrNewRelease)
	options.SpendPrivacy = true
	require.NoError(t, pipeline.Replay(t.Context(), config, options))
	assert.NotEqual(t, models(d.Releases()), models(tried.memory.Values()), "the noise is its own")
}

func TestExplainTellsADevicesTasksAndWhyItHasNone(t *testing.T) {
	config := selecting(t, 1, 1)
	config.Rounds.MinSeparation = 3
	d := drive(t, config)
	told(t, d, "a", "b", "c")
	send(t, d, schemas.ClientUpdate{ClientID: "b", Round: 1}, update("a", 1, 1))
	told(t, d, "a", "d")
	block(t, config, d, "e")
	for client, want := range map[string][]string{
		"a": {"resting: it counted in round 1", "chosen to train for round 1: its update counted in round 1", "not chosen: it counted in round 1"},
		"b": {"not chosen for round 2", "what it sent was rejected"},
		"c": {"the round was full"},
		"d": {"chosen: it has a task to train", "no answer has counted"},
		"e": {"blocked: an operator", "blocked by an operator"},
	} {
		device, err := past.ExplainDevice(t.Context(), config.ForReplay(), client, 10)
		require.NoError(t, err)
		assert.Contains(t, device.Standing, want[0])
		require.Len(t, device.Decisions, len(want)-1, client)
		for i, decision := range device.Decisions {
			assert.Contains(t, decision.Detail, want[i+1])
		}
	}
}

func TestABlockedDevicesDeclinesDoNotHideItsTasks(t *testing.T) {
	config := selecting(t, 1, 1)
	d := drive(t, config)
	told(t, d, "odd")
	block(t, config, d, "odd")
	for round := range int64(6) {
		told(t, d, "odd", "a")
		send(t, d, update("a", round+1, 1))
	}
	device, err := past.ExplainDevice(t.Context(), config.ForReplay(), "odd", 3)
	require.NoError(t, err)
	require.Len(t, device.Decisions, 3)
	assert.Equal(t, "train", device.Decisions[0].Kind)
	assert.Equal(t, int64(6), device.Decisions[2].Round)
}

func TestExplainMeasuresAdaptersOfAnyRankByTheirProduct(t *testing.T) {
	for inputs, tolerance := range map[int]float64{20: 1e-9, 200: 0.2} {
		const pairs = 20
		// Each pair's product is one row, which has the size in every column.
		adapter := func(rank int, size float64) schemas.Model {
			model := schemas.Model{}
			for pair := range pairs {
				model[fmt.Sprint(pair, ".lora_A")] = schemas.NewTensor(slices.Repeat([]float64{float64(rank)}, rank*inputs), rank, inputs)
				model[fmt.Sprint(pair, ".lora_B")] = schemas.NewTensor(slices.Repeat([]float64{size / float64(rank*rank)}, rank), 1, rank)
			}
			return model
		}
		config := withStores(goal(4))
		config.Model, config.Rule = adapter(2, 1), ruleOf(t, training.Settings{LoRA: "product"})
		d := drive(t, config)
		for rank, size := range map[int]float64{1: 2, 2: 2, 4: 2, 8: -99} {
			send(t, d, schemas.ClientUpdate{ClientID: fmt.Sprint("rank ", rank), Variables: adapter(rank, size)})
		}
		updates, unit := explainRound(t, config, 1).Updates, math.Sqrt(float64(pairs*inputs))
		assert.Equal(t, "rank 8", updates[0].ClientID)
		assert.InEpsilon(t, 100*unit, updates[0].Norm, tolerance)
		assert.InDelta(t, 1, updates[0].Cosine, 1e-9)
		for _, honest := range updates[1:] {
			assert.InEpsilon(t, unit, honest.Norm, tolerance)
			assert.InDelta(t, -1, honest.Cosine, 1e-9)
		}
	}
}
