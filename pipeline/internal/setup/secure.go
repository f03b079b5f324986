package setup

import (
	"errors"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/internal/format/masking"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/schemas"
)

// ErrOnlyTheSum refuses a replay that needs single updates.
var ErrOnlyTheSum = errors.New("only the sum of a secure round's updates is known, so a replay can vary only the optimizer, under the round's own task")

type secureRule interface {
	Secure() []byte
	CheckTask(training.Task) error
}

// IsSecure reports whether a rule takes masked updates.
func IsSecure(rule executor.Rule) bool {
	secure, mayBe := rule.(secureRule)
	return mayBe && secure.Secure() != nil
}

// TaskOf is nil unless a rule takes masked updates.
func TaskOf(rule executor.Rule) (*masking.Task, error) {
	if !IsSecure(rule) {
		return nil, nil
	}
	return masking.ParseTask(rule.(secureRule).Secure())
}

// taskFor gives what a task takes from the rounds and the model.
func taskFor(settings rounds.Settings, model []schemas.Spec) training.Task {
	r := settings.WithDefaults()
	return training.Task{Model: model, Min: r.Min, Goal: r.Goal, MaxStaleness: r.MaxStaleness, Discount: r.Staleness == rounds.InverseSqrt}
}

// CheckSecure refuses a pipeline that cannot keep its task.
func (e *Env) CheckSecure() error {
	switch {
	case !IsSecure(e.Rule) && e.Helper.URL != "":
		return errors.New("a Helper needs a rule with a task, or updates would travel in the clear")
	case !IsSecure(e.Rule):
		return nil
	case e.Helper.URL == "" || e.Answers == nil:
		return errors.New("a rule with a task needs a Helper, and the store Answers")
	case e.Devices.Evaluation != nil:
		return schemas.BadSetting("evaluation", "cannot be used with secure aggregation, since each device's metrics would travel in the clear")
	}
	if err := e.Helper.Check(); err != nil {
		return err
	}
	return e.Rule.(secureRule).CheckTask(taskFor(e.Rounds, e.Model.Specs()))
}
