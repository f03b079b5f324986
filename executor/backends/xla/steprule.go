package xla

import (
	"errors"
	"fmt"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/schemas"
)

// stepRule folds with a training rule whose optimizer only notes the gradients,
// and then gives them all to the step. Between rounds the state belongs to a
// rule with plain SGD, which keeps no gradients.
type stepRule struct {
	*rule
	noting *training.Rule
}

func newStepRule(plain *rule, settings training.Settings) (executor.Rule, error) {
	noting, err := training.New(settings, training.WithOptimizer(gradientNoter{}))
	if err != nil {
		return nil, err
	}
	return &stepRule{plain, noting}, nil
}

func (r *stepRule) Infer(first *schemas.Update) ([]schemas.Spec, error) {
	specs, err := r.rule.Infer(first)
	if err != nil {
		return nil, err
	}
	if _, err := r.Start(schemas.ZeroModel(specs)); err != nil {
		return nil, schemas.Reject(schemas.ReasonSchema, "%v", err)
	}
	return specs, nil
}

func (r *stepRule) Start(model schemas.Model) (executor.State, error) {
	plain, err := r.rule.Start(model)
	if err != nil {
		return nil, err
	}
	return r.fit(plain, stepMemory{})
}

func (r *stepRule) Restore(saved any) (executor.State, error) {
	plain, err := r.rule.Restore(saved)
	if err != nil {
		return nil, err
	}
	memory, err := restoreMemory(saved)
	if err != nil {
		return nil, err
	}
	return r.fit(plain, memory)
}

// fit checks a state against the step. Without the step it only carries it.
func (r *stepRule) fit(plain executor.State, memory stepMemory) (executor.State, error) {
	step := r.step()
	if step == nil {
		return &stepState{plain, memory}, nil
	}
	noted, err := r.noting.Restore(plain.Save())
	if err != nil {
		return nil, err
	}
	trainable, _, err := readNoted(noted)
	if err != nil {
		return nil, err
	}
	if err := step.checkModel(trainable); err != nil {
		return nil, err
	}
	if memory, err = step.adopt(memory); err != nil {
		return nil, err
	}
	return &stepState{plain, memory}, nil
}

func (r *stepRule) Form(state executor.State, round int64) (executor.Form, error) {
	if err := r.checkCanFold(); err != nil {
		return nil, err
	}
	before, ok := state.(*stepState)
	if !ok {
		return nil, fmt.Errorf("%T is not the state of a rule with a StableHLO step", state)
	}
	form, err := r.noting.Form(before.State, round)
	if err != nil {
		return nil, err
	}
	return &stepForm{r.have.backend.summing(form), r, before, round}, nil
}

type stepForm struct {
	*summingForm
	rule   *stepRule
	before *stepState
	round  int64
}

func (f *stepForm) Update(report any, totals executor.Totals) (executor.Result, error) {
	result, err := f.summingForm.Update(report, totals)
	if err != nil {
		return executor.Result{}, err
	}
	noted := result.State
	result.State = f.before
	if result.Stats["skipped"] != nil {
		return result, nil
	}
	switch next, err := f.takeStep(noted); {
	case errors.Is(err, errNonFinite):
		result.Stats["skipped"] = training.SkippedNonFinite
	case err != nil:
		return executor.Result{}, err
	default:
		result.State = next
	}
	return result, nil
}

func (f *stepForm) takeStep(noted executor.State) (executor.State, error) {
	trainable, gradients, err := readNoted(noted)
	if err != nil {
		return nil, err
	}
	stepped, memory, err := f.rule.step().run(trainable, gradients, f.before.memory, f.round)
	if err != nil {
		return nil, err
	}
	plain, err := f.rule.rule.Restore(saveWith(noted, stepped))
	if err != nil {
		return nil, err
	}
	return &stepState{plain, memory}, nil
}
