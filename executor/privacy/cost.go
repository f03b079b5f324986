package privacy

import (
	"math"

	"github.com/fedstreamer/streamer/internal/kernels"
)

// Cost is the privacy that a device has lost. Gaussian releases compose exactly
// into one Gaussian release, and pure ones add their ε to that, so costs simply add.
type Cost struct {
	// MuSquared is the sum of 1/z² over Gaussian releases with noise multiplier z.
	MuSquared float64 `json:"mu_squared"`
	// Delta is the sum of the δ spent on selecting keys.
	Delta float64 `json:"delta,omitempty"`
	// Pure is the sum of the ε of releases with Laplace noise.
	Pure float64 `json:"pure,omitempty"`
}

// Plus gives the cost of both.
func (c Cost) Plus(other Cost) Cost {
	return Cost{c.MuSquared + other.MuSquared, c.Delta + other.Delta, c.Pure + other.Pure}
}

// AtLeast gives the higher of each term, which covers either cost.
func (c Cost) AtLeast(other Cost) Cost {
	return Cost{max(c.MuSquared, other.MuSquared), max(c.Delta, other.Delta), max(c.Pure, other.Pure)}
}

// Epsilon is an ε for which the cost is (ε, δ)-private, and the least if it is all Gaussian.
// It is infinite if selecting keys has used up δ.
func (c Cost) Epsilon(delta float64) float64 {
	return c.Pure + gaussianEpsilon(math.Sqrt(c.MuSquared), delta-c.Delta)
}

// gaussianEpsilon is the least ε at the δ that is left.
func gaussianEpsilon(mu, left float64) float64 {
	if left <= 0 {
		return math.Inf(1)
	}
	// With a = ε/μ − μ/2, the Gaussian mechanism has δ = Φ(−a) − e^ε·Φ(−a−μ).
	// Mills' ratio gives the second term without the overflow of e^ε.
	suffices := func(a float64) bool { return upperTail(a)-float64(density(a)*millsRatio(a+mu)) <= left }
	half := float64(mu / 2)
	if mu == 0 || suffices(-half) {
		return 0
	}
	return float64(mu * (bisect(max(-half, -farTail), farTail, suffices) + half))
}

// The standard library's Erfc differs between CPUs in its last bits, and ε is
// part of a round's digest. So these functions use only exactly defined
// operations, with conversions that keep the compiler from fusing them.

// farTail is where the normal tail underflows.
const farTail = 40

// bisect gives a point just above where a condition starts to hold.
func bisect(low, high float64, holds func(float64) bool) float64 {
	for range 60 {
		if middle := float64((low + high) / 2); holds(middle) {
			high = middle
		} else {
			low = middle
		}
	}
	return high
}

// density is that of the standard normal distribution.
func density(x float64) float64 {
	return float64(kernels.Exp(float64(-x*x/2)) / (math.Sqrt2 * math.SqrtPi))
}

// upperTail is the chance that a standard normal exceeds x.
func upperTail(x float64) float64 {
	tail := float64(density(x) * millsRatio(math.Abs(x)))
	if x < 0 {
		return 1 - tail
	}
	return tail
}

// millsRatio is upperTail(x)/density(x), for x ≥ 0.
func millsRatio(x float64) float64 {
	if x < 2 {
		series := 1.0
		for n := 61.0; n >= 3; n -= 2 {
			series = 1 + float64(float64(x*x)*series)/n
		}
		return 0.5/density(x) - float64(x*series)
	}
	fraction := x
	for n := 100.0; n >= 1; n-- {
		fraction = x + n/fraction
	}
	return 1 / fraction
}
