// Package privacy is differential privacy at the level of the device: the noise
// that a rule adds, and the account that a pipeline keeps of it.
//
// A private rule implements Rule, and its forms implement Form. A form bounds
// what each device adds, and passes all that depends on devices' values through
// one call of Key.AddNoise. The pipeline does the rest: it holds the secret,
// caps participation, charges the Account, releases stats/epsilon, and stops
// before the budget is exceeded.
//
// Every result has the same bits on every CPU.
package privacy

import (
	"math"
	"sort"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/schemas"
)

// Rule is a rule that may be private. Its Settings must include Privacy's.
type Rule interface {
	executor.Rule
	// Privacy is nil if the rule adds no noise.
	Privacy() *Settings
}

// Form is a round of a private Rule.
type Form interface {
	executor.Form
	// SetKey is called before the fold begins, and never on a worker.
	SetKey(Key)
}

// SkippedTooFew is the stats/skipped of a release that depends only on who took
// part, which is not hidden. Such a release costs nothing.
const SkippedTooFew = "too_few_clients"

// Of gives a rule's privacy, or nil if it has none.
func Of(rule executor.Rule) *Settings {
	if private, ok := rule.(Rule); ok {
		return private.Privacy()
	}
	return nil
}

// Settings say what one release costs, and how much may be spent in all.
type Settings struct {
	// NoiseMultiplier is the noise's standard deviation over the sensitivity.
	NoiseMultiplier float64 `json:"noise_multiplier"`
	// Epsilon and Delta are each device's budget over the pipeline's life.
	Epsilon float64 `json:"epsilon"`
	Delta   float64 `json:"delta"`
	// MaxParticipations, if positive, is how many rounds a device may count in.
	MaxParticipations int `json:"max_participations,omitempty"`
	// SelectionDelta is the part of Delta that each release spends on choosing
	// which keys to show. WithSelection sets it.
	SelectionDelta float64 `json:"selection_delta,omitempty"`
}

const (
	minMultiplier = 1e-6
	maxMultiplier = 1000
	minDelta      = 1e-30
	maxReleases   = 1 << 53
)

// Check reports an impossible setting, as a *schemas.SettingError.
func (s Settings) Check() error {
	switch {
	case !within(s.NoiseMultiplier, minMultiplier, maxMultiplier):
		return schemas.BadSetting("privacy.noise_multiplier", "must be from %v to %v, not %v", minMultiplier, maxMultiplier, s.NoiseMultiplier)
	case !within(s.Epsilon, math.SmallestNonzeroFloat64, math.MaxFloat64):
		return schemas.BadSetting("privacy.epsilon", "must be a number above 0, not %v", s.Epsilon)
	case !within(s.Delta, minDelta, math.Nextafter(1, 0)):
		return schemas.BadSetting("privacy.delta", "must be at least %v and below 1, not %v", minDelta, s.Delta)
	case s.MaxParticipations < 0:
		return schemas.BadSetting("privacy.max_participations", "must be 1 or more, not %d", s.MaxParticipations)
	case !within(s.SelectionDelta, 0, math.Nextafter(s.Delta, 0)):
		return schemas.BadSetting("privacy.delta", "must be above the %v that each release spends on selecting keys", s.SelectionDelta)
	default:
		return nil
	}
}

// Cost is what that many releases cost a device that counts in them all.
func (s Settings) Cost(releases int64) Cost {
	n := float64(releases)
	return Cost{MuSquared: n / float64(s.NoiseMultiplier*s.NoiseMultiplier), Delta: float64(n * s.SelectionDelta)}
}

// Allows reports whether a cost is within the budget.
func (s Settings) Allows(cost Cost) bool { return cost.Epsilon(s.Delta) <= s.Epsilon }

// Releases is how many releases the budget allows one device, from the start.
func (s Settings) Releases() int64 {
	return int64(sort.Search(maxReleases-1, func(n int) bool { return !s.Allows(s.Cost(int64(n) + 1)) }))
}

// WithSelection sets aside half of Delta for selecting keys, in equal parts for
// the releases that the other half and MaxParticipations allow a device.
func (s Settings) WithSelection() Settings {
	half := s
	half.Delta, half.SelectionDelta = s.Delta/2, 0
	releases := max(half.Releases(), 1)
	if s.MaxParticipations > 0 {
		releases = min(releases, int64(s.MaxParticipations))
	}
	s.SelectionDelta = half.Delta / float64(releases)
	return s
}

// Threshold is the height that noise of a deviation exceeds with a chance of
// at most SelectionDelta/keys. If a device alone can make that many keys appear,
// each with a count of 1, show only keys whose noised count is above 1+Threshold.
func (s Settings) Threshold(deviation float64, keys int) float64 {
	chance := s.SelectionDelta / float64(keys)
	sigmas := bisect(0, farTail, func(x float64) bool { return upperTail(x) <= chance })
	return float64(sigmas * deviation)
}

// within is false for NaN.
func within(x, low, high float64) bool { return x >= low && x <= high }
