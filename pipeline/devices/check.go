package devices

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/internal/format/condition"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/schemas"
)

const (
	defaultExtra   = 0.3
	defaultTimeout = 10 * time.Minute
	maxExtra       = 100
	// maxConfig bounds the bytes of a config and its schedule together.
	maxConfig = 64 << 10
	// maxClamp keeps any sum of clamped values finite.
	maxClamp = 1e100
)

// Check reports a setting that is impossible, alone or in such rounds, as a *schemas.SettingError.
func (s Settings) Check(in rounds.Settings, private bool) error {
	if in.Mode == rounds.Window {
		return s.checkWindows()
	}
	return cmp.Or(s.Select.check(), s.checkConfig(), s.Evaluation.check(), s.checkPromotion(), s.checkStop(private))
}

func (s Settings) checkWindows() error {
	const why = "applies to training, and windows have no model"
	switch {
	case s.Select != nil || s.Config != nil || s.Schedule != nil:
		return schemas.BadSetting("devices", why)
	case s.Evaluation != nil:
		return schemas.BadSetting("evaluation", why)
	case s.Promotion != nil:
		return schemas.BadSetting("promote", why)
	case s.Stop.Metric != "":
		return schemas.BadSetting("stop.metric", why)
	default:
		return s.checkStop(false)
	}
}

func (s *Selection) check() error {
	switch {
	case s == nil:
		return nil
	case s.Extra != nil && !within(*s.Extra, 0, maxExtra):
		return schemas.BadSetting("devices.select.extra", "must be from 0 to %d, such as 0.3 for 30%% more tasks than the goal", maxExtra)
	case s.Timeout < 0:
		return schemas.BadSetting("devices.select.timeout", "must not be negative")
	case s.Where == "":
		return nil
	}
	if _, err := condition.Parse(s.Where); err != nil {
		return schemas.BadSetting("devices.select.where", "%.100q %v", s.Where, err)
	}
	return nil
}

func (s Settings) checkConfig() error {
	if s.Config != nil && !json.Valid(s.Config) {
		return schemas.BadSetting("devices.config", "is not JSON")
	}
	size, last := len(s.Config), int64(0)
	for i, change := range s.Schedule {
		if change.From <= last {
			return schemas.BadSetting(fmt.Sprintf("devices.schedule.%d.from", i), "must be a round after %d", last)
		}
		if !json.Valid(change.Config) {
			return schemas.BadSetting(fmt.Sprintf("devices.schedule.%d.config", i), "is not JSON")
		}
		size, last = size+len(change.Config), change.From
	}
	if size > maxConfig {
		return schemas.BadSetting("devices", "has %d bytes of JSON in its config and schedule, and the limit is %d", size, maxConfig)
	}
	return nil
}

func (e *Evaluation) check() error {
	switch {
	case e == nil:
		return nil
	case e.Every < 0:
		return schemas.BadSetting("evaluation.every", "must be at least 1")
	case e.Goal < 1:
		return schemas.BadSetting("evaluation.goal", "must be at least 1")
	case e.Min < 0 || e.Min > e.Goal:
		return schemas.BadSetting("evaluation.min", "must be from 1 to the goal, %d", e.Goal)
	case e.Deadline < 0:
		return schemas.BadSetting("evaluation.deadline", "must not be negative")
	case !within(e.Holdout, 0, 1) || e.Holdout == 1:
		return schemas.BadSetting("evaluation.holdout", "must be a fraction from 0 to below 1, such as 0.1")
	case !within(e.MaxWeight, 0, math.MaxFloat64):
		return schemas.BadSetting("evaluation.max_weight", "must be above zero")
	}
	for i, r := range e.Clamp {
		if r.Metric == "" || slices.ContainsFunc(e.Clamp[:i], r.sameMetric) {
			return schemas.BadSetting(fmt.Sprintf("evaluation.clamp.%d.metric", i), "%q is empty or listed twice", r.Metric)
		}
		if !within(r.Min, -maxClamp, maxClamp) || !within(r.Max, r.Min+1/maxClamp, maxClamp) || r.Max == r.Min {
			return schemas.BadSetting(fmt.Sprintf("evaluation.clamp.%d.max", i), "must be above min, and both within ±%g", maxClamp)
		}
	}
	return nil
}

func (r Range) sameMetric(other Range) bool { return r.Metric == other.Metric }

