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
	"fmt"
	"math"
	"sort"
	"time"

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

// SkippedSpent is the stats/skipped of a window that shows nothing, because its Period's
// budget does not allow it.
const SkippedSpent = "budget_spent"

// Of gives a rule's privacy, or nil if it has none.
func Of(rule executor.Rule) *Settings {
	if private, ok := rule.(Rule); ok {
		return private.Privacy()
	}
	return nil
}

// Settings say what one release costs, and how much may be spent in all.
type Settings struct {
	// NoiseMultiplier is the noise's standard deviation over the sensitivity. With Laplace it is its scale.
	NoiseMultiplier float64 `json:"noise_multiplier"`
	// Epsilon and Delta are each device's budget over the pipeline's life, or for each Period.
	Epsilon float64 `json:"epsilon"`
	Delta   float64 `json:"delta"`
	// MaxParticipations, if positive, is how many rounds a device may count in.
	MaxParticipations int `json:"max_participations,omitempty"`
	// SelectionDelta is the part of Delta that each release spends on choosing
	// which keys to show. WithSelection sets it.
	SelectionDelta float64 `json:"selection_delta,omitempty"`
	// Period, if positive, renews the budget and MaxParticipations. It is a length of
	// event time, so only windows can have one.
	Period time.Duration `json:"period_ns,omitempty"`
	// BLT, unless nil, correlates the noise of a model's rounds. It needs MaxParticipations.
	BLT *BLT `json:"blt,omitempty"`
	// Laplace has Laplace noise in place of Gaussian, so that a release costs a pure ε of
	// 1/NoiseMultiplier. The rule must then give its sensitivities in L1 norm.
	Laplace bool `json:"laplace,omitempty"`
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
	case s.Period < 0:
		return schemas.BadSetting("privacy.period", "must not be negative")
	case s.BLT != nil && s.Laplace:
		return schemas.BadSetting("privacy.mechanism", "cannot be both blt and laplace")
	case s.BLT != nil && s.MaxParticipations == 0:
		return schemas.BadSetting("privacy.max_participations", "is required with mechanism: blt, whose noise covers only that many rounds of a device")
	case s.BLT != nil:
		return s.BLT.check()
	default:
		return nil
	}
}

// Cost is what that many releases cost a device that counts in as many of them as it
// can. Without BLT, that is in all of them.
func (s Settings) Cost(releases int64) Cost {
	n := float64(releases)
	if s.Laplace {
		return Cost{Pure: float64(n * s.pureCost()), Delta: float64(n * s.SelectionDelta)}
	}
	sensitivity := n
	if s.BLT != nil {
		sensitivity = s.BLT.sensitivitySquared(releases, s.MaxParticipations)
	}
	return Cost{MuSquared: sensitivity / s.variance(), Delta: float64(n * s.SelectionDelta)}
}

func (s Settings) variance() float64 { return float64(s.NoiseMultiplier * s.NoiseMultiplier) }

// Allows reports whether a cost is within the budget.
func (s Settings) Allows(cost Cost) bool { return cost.Epsilon(s.Delta) <= s.Epsilon }

// Releases is how many releases the budget allows one device. If they select keys, the
// count leaves δ to spare, so that it also holds for a pipeline whose Epsilon has been raised.
func (s Settings) Releases() int64 {
	most := maxReleases - 1
	if s.BLT != nil {
		most = maxCorrelated
	}
	return int64(sort.Search(most, func(n int) bool { return !s.allowsPlanned(s.Cost(int64(n) + 1)) }))
}

func (s Settings) allowsPlanned(cost Cost) bool {
	if s.SelectionDelta > 0 {
		cost.Delta = max(cost.Delta, float64(s.Delta*plannedSelection))
	}
	return s.Allows(cost)
}

// Unit says what the budget is for, as stats/privacy_unit does: "device", or for example "device per 1w".
func (s Settings) Unit() string {
	const day = 24 * time.Hour
	if s.Period == 0 {
		return "device"
	}
	for i, unit := range []time.Duration{7 * day, day, time.Hour, time.Minute} {
		if s.Period%unit == 0 {
			return fmt.Sprintf("device per %d%c", s.Period/unit, "wdhm"[i])
		}
	}
	return "device per " + s.Period.String()
}

// within is false for NaN.
func within(x, low, high float64) bool { return x >= low && x <= high }
