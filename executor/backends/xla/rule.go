package xla

import (
	"bytes"
	"encoding/json"
	"fmt"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/backends/xla/internal/device"
	"github.com/fedstreamer/streamer/executor/internal/setting"
	"github.com/fedstreamer/streamer/executor/optimizer"
	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/schemas"
)

// recordVersion changes whenever the built-in modules would give other bits.
const recordVersion = 1

// record is the form of a rule's Settings.
type record struct {
	XLA provenance `json:"xla"`
	// Training is the Settings of the native rule that computes the same.
	Training json.RawMessage `json:"training"`
}

type provenance struct {
	Version int    `json:"version"`
	Plugin  string `json:"plugin"`
	Step    string `json:"step_sha256,omitempty"`
}

// Rule gives the training rule with those settings, with its float sums and its
// optimizer on XLA. A step, if not nil, takes the optimizer's place.
//
// The rule's Settings say that XLA ran, and it folds rounds that were recorded
// without XLA as they were folded then. So give it an ordinary executor.Factory.
// An impossible setting is a *schemas.SettingError.
func (b *Backend) Rule(settings training.Settings, step *Step) (executor.Rule, error) {
	recorded := provenance{Version: recordVersion, Plugin: b.device.Describe()}
	if step != nil {
		recorded.Step = step.hash
	}
	return resources{b, step}.newRule(settings, recorded)
}

// Recognizing gives a rule that acts as native does, but can take over from a
// state that XLA made. If it has to fold a round of XLA's, it says what is missing.
func Recognizing(native *training.Rule) executor.Rule { return recognizing{native} }

type recognizing struct{ *training.Rule }

func (r recognizing) WithSettings(recorded []byte) (executor.Rule, error) {
	if !ranOnXLA(recorded) {
		return r.Rule.WithSettings(recorded)
	}
	return resources{}.recordedRule(recorded)
}

func ranOnXLA(settings []byte) bool {
	var marked struct{ XLA json.RawMessage }
	return json.Unmarshal(settings, &marked) == nil && marked.XLA != nil
}

// resources is what this process has for folding. Either may be nil. A rule
// that lacks what it needs can still restore and save a state.
type resources struct {
	backend *Backend
	step    *Step
}

func (have resources) recordedRule(settings []byte) (executor.Rule, error) {
	plain, err := training.New(training.Settings{})
	if err != nil {
		return nil, err
	}
	if !ranOnXLA(settings) {
		return plain.WithSettings(settings)
	}
	var old record
	var trainingSettings training.Settings
	err = decodeStrictly(settings, &old)
	if err == nil {
		err = decodeStrictly(old.Training, &trainingSettings)
	}
	if err != nil {
		return nil, fmt.Errorf("the recorded XLA settings are damaged or from a newer version: %s", oneLine(err))
	}
	return have.newRule(trainingSettings, old.XLA)
}

func decodeStrictly(data []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	return decoder.Decode(into)
}

// rule is a training rule whose forms run on XLA.
type rule struct {
	executor.Rule
	have      resources
	recorded  provenance
	canonical []byte
}

// CheckRounds is that of the training rule, which embedding an interface hides.
func (r *rule) CheckRounds(fewest, goal int, async bool) error {
	return r.Rule.(*training.Rule).CheckRounds(fewest, goal, async)
}

// Expects is likewise that of the training rule.
func (r *rule) Expects(model []schemas.Spec) (updates string, asValues []string) {
	return r.Rule.(*training.Rule).Expects(model)
}

// Instructions are likewise those of the training rule.
func (r *rule) Instructions() schemas.Instructions { return r.Rule.(*training.Rule).Instructions() }

func (have resources) newRule(settings training.Settings, recorded provenance) (executor.Rule, error) {
	if settings.Privacy != nil {
		// The guarantee rests on the native arithmetic, bit for bit.
		return nil, schemas.BadSetting("privacy", "the xla backend has no private form; use executor.backend: native")
	}
	native, err := training.New(settings)
	if err != nil {
		return nil, err
	}
	plain := settings
	plain.Optimizer = optimizer.Settings{}
	plainRule, err := training.New(plain)
	if err != nil {
		return nil, err
	}
	optimizes := !bytes.Equal(native.Settings(), plainRule.Settings())
	r := &rule{Rule: native, have: have, recorded: recorded}
	if r.canonical, err = json.Marshal(record{recorded, native.Settings()}); err != nil {
		return nil, err
	}
	switch {
	case recorded.Step != "" && optimizes:
		return nil, schemas.BadSetting("optimizer", "must be left out, since the StableHLO step takes its place")
	case recorded.Step != "" && settings.Partial:
		return nil, schemas.BadSetting("model.partial", "cannot be used with a StableHLO step, which moves every variable")
	case recorded.Step != "" && settings.LoRA != "":
		return nil, schemas.BadSetting("model.lora", "cannot be used with a StableHLO step, whose state would not follow the factors as they turn")
	case recorded.Step != "":
		return newStepRule(r, plain)
	case optimizes || (settings.Updates != "" && settings.Updates != "values"):
		compiled, err := newOptimizer(have.backend, settings.Optimizer)
		if err != nil {
			return nil, setting.Under("optimizer", err)
		}
		if r.Rule, err = training.New(plain, training.WithOptimizer(compiled)); err != nil {
			return nil, err
		}
	}
	// In the remaining case the aggregate is the next model, and no optimizer runs.
	return r, nil
}

func (r *rule) Settings() []byte { return bytes.Clone(r.canonical) }

func (r *rule) WithSettings(recorded []byte) (executor.Rule, error) {
	return r.have.recordedRule(recorded)
}

func (r *rule) Form(state executor.State, round int64) (executor.Form, error) {
	if err := r.checkCanFold(); err != nil {
		return nil, err
	}
	form, err := r.Rule.Form(state, round)
	if err != nil {
		return nil, err
	}
	return r.have.backend.summing(form), nil
}

func (r *rule) checkCanFold() error {
	ran := fmt.Sprintf("the round ran on XLA (%s)", r.recorded.Plugin)
	switch {
	case r.have.backend == nil && !device.Built:
		return fmt.Errorf("%s, so computing it again needs executor.backend: xla, and %w", ran, ErrNotBuilt)
	case r.have.backend == nil:
		return fmt.Errorf("%s, so computing it again needs executor.backend: xla", ran)
	case r.recorded.Version != recordVersion:
		return fmt.Errorf("%s with version %d of the backend, and this is version %d: use the Streamer that wrote it", ran, r.recorded.Version, recordVersion)
	case r.recorded.Step != "" && r.step() == nil:
		return fmt.Errorf("%s with a step whose SHA-256 is %s: set executor.step to that file", ran, r.recorded.Step)
	}
	return r.have.backend.check()
}

// step is nil unless this process has the step that the rule records.
func (r *rule) step() *Step {
	if step := r.have.step; step != nil && step.hash == r.recorded.Step {
		return step
	}
	return nil
}
