package direct

import (
	"fmt"
	"slices"

	"github.com/fedstreamer/streamer/pipeline/devices"
	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/roster"
	"github.com/fedstreamer/streamer/schemas"
)

const (
	// maxPending bounds the evaluations that are open at once.
	maxPending = 16
	// keptElements bounds the models that are kept for them, though one is always allowed.
	keptElements = 8 << 20
)

// Nominate has a round that is closing evaluated, if it is one of those that are.
func (d *Director) Nominate(round *ledger.Entry) {
	settings, release := d.env.Devices.Evaluation, d.history.Tip.Round+1
	if settings == nil || release%settings.Every != 0 {
		return
	}
	room := maxPending
	if d.env.Devices.Promotion != nil {
		room = min(max(keptElements/max(d.history.Server.Elements(), 1), 1), maxPending)
	}
	if pending := d.history.Roster.Pending; len(pending) >= room {
		d.env.Logger.Warn("not evaluating a release, since earlier evaluations are still open", "release", release, "oldest", pending[0])
		return
	}
	round.Candidate = d.candidate()
}

func (d *Director) candidate() *ledger.Candidate {
	return &ledger.Candidate{Kept: d.env.Devices.Promotion != nil}
}

// nominateLast has the release at which training stops evaluated, unless that is a
// rollback to the stable one.
func (d *Director) nominateLast() error {
	h := d.history
	if !d.Halted() || d.env.Devices.Evaluation == nil || h.Roster.Candidate >= h.Tip.Round {
		return nil
	}
	if to, is := h.Server.Stats["rolled_back_to"].(int64); is && h.Roster.Stable != nil && to == h.Roster.Stable.Release {
		return nil
	}
	err := d.commit(&ledger.Entry{Kind: ledger.Tasks, Direction: ledger.Direction{Candidate: d.candidate()}})
	d.evaluator.tick()
	return err
}

func (d *Director) hasKept(release int64) bool {
	_, kept := d.history.Kept[release]
	return kept
}

// judge adds to an evaluation's result what follows from it. Scarce metrics decide nothing
// in a release's favour, since a broken model may leave most devices without a number.
func (d *Director) judge(result *ledger.Evaluated, scarce []string) {
	settings, stable := &d.env.Devices, d.history.Roster.Stable
	if rule := settings.Promotion; rule != nil && d.hasKept(result.Release) && (stable == nil || stable.Release < result.Release) {
		result.Verdict, result.Why = ledger.Passed, failure(rule, result.Metrics, scarce, stable)
		if result.Why != "" {
			result.Verdict = ledger.Failed
			result.RollBack = rule.OnFailure == devices.Rollback && stable != nil && d.hasKept(stable.Release)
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

func reaches(stop devices.Stop, metrics map[string]float64) bool {
	value, measured := metrics[stop.Metric]
	return stop.Metric != "" && measured && shortfall(stop.Better, value, stop.Reaches) <= 0
}

// hasStopped holds a history against today's settings, so raising them lets training go on.
func hasStopped(settings *devices.Settings, h *history.History) bool {
	switch stop := settings.Stop; {
	case stop.Rounds > 0 && h.Tip.Round >= stop.Rounds:
		return true
	case stop.Metric == "":
		return false
	case settings.Evaluation != nil:
		return h.Roster.Reached != nil && reaches(stop, h.Roster.Reached.Metrics)
	default:
		metrics := map[string]float64{}
		for _, leaf := range schemas.Flatten(h.Server.Metrics) {
			if value, isNumber := leaf.Value.(float64); isNumber {
				metrics[leaf.Path.String()] = value
			}
		}
		return reaches(stop, metrics)
	}
}
