package privacy

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheLaplaceSamplerHasEachStepsChance(t *testing.T) {
	const n = 200_000
	for _, scale := range []uint64{1, 3} {
		noise, counts := newLaplaceSampler(digest{1}, scale), map[int64]float64{}
		for range n {
			counts[noise.next()]++
		}
		ratio := math.Exp(-1 / float64(scale))
		for k := int64(-8); k <= 8; k++ {
			want := n * (1 - ratio) / (1 + ratio) * math.Pow(ratio, math.Abs(float64(k)))
			assert.InDelta(t, want, counts[k], 4*math.Sqrt(want), "%d at a scale of %d", k, scale)
		}
	}
}

func TestLaplaceNoiseHasTheStatedDeviationAndTail(t *testing.T) {
	const n, keys = 200_000, 4
	s := Settings{NoiseMultiplier: 1.3, Epsilon: 1, Delta: 0.5, SelectionDelta: 0.02, Laplace: true}
	part := Part{Values: make([]float64, n), Sensitivity: 6, Share: 0.25}
	require.NoError(t, keyFor(s).AddNoise(nil, part))
	deviation, least := s.Deviation(6, 0.25), math.Sqrt2*6/0.25/s.Cost(1).Pure
	assert.Greater(t, deviation, least)
	assert.InEpsilon(t, math.Sqrt2*1.3*6/0.25, deviation, 1e-6)
	threshold := s.Threshold(deviation, keys)
	var variance, above float64
	for _, x := range part.Values {
		variance += x * x / n
		if x > threshold {
			above++
		}
	}
	assert.InEpsilon(t, deviation, math.Sqrt(variance), 0.01)
	assert.InDelta(t, n*s.SelectionDelta/keys, above, 120)
}

func TestTheWidestLaplaceNoiseFitsAFloat(t *testing.T) {
	for _, multiplier := range []float64{minMultiplier, 1, maxMultiplier} {
		_, scale := Settings{NoiseMultiplier: multiplier}.laplaceScale(0.999, MinShare)
		assert.Less(t, scale, uint64(1<<46))
	}
}

// Ledgers hold digests of these bits, so they may change only with ArithmeticVersion.
func TestLaplaceNoiseKeepsItsBits(t *testing.T) {
	key := keyFor(Settings{NoiseMultiplier: 1.3, Epsilon: 1, Delta: 1e-5, Laplace: true})
	assert.Equal(t, []float64{-0.6054367899866406, 1.7016484018236042, 9.999999972502792e+08}, noised(t, key, 0, 0.1, 1e9))
}

func TestPureCostsAddUpToTheBudgetExactly(t *testing.T) {
	for releases := int64(1); releases <= 200; releases++ {
		s := Settings{NoiseMultiplier: 10, Epsilon: float64(releases) / 10, Delta: 1e-6, Laplace: true}.WithSelection()
		require.Equal(t, releases, s.Releases())
		var account Account
		for range releases {
			account = account.Open(s).Settle()
		}
		require.True(t, s.Allows(account.Spent()))
		require.False(t, s.Allows(account.Open(s).Settle().Spent()))

		s.NoiseMultiplier = 1
		calibrated, err := s.WithNoiseFor(releases, 0)
		require.NoError(t, err)
		require.InDelta(t, 10, calibrated.NoiseMultiplier, 0)
	}
}

func TestAnAccountAddsPureCostsToGaussianOnesAndKeepsThem(t *testing.T) {
	gaussian := Settings{NoiseMultiplier: 1, Epsilon: 10, Delta: 1e-5}
	capped := Settings{NoiseMultiplier: 4, Epsilon: 10, Delta: 1e-5, MaxParticipations: 2, Laplace: true}
	account := Account{}.Open(gaussian).Settle()
	assert.EqualValues(t, accountVersion, account.Save()[0])
	for _, client := range []string{"a", "b", "a"} {
		charge := account.Open(capped)
		charge.Add([]byte(client))
		var err error
		account, err = LoadAccount(charge.Settle().Save())
		require.NoError(t, err)
	}
	assert.InDelta(t, 4.377+0.5, account.Spent().Epsilon(1e-5), 1e-3)
	assert.False(t, account.Open(capped).Admits([]byte("a")))
	assert.True(t, account.Open(capped).Admits([]byte("b")))

	saved := account.Plus(Cost{Pure: 1}).Save()
	loaded, err := LoadAccount(saved)
	require.NoError(t, err)
	assert.Equal(t, Cost{MuSquared: 1, Pure: 1.5}, loaded.Spent())
	_, err = LoadAccount(saved[:len(saved)-8])
	assert.ErrorIs(t, err, errDamaged)
}

func TestLaplaceIsRefusedWhereNoiseMustBeGaussian(t *testing.T) {
	s := Settings{NoiseMultiplier: 1, Epsilon: 1, Delta: 1e-5, MaxParticipations: 1, Laplace: true}
	_, err := secretFrom(1).WholeNoise(s, 1)
	assert.ErrorContains(t, err, "only Gaussian")
	s.BLT = &BLT{}
	assert.ErrorContains(t, s.Check(), "both blt and laplace")
}
