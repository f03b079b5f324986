package training

import (
	"math"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/internal/kernels"
)

// An adaptive estimate stays between maxEstimate and its inverse, since it
// could never come back from zero or infinity.
const maxEstimate = 1e30

// threshold is a Bound in one round. Its Bound is nil if none is configured.
type threshold struct {
	*Bound
	estimate, limit float64
}

func firstEstimate(b *Bound) float64 {
	if b == nil || !b.Adaptive {
		return 0
	}
	return min(b.Norm, maxEstimate)
}

func newThreshold(b *Bound, estimate float64) threshold {
	switch {
	case b == nil:
		return threshold{}
	case b.Adaptive:
		return threshold{b, estimate, float64(*b.Multiplier*estimate) + *b.Increment}
	default:
		return threshold{Bound: b, limit: b.Norm}
	}
}

// tally counts the clients beyond a threshold, and those within its estimate.
type tally struct{ beyond, within int64 }

func (t *tally) add(other tally) { t.beyond, t.within = t.beyond+other.beyond, t.within+other.within }

func (t threshold) judge(norm float64) (verdict tally) {
	if norm > t.limit {
		verdict.beyond = 1
	}
	if norm <= t.estimate {
		verdict.within = 1
	}
	return verdict
}

func (t threshold) nextEstimate(counted tally, clients int64) float64 {
	if t.Bound == nil || !t.Adaptive {
		return 0
	}
	return t.toward(float64(counted.within) / float64(clients))
}

// toward gives the next estimate, from the fraction of clients within this one.
func (t threshold) toward(fraction float64) float64 {
	next := t.estimate * kernels.Exp(-*t.Rate*(fraction-*t.Quantile))
	return max(1/maxEstimate, min(next, maxEstimate))
}

// bound gives the factor that zeroing and then clipping put on a change.
func (f *form) bound(terms []executor.Term) (factor float64, zeroed, clipped tally) {
	factor = 1
	if f.zero.Bound != nil {
		if zeroed = f.zero.judge(f.largestChange(terms)); zeroed.beyond > 0 {
			factor = 0
		}
	}
	if f.clip.Bound != nil {
		norm := 0.0
		if factor != 0 {
			norm = f.changeNorm(terms)
		}
		if clipped = f.clip.judge(norm); clipped.beyond > 0 {
			factor = f.clip.limit / norm
		}
	}
	return factor, zeroed, clipped
}

func (f *form) largestChange(terms []executor.Term) (largest float64) {
	for vector, i := range f.written {
		switch v := &f.variables[i]; {
		case !v.trainable || len(terms[vector].Data) == 0:
		case f.rule.settings.Updates == values:
			largest = max(largest, kernels.MaxAbsDistance(v.DType, terms[vector].Data, f.held[i].data))
		default:
			largest = max(largest, kernels.MaxAbs(v.DType, terms[vector].Data))
		}
	}
	return largest
}

func (f *form) changeNorm(terms []executor.Term) float64 {
	var squares kernels.Lanes
	for vector, i := range f.written {
		switch v := &f.variables[i]; {
		case !v.trainable || len(terms[vector].Data) == 0:
		case f.rule.settings.Updates == values:
			squares.AddSquaredDistance(v.DType, terms[vector].Data, f.held[i].data)
		default:
			squares.AddSquares(v.DType, terms[vector].Data)
		}
	}
	return math.Sqrt(squares.Sum())
}

// shrink gives variable i of an update with its change scaled by a factor
// from 0 to 1, for an aggregation that cannot take the factor as a weight.
func (f *form) shrink(i int, data []byte, factor float64, input *executor.Input) ([]byte, error) {
	v := &f.variables[i]
	shrunk, err := input.Scratch(len(data))
	if err != nil {
		return nil, err
	}
	var sent, origin [blockSize]float64
	for start := 0; start < v.length; start += blockSize {
		count := min(blockSize, v.length-start)
		kernels.Widen(sent[:count], v.DType, elements(v.DType, data, start, count))
		if f.rule.settings.Updates == values {
			kernels.Widen(origin[:count], v.DType, elements(v.DType, f.held[i].data, start, count))
		}
		for j, x := range sent[:count] {
			// The clamp keeps rounding from carrying the result past either end.
			between := float64((1-factor)*origin[j]) + float64(factor*x)
			sent[j] = max(min(x, origin[j]), min(between, max(x, origin[j])))
		}
		kernels.Narrow(elements(v.DType, shrunk, start, count), v.DType, sent[:count])
	}
	return shrunk, nil
}
