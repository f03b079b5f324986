package training

import (
	"math"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/internal/kernels"
	"github.com/fedstreamer/streamer/schemas"
)

// reduction is nil for a variable whose updates are gathered.
func (v *variable) reduction() executor.Reduction {
	var sum executor.Reduction = floatSum{v.DType}
	if !v.DType.IsFloat() {
		sum = integerSum{v.DType}
	}
	switch v.aggregation {
	case byAggregator:
		return nil
	case schemas.AggregationOnlyFirstReplica:
		return firstOnly{sum}
	case schemas.AggregationMin, schemas.AggregationMax:
		lowest := v.aggregation == schemas.AggregationMin
		if v.DType.IsFloat() {
			return floatExtreme{v.DType, lowest}
		}
		return integerExtreme{v.DType, lowest}
	case schemas.AggregationMean:
		if !v.DType.IsFloat() {
			return integerMean{v.DType}
		}
	}
	return sum
}

type floatSum struct{ dtype schemas.DType }

var _ executor.ScaledSum = floatSum{}

func (floatSum) IsScaledSum()                 {}
func (floatSum) Width() int                   { return 1 }
func (floatSum) Zero(total []float64)         { clear(total) }
func (floatSum) Merge(total, later []float64) { kernels.Add(total, later) }

func (r floatSum) Accumulate(total []float64, terms []executor.Term) {
	kernels.Accumulate(total, r.dtype, terms)
}

type floatExtreme struct {
	dtype  schemas.DType
	lowest bool
}

func (floatExtreme) Width() int { return 1 }

func (r floatExtreme) Zero(total []float64) {
	identity := math.Inf(-1)
	if r.lowest {
		identity = math.Inf(1)
	}
	for i := range total {
		total[i] = identity
	}
}

func (r floatExtreme) Accumulate(total []float64, terms []executor.Term) {
	for _, term := range terms {
		if r.lowest {
			kernels.Min(total, r.dtype, term.Data)
		} else {
			kernels.Max(total, r.dtype, term.Data)
		}
	}
}

func (r floatExtreme) Merge(total, later []float64) {
	for i, x := range later {
		if r.lowest {
			total[i] = min(total[i], x)
		} else {
			total[i] = max(total[i], x)
		}
	}
}

// firstOnly is a sum that keeps the first lane's total. The form gives it only
// the first update of each lane.
type firstOnly struct{ executor.Reduction }

func (firstOnly) Merge(_, _ []float64) {}
