package privacy

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func wholeNoise(t *testing.T, multiplier float64, sensitivity int64, count int) []int64 {
	next, err := secretOf(digest{1}).WholeNoise(Settings{NoiseMultiplier: multiplier, Epsilon: 1, Delta: 1e-6}, sensitivity)
	require.NoError(t, err)
	values := make([]int64, count)
	for i := range values {
		values[i] = next()
	}
	return values
}

func TestWholeNoiseIsARoundedGaussian(t *testing.T) {
	const count, deviation = 200_000, 1.5
	shares := map[int64]float64{}
	for _, value := range wholeNoise(t, deviation/3, 3, count) {
		shares[value] += 1.0 / count
	}
	for value := int64(-6); value <= 6; value++ {
		wanted := upperTail((float64(value)-0.5)/deviation) - upperTail((float64(value)+0.5)/deviation)
		assert.InDelta(t, wanted, shares[value], 4*math.Sqrt(wanted/count), value)
	}
}

func TestWholeNumbersLieOnTheCoarsestGrid(t *testing.T) {
	grid, _ := Settings{NoiseMultiplier: maxMultiplier}.scale(maxWholeSensitivity, 1)
	assert.Less(t, grid, 1.0)
}

// If these changed, a batch repeated after an upgrade would get a second noise to average with.
func TestWholeNoiseNeverChanges(t *testing.T) {
	assert.Equal(t, []int64{-307536, -658242, -1100840, -1366030}, wholeNoise(t, 1, 1<<20, 4))
}

func TestWholeNoiseRefusesWhatItCannotHide(t *testing.T) {
	settings, secret := Settings{NoiseMultiplier: 1, Epsilon: 1, Delta: 1e-6}, secretOf(digest{1})
	_, err := secret.WholeNoise(settings, maxWholeSensitivity+1)
	require.ErrorContains(t, err, "sensitivity")
	_, err = secret.WholeNoise(Settings{}, 1)
	require.ErrorContains(t, err, "noise_multiplier")
	_, err = Secret{}.WholeNoise(settings, 1)
	require.ErrorContains(t, err, "without its key")
}
