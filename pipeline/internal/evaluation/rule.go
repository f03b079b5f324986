// Package evaluation is the arithmetic of an evaluation: the mean of the metrics that
// devices report of a release, clamped and noised if that is private.
package evaluation

import (
	"encoding/json"
	"fmt"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/pipeline/devices"
	"github.com/fedstreamer/streamer/schemas"
)

// Rule is an executor.Rule with no state.
type Rule struct{ settings settings }

type settings struct {
	MaxWeight float64           `json:"max_weight,omitempty"`
	Clamp     []devices.Range   `json:"clamp,omitempty"`
	Privacy   *privacy.Settings `json:"privacy,omitempty"`
	// Missing has what some private metrics count as in a report that lacks them, from −1 to 1.
	Missing map[string]float64 `json:"missing,omitempty"`
}

var _ privacy.Rule = (*Rule)(nil)

// New takes settings that have their defaults, and the pipeline's privacy or nil.
func New(from *devices.Settings, private *privacy.Settings) *Rule {
	r := &Rule{settings{MaxWeight: from.Evaluation.MaxWeight, Clamp: from.Evaluation.Clamp, Privacy: private}}
	if private == nil {
		return r
	}
	// Evaluations are not summed, so their noise is independent whatever that of the rounds is.
	r.settings.Privacy = new(*private)
	r.settings.Privacy.BLT, r.settings.Privacy.Laplace = nil, false
	// A private result cannot tell how many reports lacked a metric, so those that decide count as their worst.
	worst := map[string]float64{devices.Higher: -1, devices.Lower: 1}
	r.settings.Missing = map[string]float64{}
	if stop := from.Stop; stop.Metric != "" {
		r.settings.Missing[stop.Metric] = worst[stop.Better]
	}
	if rule := from.Promotion; rule != nil {
		r.settings.Missing[rule.Metric] = worst[rule.Better]
	}
	return r
}

// Recorded gives the rule that had those Settings.
func Recorded(recorded []byte) (*Rule, error) {
	r := new(Rule)
	if err := json.Unmarshal(recorded, &r.settings); err != nil {
		return nil, fmt.Errorf("the recorded settings: %w", err)
	}
	return r, nil
}

// Settings implements executor.Rule.
func (r *Rule) Settings() []byte {
	// Checked settings are finite, and so always encode.
	text, _ := json.Marshal(r.settings)
	return text
}

// WithSettings implements executor.Rule.
func (*Rule) WithSettings(recorded []byte) (executor.Rule, error) { return Recorded(recorded) }

// Privacy implements privacy.Rule.
func (r *Rule) Privacy() *privacy.Settings { return r.settings.Privacy }

// Infer implements executor.Rule.
func (*Rule) Infer(*schemas.Update) ([]schemas.Spec, error) { return nil, nil }

// Start implements executor.Rule.
func (*Rule) Start(schemas.Model) (executor.State, error) { return noState{}, nil }

// Restore implements executor.Rule.
func (*Rule) Restore(any) (executor.State, error) { return noState{}, nil }

// Form implements executor.Rule.
func (r *Rule) Form(executor.State, int64) (executor.Form, error) {
	if r.settings.Privacy != nil {
		return &privateForm{settings: r.settings}, nil
	}
	return form{settings: r.settings}, nil
}

type noState struct{}

func (noState) Specs() []schemas.Spec { return nil }
func (noState) Model() map[string]any { return nil }
func (noState) Save() any             { return nil }
