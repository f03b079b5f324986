package config

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/fedstreamer/streamer/executor/analytics"
	"github.com/fedstreamer/streamer/executor/privacy"
)

// worthSwitching is the ratio of two noises below which the lower is worth a line.
const worthSwitching = 0.99

// suggestMechanism is empty unless the other mechanism for windows would put less noise
// on some statistic, over as many windows and at the ε that these settings spend on them.
func (c *Config) suggestMechanism(s privacy.Settings) string {
	planned, _ := c.plannedReleases(s)
	windows := min(cmp.Or(planned, s.Releases()), s.Releases())
	other, name := s, laplace
	other.Epsilon, other.Laplace = s.Cost(windows).Epsilon(s.Delta), !s.Laplace
	if s.Laplace {
		name = independent
	}
	other, err := other.WithNoiseFor(windows, 0)
	if err != nil {
		return ""
	}
	rule, err := analytics.New(analytics.Settings{Window: c.rounds.Window, Queries: c.queries, Privacy: &other})
	if err != nil {
		return ""
	}
	ratios := rule.Deviations()
	for i, own := range c.analytics.Deviations() {
		ratios[i] /= own
	}
	if len(ratios) == 0 || slices.Min(ratios) > worthSwitching {
		return ""
	}
	least, most := fmt.Sprintf("%.2g", slices.Min(ratios)), fmt.Sprintf("%.2g", slices.Max(ratios))
	if most != least {
		least += " to " + most
	}
	text := fmt.Sprintf("at that ε, mechanism: %s would have %s times the noise (noise_multiplier: %v)", name, least, other.NoiseMultiplier)
	for n, query := range c.queries {
		if devices, selects := rule.Smallest(n); selects {
			return fmt.Sprintf("%s, and %s would show groups of about %d devices or more", text, query.Name, devices)
		}
	}
	return text
}
