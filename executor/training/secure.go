package training

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/fedstreamer/streamer/internal/format/masking"
	"github.com/fedstreamer/streamer/schemas"
)

// Task is what a task of secure aggregation takes from outside a rule's settings.
type Task struct {
	Name  string
	Model []schemas.Spec
	// Min, Goal and MaxStaleness are those of the rounds, and Discount says that stale updates get one.
	Min, Goal    int
	MaxStaleness int64
	Discount     bool
	// HelperKey is as helper.Keygen gives it. EnrolmentKey may be empty.
	HelperKey, EnrolmentKey string
}

// NewTask gives the file for Settings.Secure, which the helper and every device pin too.
func (r *Rule) NewTask(from Task) ([]byte, error) {
	if err := r.CheckSecure(); err != nil {
		return nil, err
	}
	task, err := r.taskOf(from)
	if err != nil {
		return nil, err
	}
	if task.HelperKey.UnmarshalText([]byte(from.HelperKey)) != nil || task.EnrolmentKey.UnmarshalText([]byte(from.EnrolmentKey)) != nil {
		return nil, errors.New("a key must be as `streamer helper keygen` or `streamer enrol keygen` prints it")
	}
	if err := task.Fit(); err != nil {
		return nil, err
	}
	data, err := json.MarshalIndent(task, "", "  ")
	return append(data, '\n'), err
}

// taskOf gives a task that lacks its keys, its ring and its step.
func (r *Rule) taskOf(from Task) (*masking.Task, error) {
	if from.Min < 2 {
		return nil, schemas.BadSetting("rounds.min", "must be at least 2 with secure aggregation, since the sum of one update is that update")
	}
	task := r.ownTerms()
	task.Name, task.MinBatch, task.MaxBatch = from.Name, from.Min, from.Goal
	task.MaxStaleness, task.Discount = from.MaxStaleness, from.Discount && from.MaxStaleness > 0
	var err error
	task.Variables, err = r.maskedVariables(from.Model)
	return task, err
}

// ownTerms gives the part of a task that follows from the settings.
func (r *Rule) ownTerms() *masking.Task {
	a := r.settings.Aggregate
	task := &masking.Task{Version: masking.Version, Clip: a.Clip.Norm, MaxWeight: 1, Privacy: r.taskPrivacy()}
	task.Uniform = a.Weighting == uniform || task.Privacy != nil
	if !task.Uniform {
		task.MaxWeight = *a.MaxWeight
	}
	return task
}

func (r *Rule) taskPrivacy() *masking.Privacy {
	p := r.settings.Privacy
	if p == nil {
		return nil
	}
	return &masking.Privacy{
		NoiseMultiplier: p.NoiseMultiplier, Epsilon: p.Epsilon, Delta: p.Delta, MaxParticipations: p.MaxParticipations, BLT: (*masking.BLT)(p.BLT),
	}
}

func (r *Rule) maskedVariables(model []schemas.Spec) (masked []masking.Variable, err error) {
	if len(model) == 0 {
		return nil, schemas.BadSetting("model.init", "is required with secure aggregation, since the task lists the model's variables")
	}
	for _, spec := range model {
		switch v := r.describe(spec); {
		case v.sync == schemas.SynchronizationNone:
		case !v.DType.IsFloat():
			return nil, schemas.BadSetting("model.variables", "%s holds %s, and only floating-point variables can be masked; "+
				"give it sync: none to keep the server's copy", quote(v.Name), v.DType)
		default:
			masked = append(masked, masking.Variable{Name: v.Name, Shape: append([]int{}, v.Shape...)})
		}
	}
	return masked, nil
}

// CheckTask says how the task of Settings.Secure differs from the one that NewTask would give. It
// leaves the keys alone, and the name if none is given.
func (r *Rule) CheckTask(from Task) error {
	want, err := r.taskOf(from)
	if err != nil {
		return err
	}
	pinned := r.task
	return firstDifference([]term{
		{"name", pinned.Name, cmp.Or(want.Name, pinned.Name)},
		{"variables", pinned.Variables, want.Variables}, {"min_batch", pinned.MinBatch, want.MinBatch}, {"max_batch", pinned.MaxBatch, want.MaxBatch},
		{"max_staleness", pinned.MaxStaleness, want.MaxStaleness}, {"discount", pinned.Discount, want.Discount},
	})
}

// term is a field of a task, as its file has it and as the settings would.
type term struct {
	name         string
	pinned, want any
}

