// Package training is the configured rule: it checks updates against the
// model, bounds and aggregates them, and steps the model with an optimizer.
package training

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/internal/setting"
	"github.com/fedstreamer/streamer/executor/optimizer"
	"github.com/fedstreamer/streamer/internal/format/masking"
	"github.com/fedstreamer/streamer/schemas"
)

// Rule is an executor.Rule. It never changes, and is safe for concurrent use.
type Rule struct {
	settings  Settings
	custom    plugins
	canonical []byte
	optimizer optimizer.Optimizer
	slots     []optimizer.Slot
	// aggregator is set if the method needs every update. Otherwise method is.
	aggregator preparer
	method     schemas.VariableAggregation
	// replaces is set if the aggregate is the next model. Taking it as it is
	// avoids the rounding in w − (w − aggregate).
	replaces bool
	// task is nil unless updates are masked.
	task *masking.Task
}

// Option adds your own code to a Rule.
type Option func(*plugins)

type plugins struct {
	optimizer  optimizer.Optimizer
	aggregator Aggregator
}

// WithOptimizer takes the place of Settings.Optimizer.
func WithOptimizer(o optimizer.Optimizer) Option { return func(p *plugins) { p.optimizer = o } }

// WithAggregator takes the place of Settings.Aggregate.Method.
func WithAggregator(a Aggregator) Option { return func(p *plugins) { p.aggregator = a } }

// record is the form of Rule.Settings.
type record struct {
	Settings
	CustomOptimizer  json.RawMessage `json:"custom_optimizer,omitempty"`
	CustomAggregator json.RawMessage `json:"custom_aggregator,omitempty"`
}

// New makes a rule. An impossible setting is a *schemas.SettingError.
func New(settings Settings, options ...Option) (*Rule, error) {
	var custom plugins
	for _, option := range options {
		option(&custom)
	}
	return newRule(settings, custom)
}

func newRule(settings Settings, custom plugins) (_ *Rule, err error) {
	r := &Rule{custom: custom}
	if r.settings, err = settings.complete(); err != nil {
		return nil, err
	}
	if err := r.chooseOptimizer(); err != nil {
		return nil, err
	}
	if err := r.chooseMethod(); err != nil {
		return nil, err
	}
	if err := cmp.Or(r.pinTask(), r.checkPartial(), r.checkLoRA()); err != nil {
		return nil, err
	}
	recorded := record{Settings: r.settings}
	if recorded.CustomOptimizer, err = pluginSettings(custom.optimizer); err != nil {
		return nil, schemas.BadSetting("optimizer", "%v", err)
	}
	if recorded.CustomAggregator, err = pluginSettings(custom.aggregator); err != nil {
		return nil, schemas.BadSetting("aggregate", "%v", err)
	}
	if r.canonical, err = json.Marshal(recorded); err != nil {
		return nil, fmt.Errorf("recording the settings: %w", err)
	}
	return r, nil
}

func (r *Rule) chooseOptimizer() (err error) {
	if r.custom.optimizer != nil {
		if r.settings.Optimizer != (optimizer.Settings{}) {
			return schemas.BadSetting("optimizer", "must be left out when WithOptimizer is given")
		}
		r.optimizer, r.slots = r.custom.optimizer, r.custom.optimizer.Slots()
		return nil
	}
	if r.optimizer, err = optimizer.New(r.settings.Optimizer); err != nil {
		return setting.Under("optimizer", err)
	}
	var filled optimizer.Settings
	if err := json.Unmarshal(r.optimizer.Settings(), &filled); err != nil {
		return schemas.BadSetting("optimizer", "%v", err)
	}
	r.settings.Optimizer, r.slots = filled, r.optimizer.Slots()
	constant := filled.Schedule == nil || (filled.Schedule.Name == "constant" && filled.Schedule.WarmupRounds == 0)
	r.replaces = r.settings.Updates == values && filled.Name == "sgd" && len(r.slots) == 0 && *filled.LearningRate == 1 && constant
	return nil
}

