package pipeline_test

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/apache/arrow/go/v17/arrow/ipc"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/internal/testkit/rowtest"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// fates lists rejections as "client reason".
func fates(rejected []pipeline.Rejected) (all []string) {
	for _, r := range rejected {
		all = append(all, fmt.Sprint(r.ClientID, " ", r.Reason))
	}
	return all
}

func TestTwoClientsSetTheSchema(t *testing.T) {
	odd, a, b, c := update("odd", 1, 1, 1, 1), update("a", 1, 2, 2), update("b", 1, 4, 4), update("c", 1, 6, 6)
	for name, updates := range map[string][]schemas.ClientUpdate{
		"odd first": {odd, a, b, c}, "odd second": {a, odd, b, c}, "odd third": {a, b, odd, c},
	} {
		// The process crashes after each update in turn, with or without a progress entry.
		for crash := range 2*len(updates) + 1 {
			t.Run(fmt.Sprint(name, " ", crash), func(t *testing.T) {
				config := withStores(goal(3))
				d := drive(t, config)
				for i, u := range updates {
					send(t, d, u)
					if crash == 2*i {
						require.NoError(t, d.Advance(time.Hour))
					}
					if crash/2 == i {
						require.NoError(t, d.Restart())
					}
				}
				require.Equal(t, [][]float64{{4, 4}}, models(d.Releases()))
				assert.Equal(t, int64(1), leaf(d.Releases()[0], "stats/rejected/schema"))
				require.NotEmpty(t, d.Rejected())
				for _, r := range d.Rejected() {
					assert.Equal(t, "odd", r.ClientID)
					assert.Contains(t, r.Detail, `client "a" set the schema`)
				}
				assert.Equal(t, d.Releases(), replay(t, config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())
			})
		}
	}
}

func TestHeldUpdatesAreJudgedInTheirOrder(t *testing.T) {
	d := drive(t, goal(2))
	send(t, d, update("broken", 1, math.Inf(1)), update("odd", 1, 1, 1, 1))
	require.NoError(t, d.Send(0, update("a", 2, 8, 8), update("a", 1, math.NaN(), 0),
		update("a", 1, 2, 2), update("a", 1, 9, 9), update("b", 1, 4, 4), update("b", 2, 6, 6)))
	assert.Equal(t, [][]float64{{3, 3}, {7, 7}}, models(d.Releases()))
	assert.Equal(t, []string{"broken non_finite", "odd schema", "a non_finite", "a duplicate"}, fates(d.Rejected()))
}

func TestOneClientDoesNotSetTheModelsType(t *testing.T) {
	d := drive(t, goal(3))
	narrow := schemas.ClientUpdate{ClientID: "odd", Variables: schemas.Model{"w": schemas.Zeros(schemas.Float16, 1)}}
	send(t, d, narrow, update("a", 1, 1e6), update("b", 1, 2e6))
	assert.Equal(t, [][]float64{{1e6}}, models(d.Releases()))
	assert.Empty(t, d.Rejected())
}

func TestOneClientCannotOutvoteAnother(t *testing.T) {
	d := drive(t, goal(2))
	send(t, d, update("a", 1, 2, 2))
	for range 20 {
		send(t, d, update("odd", 1, 1))
	}
	assert.Len(t, d.Rejected(), 4, "those past its share are not held")
	send(t, d, update("b", 1, 4, 4))
	assert.Equal(t, [][]float64{{3, 3}}, models(d.Releases()))
	assert.Len(t, d.Rejected(), 20)
}

func TestRoundThatClosesWithOneClientTakesItsSchema(t *testing.T) {
	d := drive(t, pipeline.Config{Rounds: pipeline.Rounds{Goal: 3, Min: 1, Deadline: time.Minute}})
	send(t, d, update("a", 1, 2), update("b", 1, 4, 4))
	assert.Empty(t, d.Rejected())
	require.NoError(t, d.Advance(time.Minute))
	assert.Equal(t, [][]float64{{2}}, models(d.Releases()))
	assert.Equal(t, []string{"b schema"}, fates(d.Rejected()))
}

func TestRoundIsNotAbandonedWithOneClientsSchema(t *testing.T) {
	d := drive(t, pipeline.Config{Rounds: pipeline.Rounds{Goal: 3, Deadline: time.Minute, OnShortfall: "abandon"}})
	send(t, d, update("odd", 1, 1))
	require.NoError(t, d.Advance(time.Hour))
	send(t, d, update("a", 1, 2, 2), update("b", 1, 4, 4))
	assert.Empty(t, d.Releases(), "the odd update does not start the deadline")
	require.NoError(t, d.Advance(time.Minute))
	assert.Equal(t, [][]float64{{0, 0}}, models(d.Releases()))
}

func TestUpdateThatLosesTheVoteIsNotCharged(t *testing.T) {
	config := privateConfig(t, 6, 1)
	config.Model, config.Rounds = nil, pipeline.Rounds{Goal: 2}
	config.Rule = ruleOf(t, training.Settings{
		Aggregate: training.Aggregate{Clip: &training.Bound{Norm: 1}}, Privacy: &training.Privacy{Clients: 2, Settings: *privacy.Of(config.Rule)},
	})
	d := drive(t, config)
	send(t, d, update("odd", 1, 1), update("a", 1, 3, 4), update("b", 1, 3, 4), update("odd", 2, 3, 4), update("c", 2, 3, 4))
	assertSpent(t, d.Releases(), oneRelease, oneRelease)
	assert.Equal(t, []string{"odd schema"}, fates(d.Rejected()))
	assert.Equal(t, d.Releases(), replay(t, config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())
}

func TestTrialVotesOnTheSchemaToo(t *testing.T) {
	config := withStores(goal(3))
	send(t, drive(t, config), update("odd", 0, 1), update("a", 0, 2, 2), update("b", 0, 4, 4), update("c", 0, 6, 6))
	r := replay(t, config, pipeline.Selection{}, pipeline.Trial{Rounds: &pipeline.Rounds{Goal: 2}})
	assert.Equal(t, [][]float64{{3, 3}}, models(r.memory.Values()))
}

func TestAVoteOutlastsRetention(t *testing.T) {
	for name, test := range map[string]struct {
		copies   store.Copies
		model    []float64
		rejected []schemas.Reason
	}{
		"with copies":    {new(store.MemoryCopies), []float64{3, 3}, []schemas.Reason{"schema"}},
		"without copies": {nil, []float64{5, 5}, []schemas.Reason{"expired", "expired"}},
	} {
		t.Run(name, func(t *testing.T) {
			config := withStores(goal(2))
			config.Copies = test.copies
			d := drive(t, config)
			send(t, d, update("odd", 1, 1, 1, 1), update("a", 1, 2, 2))
			idle(t, d)
			expireAll(config)
			d.Close()

			d = drive(t, config)
			send(t, d, update("b", 1, 4, 4))
			if test.copies == nil {
				send(t, d, update("c", 1, 6, 6))
			}
			assert.Equal(t, [][]float64{test.model}, models(d.Releases()))
			assert.Equal(t, test.rejected, reasons(d.Rejected()))
		})
	}
}

func TestRecordsHaveTheModelsLimitsOnceTwoClientsAgree(t *testing.T) {
	// Values that hardly compress give the record a budget beyond the limit.
	values := make([]float64, 17<<20)
	for i := range 1 << 18 {
		values[i] = math.Sqrt(float64(i))
	}
	d := drive(t, goal(3))
	send(t, d, update("a", 1, 1), update("b", 1, 1))
	require.NoError(t, d.SendRecord(0, sources.Record{Key: []byte("odd"), Value: rowtest.Compress(t, ipc.WithLZ4(), encode(t, update("odd", 1, values...)))}))
	require.Equal(t, []string{"odd too_large"}, fates(d.Rejected()))
	assert.Contains(t, d.Rejected()[0].Detail, fmt.Sprint(128<<20+16))
}

func TestModelInitSettlesAVote(t *testing.T) {
	config := withStores(goal(2))
	d := drive(t, config)
	send(t, d, update("odd", 1, 1, 1, 1), update("a", 1, 2, 2))
	require.NoError(t, d.Advance(time.Hour))

	config.Model = modelOf(0, 0)
	d = drive(t, config)
	assert.Equal(t, []string{"odd schema"}, fates(d.Rejected()))
	send(t, d, update("b", 1, 4, 4))
	assert.Equal(t, [][]float64{{3, 3}}, models(d.Releases()))
}

func TestOneClientAddsNoEmptyVariableToTheModel(t *testing.T) {
	odd := update("odd", 1, 1, 1)
	odd.Variables["extra"] = schemas.Zeros(schemas.Float64, 2, 0)
	d := drive(t, goal(3))
	send(t, d, odd, update("a", 1, 2, 2), update("b", 1, 4, 4), update("c", 1, 6, 6))
	assert.Equal(t, [][]float64{{4, 4}}, models(d.Releases()))
	assert.Nil(t, leaf(d.Releases()[0], "model/extra"))
	assert.Equal(t, []string{"odd schema"}, fates(d.Rejected()))
}

func TestTwoClientsMayShareAnEmptyVariable(t *testing.T) {
	a, b := update("a", 1, 2, 2), update("b", 1, 4, 4)
	a.Variables["extra"], b.Variables["extra"] = schemas.Zeros(schemas.Float64, 2, 0), schemas.Zeros(schemas.Float64, 2, 0)
	d := drive(t, goal(4))
	send(t, d, a, b, update("c", 1, 6, 6), update("d", 1, 8, 8))
	assert.Equal(t, [][]float64{{5, 5}}, models(d.Releases()))
	assert.NotNil(t, leaf(d.Releases()[0], "model/extra"))
}
