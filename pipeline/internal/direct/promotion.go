package direct

import (
	"fmt"
	"slices"

	"github.com/fedstreamer/streamer/pipeline/devices"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/roster"
	"github.com/fedstreamer/streamer/schemas"
)

func (d *Director) hasKept(release int64) bool {
	_, kept := d.history.Kept[release]
	return kept
}

// canReturnTo is false for a release with other variables, since only an operator changes those.
func (d *Director) canReturnTo(release int64) bool {
	return d.hasKept(release) && schemas.SameSpecs(d.history.Kept[release].Specs(), d.history.Server.Specs())
}

func (d *Director) mustRollBack() bool {
	return d.history.Roster.RollBack && d.hasKept(d.history.Roster.Stable.Release)
}

// judge adds to an evaluation's result what follows from it. Scarce metrics decide nothing
// in a release's favour, since a broken model may leave most devices without a number.
func (d *Director) judge(result *ledger.Evaluated, scarce []string) {
	settings, stable := &d.env.Devices, d.history.Roster.Stable
	if rule := settings.Promotion; rule != nil && d.hasKept(result.Release) && (stable == nil || stable.Release < result.Release) {
		result.Verdict, result.Why = ledger.Passed, failure(rule, result.Metrics, scarce, stable)
		if result.Why != "" {
			result.Verdict = ledger.Failed
			result.RollBack = rule.OnFailure == devices.Rollback && stable != nil && !stable.Undone && d.canReturnTo(stable.Release)
		}
	}
	result.Reached = result.Verdict != ledger.Failed && !slices.Contains(scarce, settings.Stop.Metric) && reaches(settings.Stop, result.Metrics)
}

// failure says why a release may not be promoted, or is empty if it may.
func failure(rule *devices.Promotion, metrics map[string]float64, scarce []string, stable *roster.Stable) string {
	value, measured := metrics[rule.Metric]
	if !measured || slices.Contains(scarce, rule.Metric) {
		return fmt.Sprintf("fewer than half of the reports have a finite %s with any weight", rule.Metric)
	}
	if rule.Bound != nil && shortfall(rule.Better, value, *rule.Bound) > 0 {
		return fmt.Sprintf("%s is %.6g, which is worse than promote.bound of %g", rule.Metric, value, *rule.Bound)
	}
	if rule.MaxDrop == nil || stable == nil {
		return ""
	}
	// The allowance lets a drop from 0.9 to 0.88 pass a limit of 0.02.
	const allowance = 1e-12
	if before, known := stable.Metrics[rule.Metric]; known && shortfall(rule.Better, value, before) > *rule.MaxDrop+allowance {
		return fmt.Sprintf("%s is %.6g, which is more than promote.max_drop of %g worse than the %.6g of stable release %d",
			rule.Metric, value, *rule.MaxDrop, before, stable.Release)
	}
	return ""
}

// shortfall is how much worse a value is than a target, and negative if it is better. It
// is 0 if they differ only as a mean of equal values does from each.
func shortfall(better string, value, target float64) float64 {
	const rounding = 1e-14
	gap := target - value
	if better == devices.Lower {
		gap = -gap
	}
	if gap <= rounding*max(target, -target) {
		return min(gap, 0)
	}
	return gap
}
