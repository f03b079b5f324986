package privacy

import (
	"math"

	"github.com/fedstreamer/streamer/schemas"
)

// noiseDigits is how many digits a multiplier that is worked out has.
const noiseDigits = 4

// WithNoiseFor sets the least NoiseMultiplier at which the budget allows so many releases, and so
// many others with independent noise, such as evaluations. If SelectionDelta is set, half of
// Delta stays with selection, and is shared out again.
func (s Settings) WithNoiseFor(releases, others int64) (Settings, error) {
	selects := s.SelectionDelta > 0
	s.NoiseMultiplier = 1
	if err := s.Check(); err != nil {
		return s, err
	}
	if s.BLT != nil && releases > maxCorrelated {
		return s, schemas.BadSetting("stop.rounds", "must be at most %d with mechanism: blt", maxCorrelated)
	}
	// The margin covers the rounding of an account's sums.
	atOne := float64((s.Cost(releases).MuSquared + float64(others)) * (1 + 1e-9))
	suffices := func(multiplier float64) bool {
		if s.Laplace {
			tried := s
			tried.NoiseMultiplier, tried.SelectionDelta = multiplier, 0
			return s.Allows(tried.Cost(releases + others))
		}
		return s.allowsPlanned(Cost{MuSquared: atOne / float64(multiplier*multiplier)})
	}
	if !suffices(maxMultiplier) {
		return s, schemas.BadSetting("privacy.epsilon", "is too small for %d releases at any noise_multiplier up to %v", releases+others, maxMultiplier)
	}
	least := bisect(minMultiplier, maxMultiplier, suffices)
	for s.NoiseMultiplier = roundTo(least, noiseDigits); !suffices(s.NoiseMultiplier); s.NoiseMultiplier = roundTo(least, noiseDigits) {
		least = float64(least * (1 + 1e-5))
	}
	if selects {
		s = s.WithSelection()
	}
	return s, nil
}

// GatheredNoise is the standard deviation of the running sum of the noise, over the sensitivity.
// It is a root mean square over so many releases, and so what a model has to learn through.
func (s Settings) GatheredNoise(releases int64) float64 {
	variance := float64(releases+1) / 2
	if s.BLT != nil {
		variance = s.BLT.gatheredVariance(releases)
	}
	return s.NoiseMultiplier * math.Sqrt(variance)
}
