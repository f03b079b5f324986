package privacyaudit

import (
	"math"
	"math/rand/v2"
	"slices"
	"sort"
	"testing"

	"github.com/stretchr/testify/assert"
)

// This file shares no code with the accountant that it checks.

// risk is the chance that one error rate is above its bound. A bound on ε rests on two.
const risk = 1e-5

// scores has independent draws of one statistic, on the input with a canary and on its neighbour.
type scores struct{ with, without []float64 }

// attack says that the canary is there if sign × score is above the threshold.
type attack struct{ sign, threshold float64 }

// errorRates are upper bounds on an attack's chances of each mistake.
type errorRates struct{ falsePositive, falseNegative float64 }

func (a attack) rates(s scores) errorRates {
	accused := func(scores []float64) (count int) {
		for _, score := range scores {
			if a.sign*score > a.threshold {
				count++
			}
		}
		return count
	}
	return errorRates{clopperPearson(accused(s.without), len(s.without)), clopperPearson(len(s.with)-accused(s.with), len(s.with))}
}

// bestAttack must get other scores than those that measure it.
func bestAttack(s scores, strength func(errorRates) float64) (best attack) {
	const candidates = 50
	all := slices.Sorted(slices.Values(slices.Concat(s.with, s.without)))
	greatest := math.Inf(-1)
	for i := range candidates {
		for _, sign := range []float64{1, -1} {
			tried := attack{sign, sign * all[i*len(all)/candidates]}
			if found := strength(tried.rates(s)); found > greatest {
				best, greatest = tried, found
			}
		}
	}
	return best
}

// mu is the least μ of Gaussian differential privacy that allows the rates. Choosing groups may fail with a chance of δ.
func (r errorRates) mu() float64 {
	quantile := func(p float64) float64 { return math.Sqrt2 * math.Erfinv(2*min(p+delta, 1)-1) }
	return -quantile(r.falsePositive) - quantile(r.falseNegative)
}

// gaussianEpsilon bounds ε if the mechanism is Gaussian, as the accountant takes it to be.
func (r errorRates) gaussianEpsilon() float64 { return epsilonOf(r.mu()) }

// anyEpsilon bounds ε whatever the mechanism.
func (r errorRates) anyEpsilon() float64 {
	ratio := max((1-delta-r.falseNegative)/r.falsePositive, (1-delta-r.falsePositive)/r.falseNegative)
	return math.Log(max(ratio, 1))
}

// epsilonOf is corollary 2.13 of Dong, Roth and Su, "Gaussian Differential Privacy".
func epsilonOf(mu float64) float64 {
	if mu <= 0 {
		return 0
	}
	below := func(x float64) float64 { return math.Erfc(-x/math.Sqrt2) / 2 }
	return leastWith(0, 500, func(epsilon float64) bool {
		return below(mu/2-epsilon/mu)-math.Exp(epsilon)*below(-mu/2-epsilon/mu) <= delta
	})
}

// clopperPearson is the exact one-sided upper bound on a chance that came up count times in n.
func clopperPearson(count, n int) float64 {
	logFactorial := func(k int) float64 {
		value, _ := math.Lgamma(float64(k + 1))
		return value
	}
	logChoices := logFactorial(n) - logFactorial(count) - logFactorial(n-count)
	return leastWith(float64(count)/float64(n), 1, func(p float64) bool {
		term := math.Exp(logChoices + float64(count)*math.Log(p) + float64(n-count)*math.Log1p(-p))
		atMost := 0.0
		for k := count; k >= 0 && term > atMost*1e-12; k-- {
			atMost += term
			term *= float64(k) / float64(n-k+1) * (1 - p) / p
		}
		return count < n && atMost <= risk
	})
}

// leastWith gives where a condition starts to hold, or high if it never does.
func leastWith(low, high float64, holds func(float64) bool) float64 {
	const steps = 1 << 30
	at := func(step int) float64 { return low + (high-low)*float64(step)/steps }
	return at(sort.Search(steps, func(step int) bool { return holds(at(step)) }))
}

func TestTheBoundsAgreeWithKnownValues(t *testing.T) {
	assert.InDelta(t, 1-math.Pow(risk, 1.0/1000), clopperPearson(0, 1000), 1e-8)
	assert.InDelta(t, math.Pow(1-risk, 1.0/10), clopperPearson(9, 10), 1e-8)
	assert.InDelta(t, 0.1459568, clopperPearson(100, 1000), 1e-6, "SciPy's beta.isf(1e-5, 101, 900)")
	assert.InDelta(t, 4.377, epsilonOf(1), 1e-3)
}

func TestTheBoundIsJustBelowAGaussianMechanismsMu(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, mu := range []float64{0, 1, 2} {
		draw := func() (s scores) {
			for range 10_000 {
				s.with, s.without = append(s.with, mu+random.NormFloat64()), append(s.without, random.NormFloat64())
			}
			return s
		}
		found := bestAttack(draw(), errorRates.mu).rates(draw()).mu()
		assert.Less(t, found, mu)
		assert.Greater(t, found, mu-0.3)
	}
}