func firstDifference(terms []term) error {
	for _, t := range terms {
		if !reflect.DeepEqual(t.pinned, t.want) {
			pinned, _ := json.Marshal(t.pinned)
			want, _ := json.Marshal(t.want)
			return schemas.BadSetting("secure.task", "has %s %.200s, but the settings give %.200s. A task never changes: put the settings back, "+
				"or make a new task with a new helper key", t.name, pinned, want)
		}
	}
	return nil
}

// pinTask reads Settings.Secure, and puts it in one spelling for the ledger.
func (r *Rule) pinTask() (err error) {
	if r.settings.Secure == nil {
		return nil
	}
	if r.task, err = masking.ParseTask(r.settings.Secure); err != nil {
		return schemas.BadSetting("secure.task", "%v", err)
	}
	// Other settings follow from privacy, so a difference there is named first.
	if err := cmp.Or(firstDifference([]term{{"privacy", r.task.Privacy, r.taskPrivacy()}}), r.CheckSecure()); err != nil {
		return err
	}
	if r.settings.Secure, err = json.Marshal(r.task); err != nil {
		return err
	}
	pinned, want := r.task, r.ownTerms()
	return firstDifference([]term{
		{"clip", pinned.Clip, want.Clip}, {"uniform", pinned.Uniform, want.Uniform},
		{"max_weight", pinned.MaxWeight, want.MaxWeight},
	})
}

// CheckSecure refuses the settings that need to see single updates. New calls it if there is a task.
func (r *Rule) CheckSecure() error {
	const hidden = "needs to see each update, and secure aggregation shows only their sum"
	switch a, p := r.settings.Aggregate, r.settings.Privacy; {
	case r.custom.aggregator != nil:
		return schemas.BadSetting("aggregate", "a custom Aggregator %s", hidden)
	case r.settings.Partial:
		return schemas.BadSetting("model.partial", "cannot be used with secure aggregation, since the sum of a variable that one client sent is that client's")
	case r.settings.LoRA != "":
		return schemas.BadSetting("model.lora", "%s; leave it out, and freeze A with sync: none", hidden)
	case p != nil && p.Metrics != nil:
		return schemas.BadSetting("privacy.metrics", "cannot be used with secure aggregation, since no metrics travel")
	case p != nil && p.BLT != nil && !p.BLT.HasBoundedNoise():
		return schemas.BadSetting("privacy.blt", "needs the sum of scale/decay to be at most 1 with secure aggregation, so that the noise fits the ring")
	case a.Method == "sum":
		return schemas.BadSetting("aggregate.method", "must be mean with secure aggregation, since devices apply their weights before they mask")
	case a.Method != "mean":
		return schemas.BadSetting("aggregate.method", "%s %s; use mean", a.Method, hidden)
	case a.Zero != nil:
		return schemas.BadSetting("aggregate.zero", "%s", hidden)
	case a.Clip == nil:
		return schemas.BadSetting("aggregate.clip", "is required with secure aggregation: set norm, to which each device clips its own change so that the sum fits the ring")
	case a.Clip.Adaptive:
		return schemas.BadSetting("aggregate.clip.adaptive", "%s; set a fixed norm, which devices apply", hidden)
	case a.MaxWeight == nil && a.Weighting != uniform && r.settings.Privacy == nil:
		return schemas.BadSetting("aggregate.max_weight", "is required with secure aggregation, since devices send their weights as shares of it; "+
			"set it near the largest weight, or set aggregate.weighting: uniform")
	}
	for i, v := range r.settings.Variables {
		switch {
		case v.Sync == schemas.SynchronizationOnRead:
			return schemas.BadSetting(fmt.Sprintf("model.variables.%d.sync", i), "on_read %s", hidden)
		case v.Sync != schemas.SynchronizationNone && v.Aggregation != nil && *v.Aggregation != schemas.AggregationMean:
			return schemas.BadSetting(fmt.Sprintf("model.variables.%d.aggregation", i), "must be mean with secure aggregation, which shows only the weighted sum of updates")
		}
	}
	return nil
}

// checkMasked refuses a model whose variables are not the task's.
func (r *Rule) checkMasked(model []schemas.Spec) error {
	if r.task == nil {
		return nil
	}
	want, err := r.maskedVariables(model)
	if err != nil {
		return err
	}
	return firstDifference([]term{{"variables", r.task.Variables, want}})
}

// Secure gives the task of Settings.Secure, or nil.
func (r *Rule) Secure() []byte { return slices.Clone(r.settings.Secure) }