func (r *Rule) chooseMethod() error {
	switch a := r.settings.Aggregate; {
	case r.custom.aggregator != nil && a.Method != "mean":
		return schemas.BadSetting("aggregate.method", "must be left out when WithAggregator is given")
	case r.custom.aggregator != nil && r.settings.Privacy != nil:
		return schemas.BadSetting("privacy", "a custom Aggregator has no private form")
	case r.custom.aggregator != nil:
		r.aggregator = r.custom.aggregator
	case a.Method == methodMedian:
		r.aggregator = trimmedMean{trim: 0.5}
	case a.Method == methodTrimmedMean:
		r.aggregator = trimmedMean{trim: *a.Trim}
	case a.Method == methodKrum:
		r.aggregator = krum{byzantine: a.Byzantine, keep: a.Keep}
	default:
		return r.method.UnmarshalText([]byte(a.Method))
	}
	return nil
}

// pluginSettings gives a plugin's settings as they read back from a record, or
// nil if there is no plugin.
func pluginSettings(plugin interface{ Settings() []byte }) ([]byte, error) {
	if plugin == nil {
		return nil, nil
	}
	recorded, err := json.Marshal(json.RawMessage(plugin.Settings()))
	if err != nil {
		return nil, fmt.Errorf("the Settings of %T are not JSON: %w", plugin, err)
	}
	return recorded, nil
}

// CheckRounds is Settings.CheckRounds for the rule's settings. A pipeline calls
// it before it starts.
func (r *Rule) CheckRounds(fewest, goal int, async bool) error {
	return r.settings.CheckRounds(fewest, goal, async)
}

// Settings is canonical JSON, with the defaults filled in.
func (r *Rule) Settings() []byte { return bytes.Clone(r.canonical) }

// WithSettings gives the rule that had those Settings. If that one had an
// optimizer or aggregator of your own, this one must have the same.
func (r *Rule) WithSettings(recorded []byte) (executor.Rule, error) {
	if bytes.Equal(recorded, r.canonical) {
		return r, nil
	}
	var old record
	decoder := json.NewDecoder(bytes.NewReader(recorded))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&old); err != nil {
		return nil, fmt.Errorf("the recorded settings are from another rule or a newer version: %w", err)
	}
	var custom plugins
	if old.CustomOptimizer != nil {
		if err := checkPlugin("optimizer", r.custom.optimizer, old.CustomOptimizer); err != nil {
			return nil, err
		}
		custom.optimizer = r.custom.optimizer
	}
	if old.CustomAggregator != nil {
		if err := checkPlugin("aggregator", r.custom.aggregator, old.CustomAggregator); err != nil {
			return nil, err
		}
		custom.aggregator = r.custom.aggregator
	}
	rule, err := newRule(old.Settings, custom)
	if err != nil {
		return nil, fmt.Errorf("the recorded settings: %w", err)
	}
	return rule, nil
}

func checkPlugin(kind string, plugin interface{ Settings() []byte }, recorded []byte) error {
	own, err := pluginSettings(plugin)
	if err == nil && !bytes.Equal(own, recorded) {
		err = fmt.Errorf("the round was folded by a custom %s with settings %s, which this program does not have", kind, recorded)
	}
	return err
}

// Form gives the round that follows a state.
func (r *Rule) Form(previous executor.State, round int64) (executor.Form, error) {
	s, ok := previous.(*state)
	if !ok {
		return nil, fmt.Errorf("%T is not the state of a training rule", previous)
	}
	if s.rule != r {
		restored, err := r.Restore(s.Save())
		if err != nil {
			return nil, err
		}
		s = restored.(*state)
	}
	f := &form{
		state: s, round: round, arithmetic: executor.Arithmetic{Version: executor.ArithmeticVersion},
		zero: newThreshold(r.settings.Aggregate.Zero, s.zeroEstimate),
		clip: newThreshold(r.settings.Aggregate.Clip, s.clipEstimate),
	}
	switch {
	case r.task != nil:
		return newSecureForm(f), nil
	case r.settings.Privacy != nil:
		return newPrivateForm(f), nil
	default:
		return f, nil
	}
}
