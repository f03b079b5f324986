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
