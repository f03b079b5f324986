package training

import (
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/fedstreamer/streamer/schemas"
)

func TestEveryModeWithEveryAggregation(t *testing.T) {
	// Each is the result on write and on read. Lane 0 comes first in fold order.
	for aggregation, want := range map[schemas.VariableAggregation][2]float64{
		schemas.AggregationSum: {12, 12}, schemas.AggregationMean: {7, 4}, schemas.AggregationOnlyFirstReplica: {2, 2},
		schemas.AggregationMin: {1, 1}, schemas.AggregationMax: {9, 9},
	} {
		for sync, want := range map[schemas.VariableSynchronization]float64{
			schemas.SynchronizationAuto: want[0], schemas.SynchronizationOnWrite: want[0],
			schemas.SynchronizationOnRead: want[1], schemas.SynchronizationNone: 0,
		} {
			for _, dtype := range []schemas.DType{schemas.Float16, schemas.Int32} {
				s := serve(t, aggregated("w", sync, aggregation), schemas.Model{"w": schemas.Zeros(dtype, 1)})
				s.round(w(f64(1)).from("a").on(1), w(f64(2)).from("b").times(2), w(f64(9)).from("c").times(8))
				assert.Equal(t, dtype, s.get("w").DType)
				assert.Equal(t, []float64{want}, s.w(), "%s %s %s", sync, aggregation, dtype)
			}
		}
	}
}

func TestUnsynchronizedVariablesAreIgnored(t *testing.T) {
	s := serve(t, Settings{Variables: []Variable{{Match: "fixed*", Sync: schemas.SynchronizationNone}}},
		schemas.Model{"w": f64(0), "fixed": f64(7)})
	s.round(w(f64(1)), send(schemas.Model{"w": f64(3), "fixed": f64(math.NaN(), 1), "fixed2": f64(1)}))
	assert.Equal(t, map[string]any{"w": f64(2), "fixed": f64(7)}, s.model())
}

func TestOnReadKeepsEachClientsLatestCopy(t *testing.T) {
	settings := aggregated("w", schemas.SynchronizationOnRead, schemas.AggregationSum)
	rapid.Check(t, func(t *rapid.T) {
		s := serve(t, settings, schemas.Model{"w": f64(-1)})
		latest := map[int]float64{}
		var history []server
		var wanted []float64
		for range rapid.IntRange(1, 20).Draw(t, "rounds") {
			updates := []sent{send(nil).from("absent"), w(schemas.Tensor{}).from("0")}
			for _, client := range rapid.SliceOfN(rapid.IntRange(0, 30), 0, 12).Draw(t, "clients") {
				latest[client] = float64(rapid.IntRange(0, 1000).Draw(t, "value"))
				updates = append(updates, w(f64(latest[client])).from(fmt.Sprint(client)))
			}
			require.Empty(t, s.round(updates...).rejections)
			if rapid.Bool().Draw(t, "restart") {
				require.NoError(t, s.restart(settings))
			}
			sum := 0.0
			for _, value := range latest {
				sum += value
			}
			if len(latest) == 0 {
				sum = -1
			}
			history, wanted = append(history, *s), append(wanted, sum)
		}
		for i := range history {
			assert.Equal(t, wanted[i], history[i].w()[0], "later rounds must not change round %d", i+1)
		}
	})
}

func TestOnReadCombinesOnlyWhenRead(t *testing.T) {
	combinations := 0
	settings := Settings{Variables: []Variable{
		{Match: "w", Sync: schemas.SynchronizationOnRead},
	}}
	s := zeroW(t, settings, 1, WithAggregator(countingMedian{&combinations}))
	s.round(scalars(1, 2, 9)...).round(scalars(5)...)
	assert.Implements(t, (*schemas.Reference)(nil), s.State.Model()["w"])
	s.State.Save()
	assert.Zero(t, combinations)
	assert.Equal(t, []float64{5}, s.w())
	assert.Equal(t, []float64{5}, s.w())
	assert.Equal(t, 1, combinations)
}

type countingMedian struct{ calls *int }

func (countingMedian) Settings() []byte { return []byte("{}") }

func (m countingMedian) Prepare(c *Cohort) (Combine, error) {
	combine, err := trimmedMean{trim: 0.5}.Prepare(c)
	return func(result []float64, slice Slice) {
		*m.calls++
		combine(result, slice)
	}, err
}

func TestFirstReplicaSurvivesRestarts(t *testing.T) {
	settings := aggregated("w", schemas.SynchronizationOnRead, schemas.AggregationOnlyFirstReplica)
	s := zeroW(t, settings, 1).round(w(f64(1)).from("z"), w(f64(2)).from("a"))
	require.NoError(t, s.restart(settings))
	assert.Equal(t, []float64{4}, s.round(w(f64(3)).from("a"), w(f64(4)).from("z")).w())
}

func TestOnReadSumSaturates(t *testing.T) {
	settings := aggregated("*", schemas.SynchronizationOnRead, schemas.AggregationSum)
	large := schemas.Model{"f": f32(3e38), "i": schemas.Scalar(int8(-100))}
	s := serve(t, settings, large).round(send(large).from("a"), send(large).from("b"))
	assert.Equal(t, map[string]any{"f": f32(math.MaxFloat32), "i": schemas.Scalar(int8(-128))}, s.model())
}

func TestRoundsShareTheFleetsCopies(t *testing.T) {
	s := zeroW(t, aggregated("w", schemas.SynchronizationOnRead, schemas.AggregationMean), 1)
	layers := func() [][]clientCopy { return s.State.(*state).held[0].copies.layers }
	s.round(scalars(make([]float64, 5000)...)...)
	fleet := &layers()[0][0]
	for round := range 1000 {
		s.round(w(f64(6)).from(fmt.Sprint("new", round)))
	}
	assert.Same(t, fleet, &layers()[0][0])
	assert.LessOrEqual(t, len(layers()), 12)
	assert.Equal(t, []float64{1}, s.w())
}
