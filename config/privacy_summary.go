package config

import (
	"cmp"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/internal/format/window"
	"github.com/fedstreamer/streamer/internal/system/plural"
)

func (c *Config) describePrivacy(line func(label, format string, args ...any)) {
	s := c.privacy.Settings
	if c.privacyIsSwitchedOff() {
		line("privacy", "is off, so releases have no noise")
	}
	if s == nil {
		return
	}
	line("privacy", "ε = %v at δ = %v %s", s.Epsilon, s.Delta, c.describeBudget(*s))
	if c.analytics != nil {
		line("privacy", "%s", c.describeFreeWindows())
	}
	if !c.written("privacy.noise_multiplier") {
		line("noise", "noise_multiplier: %v is the least that the budget allows", s.NoiseMultiplier)
	}
	if s.BLT != nil && c.privacy.blt.Decay == nil {
		line("noise", "blt: {decay: %s, scale: %s} suits this schedule", flowList(s.BLT.Decay), flowList(s.BLT.Scale))
	}
	if c.training.Privacy != nil {
		c.describeMetricsNoise(line)
	}
	if compared := c.compareMechanisms(*s); compared != "" {
		line("noise", "%s", compared)
	}
}

func (c *Config) describeMetricsNoise(line func(label, format string, args ...any)) {
	metrics := c.privacy.metrics
	share := cmp.Or(metrics.Share, training.DefaultMetricsShare)
	for _, r := range metrics.Clamp {
		deviation := c.privacy.Settings.Deviation(math.Sqrt(float64(len(metrics.Clamp))), share) * (r.Max - r.Min) / 2 / float64(c.rounds.Goal)
		line("noise", "the mean of %s has a deviation of %.3g in a full round", quote(r.Metric), deviation)
	}
}

func flowList(numbers []float64) string { return strings.ReplaceAll(fmt.Sprint(numbers), " ", ", ") }

// describeBudget says how far the budget goes.
func (c *Config) describeBudget(s privacy.Settings) string {
	allowed, limit := s.Releases(), int64(s.MaxParticipations)
	epsilonAfter := func(releases int64) float64 { return s.Cost(releases).Epsilon(s.Delta) }
	switch {
	case allowed == 0:
		return fmt.Sprintf("allows no round, since the first would cost ε = %.4g", epsilonAfter(1))
	case s.Period > 0:
		return c.describePeriod(s, allowed)
	case s.BLT != nil && allowed < c.devices.Stop.Rounds:
		return fmt.Sprintf("allows only %s of stop.rounds, since all would cost ε = %.4g", plural.Count(allowed, "round"), c.plannedEpsilon(s))
	case s.BLT != nil:
		return fmt.Sprintf("allows all %s: a device counts in at most %d, at least %d apart, for ε = %.4g",
			plural.Count(c.devices.Stop.Rounds, "round"), min(limit, ceilDivide(c.devices.Stop.Rounds, s.BLT.MinSeparation)), s.BLT.MinSeparation, c.plannedEpsilon(s))
	case limit == 0 && c.analytics != nil:
		return fmt.Sprintf("allows %s in all, for ε = %.4g, so it lasts %s; privacy.period would renew it",
			plural.Count(allowed, "round"), epsilonAfter(allowed), c.timeOfWindows(allowed))
	case limit == 0:
		return fmt.Sprintf("allows %s in all, for ε = %.4g", plural.Count(allowed, "round"), epsilonAfter(allowed))
	case limit <= allowed:
		return fmt.Sprintf("allows any number of rounds: a device counts in at most %s, for ε = %.4g", plural.Count(limit, "round"), epsilonAfter(limit))
	case c.plannedEpsilon(s) <= s.Epsilon:
		planned, _ := c.plannedReleases(s)
		return fmt.Sprintf("allows all %s: a device has time to count in %d, for ε = %.4g", plural.Count(c.devices.Stop.Rounds, "round"), planned, epsilonAfter(planned))
	default:
		return fmt.Sprintf("allows a device only %s, so the pipeline stops before any device reaches max_participations", plural.Count(allowed, "round"))
	}
}

func (c *Config) describePeriod(s privacy.Settings, allowed int64) string {
	unit, windows := "for each "+s.Unit(), plural.Count(c.windowsInPeriod(), "window")
	planned, _ := c.plannedReleases(s)
	switch {
	case allowed < planned:
		return fmt.Sprintf("%s allows a device only %d of a period's %s, and the rest may show nothing; leave out noise_multiplier to cover them all", unit, allowed, windows)
	case planned < c.windowsInPeriod():
		return fmt.Sprintf("%s lasts for ever: a device counts in at most %d of a period's %s, for ε = %.4g", unit, planned, windows, c.plannedEpsilon(s))
	default:
		return fmt.Sprintf("%s lasts for ever: it covers a period's %s, for ε = %.4g", unit, windows, c.plannedEpsilon(s))
	}
}

func (c *Config) timeOfWindows(count int64) string {
	step := cmp.Or(c.rounds.Slide, c.rounds.Window)
	switch days := float64(count) * float64(step) / float64(window.Day); {
	case days >= 2*365:
		return fmt.Sprintf("%.0f years", days/365.25)
	case days >= 2:
		return fmt.Sprintf("%d days", int64(days))
	default:
		return (time.Duration(count) * step).String()
	}
}

// plannedEpsilon is that of the device that loses most, once every planned release is out.
func (c *Config) plannedEpsilon(s privacy.Settings) float64 {
	releases, evaluations := c.plannedReleases(s)
	cost := s.Cost(releases)
	s.BLT = nil
	return cost.Plus(s.Cost(evaluations)).Epsilon(s.Delta)
}

// compareMechanisms gives the noise that a model gathers under each, at the ε that these settings
// spend. It is empty if the length of training is unknown.
func (c *Config) compareMechanisms(s privacy.Settings) string {
	rounds := c.devices.Stop.Rounds
	if c.analytics != nil {
		return c.suggestMechanism(s)
	}
	if rounds == 0 {
		return ""
	}
	other, otherName := s, independent
	other.Epsilon, other.BLT = c.plannedEpsilon(s), nil
	if s.BLT == nil {
		otherName = correlated
		other.MaxParticipations = cmp.Or(s.MaxParticipations, int(ceilDivide(rounds, c.separation())))
		fitted, err := privacy.FitBLT(rounds, c.separation(), other.MaxParticipations)
		if err != nil {
			return ""
		}
		other.BLT = fitted
	}
	other, err := other.WithNoiseFor(c.plannedReleases(other))
	if err != nil {
		return ""
	}
	return fmt.Sprintf("the sum of all rounds gathers %.4g × the clip with mechanism: %s, and at that ε would gather %.4g with %s (noise_multiplier: %v)",
		s.GatheredNoise(rounds), c.privacy.mechanism, other.GatheredNoise(rounds), otherName, other.NoiseMultiplier)
}
