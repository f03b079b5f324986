package privacy

import (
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
	if sensitivity < 1 || sensitivity > maxWholeSensitivity {
		return nil, fmt.Errorf("whole noise cannot be made for a sensitivity of %d", sensitivity)
	}
	if err := (Key{s, settings}).check(nil); err != nil {
		return nil, err
	}
	grid, width := settings.scale(float64(sensitivity), 1)
	noise := newSampler(derive(s.key(), []byte("whole")), width)
	return func() int64 { return int64(math.Floor(float64(float64(noise.next())*grid) + 0.5)) }, nil
}
