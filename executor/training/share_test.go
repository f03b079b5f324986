package training

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/optimizer"
	"github.com/fedstreamer/streamer/schemas"
)

func (s *server) withGoal(goal int) *server {
	s.arithmetic = &executor.Arithmetic{Version: executor.ArithmeticVersion, Goal: goal}
	return s
}

func TestTheOutsizedUpdateIsRejectedWhereverItComes(t *testing.T) {
	for _, outsized := range []schemas.Tensor{
		schemas.NewTensor([]int64{math.MaxInt64}), schemas.NewTensor([]int64{math.MinInt64}), schemas.NewTensor([]uint64{math.MaxUint64}),
		schemas.NewTensor([]int8{43}), schemas.NewTensor([]int8{-43}), schemas.NewTensor([]uint8{86}),
		f32(3e38), f32(-3e38), typed(schemas.BFloat16, 3e38), typed(schemas.Float16, 30_000), f64(1e300),
	} {
		for _, sync := range []schemas.VariableSynchronization{schemas.SynchronizationOnWrite, schemas.SynchronizationOnRead} {
			for place := range 3 {
				s := serve(t, aggregated("w", sync, schemas.AggregationSum), schemas.Model{"w": schemas.Zeros(outsized.DType, 1)})
				s.withGoal(3).round(slices.Insert(scalars(1, 2), place, w(outsized))...)
				require.Len(t, s.rejections, 1, outsized)
				assert.Equal(t, schemas.ReasonNonFinite, s.rejections[0].Reason)
				assert.Contains(t, s.rejections[0].Detail, `variable "w"`)
				assert.Equal(t, []float64{3}, s.w())
			}
		}
	}
}

func TestARoundOfWholeSharesFits(t *testing.T) {
	for _, share := range []schemas.Tensor{
		schemas.NewTensor([]int64{math.MaxInt64 / 4, math.MinInt64 / 4}), schemas.NewTensor([]uint8{63, 0}),
		f32(math.MaxFloat32/4, -math.MaxFloat32/4), typed(schemas.Float16, 65504/4, 0),
	} {
		s := serve(t, method("sum"), schemas.Model{"w": schemas.Zeros(share.DType, 2)}).withGoal(4).round(w(share), w(share), w(share), w(share))
		assert.Empty(t, s.rejections, share)
		assert.NotContains(t, s.Stats, "skipped", share)
	}
}

func TestARunningTotalLeavesRoomForLaterRounds(t *testing.T) {
	s := serve(t, Settings{Updates: deltas, Aggregate: Aggregate{Method: "sum"}}, schemas.Model{"w": f32(0)}).withGoal(3)
	assert.Len(t, s.round(w(f32(1e38)), w(f32(1))).rejections, 1)
	assert.Equal(t, []float64{1}, s.w())
}

func TestUpdatesThatNeedNoShare(t *testing.T) {
	clipped := Settings{Updates: deltas, Aggregate: Aggregate{Method: "sum", Clip: &Bound{Norm: 1}}}
	assert.Empty(t, serve(t, clipped, schemas.Model{"w": f32(0)}).withGoal(3).round(w(f32(3e38))).rejections, "clipped")
	assert.Empty(t, serve(t, Settings{}, schemas.Model{"w": f32(0)}).withGoal(3).round(w(f32(3e38))).rejections, "averaged")

	votes := schemas.NewTensor([]int8{1, -1})
	assert.Empty(t, serve(t, method("sum"), schemas.Model{"w": votes}).withGoal(1000).round(w(votes)).rejections, "votes")

	old := serve(t, method("sum"), schemas.Model{"w": f32(0)})
	old.arithmetic = &executor.Arithmetic{Version: 1, Goal: 2}
	assert.Equal(t, SkippedNonFinite, old.round(w(f32(3e38)), w(f32(3e38))).Stats["skipped"], "version 1")
}

func TestAnElementStopsAtItsTypesLimit(t *testing.T) {
	for _, dtype := range []schemas.DType{schemas.Float16, schemas.BFloat16, schemas.Float32} {
		limit := largestFinite[dtype]
		s := serve(t, Settings{Updates: deltas}, schemas.Model{"w": typed(dtype, limit, -limit, 0)})
		s.round(w(typed(dtype, limit, -limit, 1)))
		assert.Equal(t, []float64{limit, -limit, 1}, s.w())
		assert.EqualValues(t, 2, s.Stats["saturated_count"])

		s.round(w(typed(dtype, -limit, limit, 1)))
		assert.Equal(t, []float64{0, 0, 2}, s.w(), "the wide copy has stopped too")
		assert.NotContains(t, s.Stats, "saturated_count")
	}
}

func TestNoRunOfOneDevicesUpdatesSkipsARound(t *testing.T) {
	optimizers := []optimizer.Settings{{}, {Momentum: new(0.9)}, {Momentum: new(0.9), Nesterov: true}, {LearningRate: new(1.5)}}
	for _, name := range []string{"adam", "adamw", "yogi", "adagrad", "rmsprop", "fedadam", "fedyogi", "fedadagrad"} {
		optimizers = append(optimizers, optimizer.Settings{Name: name, LearningRate: new(0.1)})
	}
	for _, dtype := range []schemas.DType{schemas.Float16, schemas.BFloat16, schemas.Float32, schemas.Float64} {
		largest := min(largestFinite[dtype], maxMagnitude)
		for i, step := range optimizers {
			for _, updates := range []string{values, deltas, "gradients"} {
				for _, name := range []string{"mean", "sum", "max", "median"} {
					s := serve(t, Settings{Updates: updates, Optimizer: step, Aggregate: Aggregate{Method: name}}, schemas.Model{"w": typed(dtype, 0, 0)}).withGoal(2)
					for round := range 8 {
						// A sum refuses the largest number, and may take half of it.
						size := largest / float64(1+round%2)
						s.round(w(typed(dtype, 1, 1)), w(typed(dtype, size, size*float64(1-round&2))).times(maxWeight))
						require.NotContains(t, s.Stats, "skipped", fmt.Sprint(dtype, " optimizer ", i, " ", updates, " ", name, " round ", round))
					}
				}
			}
		}
	}
}
