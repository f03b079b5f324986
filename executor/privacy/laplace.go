package privacy

import (
	"math"

	"github.com/fedstreamer/streamer/internal/kernels"
)

const (
	// MaxChanged is how many of a Part's values one device may change under Laplace. Rounding to the grid
	// adds a step for each to the sensitivity. It keeps a scale within 2^46 steps, so a draw fits a float64.
	MaxChanged = 1 << 14
	// pureSteps is the steps in an ε of 1. Costs in whole steps add up exactly, so a
	// budget of 0.3 allows three releases of 0.1.
	pureSteps = 1 << 40
	// farLaplaceTail is nearly where the tail underflows, in scales.
	farLaplaceTail = 700
)

// pureCost is the ε of one release with Laplace noise. The noise follows from it.
func (s Settings) pureCost() float64 { return math.Floor(pureSteps/s.NoiseMultiplier) / pureSteps }

// laplaceScale gives the grid's step, and the noise's scale in steps.
func (s Settings) laplaceScale(sensitivity, share float64) (grid float64, scale uint64) {
	multiplier := 1 / float64(s.pureCost()*share)
	grid = gridFor(multiplier * sensitivity)
	steps := float64(multiplier * (sensitivity/grid + MaxChanged))
	// The margin covers the rounding in this arithmetic and in shares.
	return grid, uint64(float64(steps*(1+0x1p-40))) + 1
}

// laplaceThreshold is the height that noise of a deviation exceeds with at most a chance.
func laplaceThreshold(deviation, chance float64) float64 {
	// The margin covers the difference between the discrete tail and this one.
	scales := bisect(0, farLaplaceTail, func(x float64) bool { return kernels.Exp(-x)/2 <= chance }) + 1e-9
	return float64(scales * (deviation / math.Sqrt2))
}

// laplaceSampler draws k with weight exp(−|k|/scale), exactly and using integers alone. It is
// the method of Canonne, Kamath and Steinke, "The Discrete Gaussian for Differential Privacy".
type laplaceSampler struct {
	uniform
	scale uint64
}

func newLaplaceSampler(seed digest, scale uint64) *laplaceSampler {
	s := &laplaceSampler{scale: scale}
	s.random.Seed(seed)
	return s
}

func (s *laplaceSampler) next() int64 {
	for {
		point := s.below(2 * s.scale)
		negative, steps := int64(point&1), point>>1
		if !s.keeps(steps, s.scale) {
			continue
		}
		for s.keeps(1, 1) {
			steps += s.scale
		}
		// Zero would otherwise come up under both signs.
		if steps != 0 || negative == 0 {
			return int64(steps) * (1 - 2*negative)
		}
	}
}

// keeps is true with the chance exp(−part/whole), for part ≤ whole, in the way of sampler.keeps.
func (s *laplaceSampler) keeps(part, whole uint64) bool {
	trial := uint64(1)
	for s.below(whole*trial) < part {
		trial++
	}
	return trial&1 == 1
}
