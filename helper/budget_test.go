package helper

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/masking"
)

func TestTheNoiseHasTheTasksDeviationAndRepeatsOnlyForItsBatch(t *testing.T) {
	const count, multiplier, clip = 50_000, 1.5, 3.0
	for _, bits := range []int{32, 64} {
		l := newLeader(t, elements(count), private(masking.Privacy{NoiseMultiplier: multiplier, Epsilon: 100, Delta: 1e-6}), func(l *leader) {
			l.task.Clip, l.task.RingBits, l.task.StepExponent = clip, bits, 3-bits/2
		})
		first, second := l.reports(1, "abc"), l.reports(2, "abcde")
		answer := l.answered(1, first)
		// Unmasking also checks that the weight and the zeros have no noise.
		one, other := l.unmask(first, answer), l.unmask(second, l.answered(2, second))
		var sum, squares, otherSquares, products float64
		for i := range count {
			x, y := one[i]/(multiplier*clip), other[i]/(multiplier*clip)
			sum += x
			squares += x * x
			otherSquares += y * y
			products += x * y
		}
		// The folder's secret is random, so each bound is over six standard errors.
		assert.InDelta(t, 0, sum/count, 0.03)
		assert.InDelta(t, 1, math.Sqrt(squares/count), 0.02)
		assert.InDelta(t, 1, math.Sqrt(otherSquares/count), 0.02)
		assert.InDelta(t, 0, products/count, 0.03)

		l.restart()
		assert.Equal(t, answer, l.answered(1, first))
	}
}

func TestTheBudgetEndsWhereThePipelinesDoes(t *testing.T) {
	l := newLeader(t, private(masking.Privacy{NoiseMultiplier: 10, Epsilon: 4.2, Delta: 1e-6}))
	allowed := privacyOf(l.task).Releases()
	require.Greater(t, allowed, int64(chargesPerSave))
	var reports []masking.Report
	for round := int64(1); round <= allowed; round++ {
		reports = l.reports(round, "abc")
		l.answered(round, reports)
		l.answered(round, reports)
		if round%8 == 0 {
			l.restart()
		}
	}
	l.refused(masking.BudgetSpent, allowed+1, l.reports(allowed+1, "xyz"))
	l.restart()
	l.refused(masking.BudgetSpent, allowed+1, l.reports(allowed+1, "xyz"))
	l.answered(allowed, reports)
}

func TestADeviceCountsUpToTheCap(t *testing.T) {
	l := newLeader(t, private(masking.Privacy{NoiseMultiplier: 1, Epsilon: 10, Delta: 1e-6, MaxParticipations: 2}))
	l.answered(1, l.reports(1, "abc"))
	l.answered(2, l.reports(2, "ade"))
	// The cap holds before and after the account is saved whole.
	for round := int64(3); round < chargesPerSave+3; round++ {
		l.restart()
		fresh := l.reports(round, string([]rune{rune(1000 + round), rune(2000 + round), rune(3000 + round)}))
		l.refused(masking.Capped, round, append(l.reports(round, "ba"), fresh...))
		l.answered(round, fresh)
	}
	l.answered(100, l.reports(100, "bcd"))
	l.refused(masking.Capped, 101, l.reports(101, "bxy"))
}

func TestTheBudgetBindsEachDeviceBeforeALooseCap(t *testing.T) {
	l := newLeader(t, private(masking.Privacy{NoiseMultiplier: 1, Epsilon: 5, Delta: 1e-6, MaxParticipations: 9}))
	require.EqualValues(t, 1, privacyOf(l.task).Releases())
	l.answered(1, l.reports(1, "abc"))
	l.refused(masking.BudgetSpent, 2, l.reports(2, "cde"))
	l.answered(2, l.reports(2, "def"))
	assert.Contains(t, l.get("/metrics").Body.String(), "streamer_helper_epsilon 4.88")
}

func TestCorrelatedNoiseGoesOnThroughRestartsAndRepeats(t *testing.T) {
	const count = 50_000
	blt := &masking.BLT{Decay: []float64{0.9}, Scale: []float64{0.5}, MinSeparation: 2}
	l := newLeader(t, elements(count), private(masking.Privacy{NoiseMultiplier: 1, Epsilon: 100, Delta: 1e-6, MaxParticipations: 3, BLT: blt}), func(l *leader) {
		l.task.Clip, l.task.RingBits, l.task.StepExponent = 1, 32, -13
	})
	first := l.reports(1, "abc")
	answer := l.answered(1, first)
	l.restart()
	assert.Equal(t, answer, l.answered(1, first))

	// Skipped rounds are no rest, and a refused batch moves nothing on.
	l.refused(masking.Resting, 5, l.reports(5, "cde"))
	assert.Equal(t, []string{masking.ProblemResting, ""}, l.seals(l.reports(5, "cd")).Problems)
	second := l.reports(5, "def")
	one, other := l.unmask(first, answer), l.unmask(second, l.answered(5, second))
	var squares, products float64
	for i := range count {
		squares += other[i] * other[i]
		products += one[i] * other[i]
	}
	assert.InDelta(t, 1.25, squares/count, 0.05)
	assert.InDelta(t, -0.5, products/count, 0.035)

	l.refused(masking.RoundClosed, 1, first)
	l.answered(6, l.reports(6, "abc"))
}