func (s Settings) checkPromotion() error {
	p := s.Promotion
	switch {
	case p == nil:
		return nil
	case p.Metric == "":
		return schemas.BadSetting("promote.metric", "is required: the metric of an evaluation that decides")
	case s.Evaluation == nil:
		return schemas.BadSetting("promote.metric", "needs an evaluation section, which measures it")
	case !slices.Contains([]string{"", Higher, Lower}, p.Better):
		return schemas.BadSetting("promote.better", "must be higher or lower, not %q", p.Better)
	case !slices.Contains([]string{"", Hold, Rollback}, p.OnFailure):
		return schemas.BadSetting("promote.on_failure", "must be hold or rollback, not %q", p.OnFailure)
	case p.Bound != nil && !isFinite(*p.Bound):
		return schemas.BadSetting("promote.bound", "must be a finite number")
	case p.MaxDrop != nil && !within(*p.MaxDrop, 0, math.MaxFloat64):
		return schemas.BadSetting("promote.max_drop", "must not be negative")
	default:
		return nil
	}
}

func (s Settings) checkStop(private bool) error {
	switch stop := s.Stop; {
	case stop.Rounds < 0:
		return schemas.BadSetting("stop.rounds", "must be at least 1")
	case !slices.Contains([]string{"", Higher, Lower}, stop.Better):
		return schemas.BadSetting("stop.better", "must be higher or lower, not %q", stop.Better)
	case !isFinite(stop.Reaches):
		return schemas.BadSetting("stop.reaches", "must be a finite number")
	case stop.Metric == "" && (stop.Reaches != 0 || stop.Better != ""):
		return schemas.BadSetting("stop.metric", "is required with reaches or better")
	case stop.Metric != "" && private && s.Evaluation == nil:
		return schemas.BadSetting("stop.metric", "needs an evaluation section, since a private round releases no metrics")
	case private && s.Evaluation != nil:
		return s.checkClamped()
	default:
		return nil
	}
}

// checkClamped refuses to decide by a metric that a private evaluation does not release.
func (s Settings) checkClamped() error {
	for _, metric := range s.decidingMetrics() {
		if clamp := s.Evaluation.Clamp; len(clamp) > 0 && !slices.ContainsFunc(clamp, Range{Metric: metric}.sameMetric) {
			return schemas.BadSetting("evaluation.clamp", "must list %q, since with privacy only clamped metrics are released", metric)
		}
	}
	return nil
}

func (s Settings) decidingMetrics() (metrics []string) {
	if s.Promotion != nil {
		metrics = append(metrics, s.Promotion.Metric)
	}
	if s.Stop.Metric != "" {
		metrics = append(metrics, s.Stop.Metric)
	}
	return metrics
}

func within(x, least, most float64) bool { return x >= least && x <= most }

func isFinite(x float64) bool { return within(x, -math.MaxFloat64, math.MaxFloat64) }

// WithDefaults fills in the settings that are zero. It shares no part that it changes.
func (s Settings) WithDefaults(private bool) Settings {
	if s.Select != nil {
		s.Select = &Selection{Extra: cmp.Or(s.Select.Extra, new(defaultExtra)), Timeout: s.Timeout(), Where: s.Select.Where}
	}
	if s.Promotion != nil {
		p := *s.Promotion
		p.Better, p.OnFailure = cmp.Or(p.Better, Higher), cmp.Or(p.OnFailure, Hold)
		if p.Metric == s.Stop.Metric {
			s.Stop.Better = cmp.Or(s.Stop.Better, p.Better)
		}
		s.Promotion = &p
	}
	if s.Stop.Metric != "" {
		s.Stop.Better = cmp.Or(s.Stop.Better, Higher)
	}
	if s.Evaluation != nil {
		e := *s.Evaluation
		e.Every, e.Min = cmp.Or(e.Every, 1), cmp.Or(e.Min, e.Goal)
		if private && len(e.Clamp) == 0 {
			e.Clamp = s.defaultClamp()
		}
		s.Evaluation = &e
	}
	return s
}

func (s Settings) defaultClamp() (ranges []Range) {
	metrics := append(s.decidingMetrics(), "accuracy")
	slices.Sort(metrics)
	for _, metric := range slices.Compact(metrics) {
		ranges = append(ranges, Range{Metric: metric, Max: 1})
	}
	return ranges
}
