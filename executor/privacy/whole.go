package privacy

import (
	"errors"
	"fmt"
	"math"
)

// maxWholeSensitivity keeps the grid finer than 1 for every multiplier, so that whole numbers lie on it.
const maxWholeSensitivity = 1 << 32

// WholeNoise gives the noise for one release of a sum of whole numbers, a value at each call,
// for a party that never sees the sum. The noise depends on the secret alone, so derive one
// with For from all that determines the sum.
//
// The sum plus this noise is what AddNoise would release, rounded with halves going up.
// That rounding commutes with adding a whole number, so it is post-processing and costs
// no privacy. Rounding halves to even, or away from zero, would not commute.
func (s Secret) WholeNoise(settings Settings, sensitivity int64) (next func() int64, err error) {
	if err := checkWhole(sensitivity); err != nil {
		return nil, err
	}
	if settings.Laplace {
		return nil, errors.New("whole noise is only Gaussian")
	}
	if err := (Key{secret: s, settings: settings}).check(nil); err != nil {
		return nil, err
	}
	grid, width := settings.scale(float64(sensitivity), 1)
	noise := newSampler(derive(s.key(), []byte("whole")), width)
	return func() int64 { return roundHalfUp(float64(float64(noise.next()) * grid)) }, nil
}

// CorrelatedWholeNoise is WholeNoise for a charge with BLT, whose buffers it moves on. The secret
// is the same for every release, and the label is all that determines the sum.
func (s Secret) CorrelatedWholeNoise(charge *Charge, label []byte, sensitivity int64, length int) ([]int64, error) {
	if err := checkWhole(sensitivity); err != nil {
		return nil, err
	}
	part := Part{Label: label, Values: make([]float64, length), Sensitivity: float64(sensitivity), Share: 1, Correlated: true}
	key := Key{secret: s.For([]byte("whole")), settings: charge.settings, lasting: s, charge: charge}
	if err := key.AddNoise(nil, part); err != nil {
		return nil, err
	}
	noise := make([]int64, length)
	for i, x := range part.Values {
		noise[i] = roundHalfUp(x)
	}
	return noise, nil
}

func checkWhole(sensitivity int64) error {
	if sensitivity < 1 || sensitivity > maxWholeSensitivity {
		return fmt.Errorf("whole noise cannot be made for a sensitivity of %d", sensitivity)
	}
	return nil
}

func roundHalfUp(x float64) int64 { return int64(math.Floor(x + 0.5)) }
