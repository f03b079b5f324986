// Package devices has the settings with which a pipeline directs its devices: which of
// them train and with what config, how releases are evaluated and promoted, and when
// training ends. It also has the Task that a device is given.
package devices

import (
	"encoding/json"
	"time"
)

// Settings direct the devices of a pipeline that trains. Each part is optional.
type Settings struct {
	// Select, unless nil, paces the devices, and rejects the updates of those that it has not chosen.
	Select *Selection `json:"select,omitempty"`
	// Config is any JSON, which the pipeline only carries to the devices.
	Config json.RawMessage `json:"config,omitempty"`
	// Schedule changes Config from some rounds on, which must rise.
	Schedule   []Change    `json:"schedule,omitempty"`
	Evaluation *Evaluation `json:"evaluation,omitempty"`
	// Promotion, unless nil, is the rule by which evaluated releases become the stable one.
	Promotion *Promotion `json:"promote,omitempty"`
	Stop      Stop       `json:"stop,omitzero"`
}

// Selection says how many devices are given a task, and which.
type Selection struct {
	// Extra is the fraction of a goal that is given out beyond it. The default is 0.3.
	Extra *float64 `json:"extra,omitempty"`
	// Timeout is how long a task is waited for, until another device gets its place.
	// The default is 10 minutes.
	Timeout time.Duration `json:"timeout_ns,omitempty"`
	// Where is a condition on the attributes that a device checks in with.
	Where string `json:"where,omitempty"`
}

// Change is merged over the config of the rounds before it: objects member by member,
// and anything else in place of what was there.
type Change struct {
	From   int64           `json:"from"`
	Config json.RawMessage `json:"config"`
}

// Evaluation has devices measure some releases.
type Evaluation struct {
	// Every evaluates the releases that are multiples of it, and the last. The default is 1.
	Every int64 `json:"every,omitempty"`
	// Goal, Min and Deadline count reports as those of a round count updates.
	Goal     int           `json:"goal"`
	Min      int           `json:"min,omitempty"`
	Deadline time.Duration `json:"deadline_ns,omitempty"`
	// Holdout is the fraction of devices that only evaluate. With 0, any device may do both.
	Holdout float64 `json:"holdout,omitempty"`
	// MaxWeight, if positive, is what a larger weight counts as.
	MaxWeight float64 `json:"max_weight,omitempty"`
	// Clamp bounds some metrics. With privacy only those are released, and the default is
	// from 0 to 1 for "accuracy" and the metrics of Promotion and Stop.
	Clamp []Range `json:"clamp,omitempty"`
}

// Range bounds each device's value of a metric.
type Range struct {
	Metric string  `json:"metric"`
	Min    float64 `json:"min"`
	Max    float64 `json:"max"`
}

// The values of Better and OnFailure.
const (
	Higher   = "higher"
	Lower    = "lower"
	Hold     = "hold"
	Rollback = "rollback"
)

// Promotion is the test that a release must pass to become the stable one.
type Promotion struct {
	Metric string `json:"metric"`
	// Better is "higher" (the default) or "lower".
	Better string `json:"better,omitempty"`
	// Bound, unless nil, is the worst value that passes.
	Bound *float64 `json:"bound,omitempty"`
	// MaxDrop, unless nil, is how much worse than the stable release's a value may be.
	MaxDrop *float64 `json:"max_drop,omitempty"`
	// OnFailure is "hold" (the default), or "rollback" to the stable release.
	OnFailure string `json:"on_failure,omitempty"`
}

// Stop ends training at whichever of its conditions is met first.
type Stop struct {
	// Rounds, if positive, is the last round.
	Rounds int64 `json:"rounds,omitempty"`
	// Metric, unless empty, is that of an evaluation, or with no Evaluation that of a round.
	Metric  string  `json:"metric,omitempty"`
	Reaches float64 `json:"reaches,omitempty"`
	// Better defaults to Promotion's for the same metric, and otherwise to "higher".
	Better string `json:"better,omitempty"`
}
