// Package optimizer holds the server optimizers, which turn a round's
// aggregate into a step of the model.
//
// With g the gradient, η the learning rate and t the number of the step:
//
//	m ← β₁m + (1−β₁)g        c = √(1−β₂ᵗ) / (1−β₁ᵗ)
//
//	name        state                           subtracted from w
//	sgd         a ← μa + g                      ηa, or η(g + μa) with nesterov
//	adam        v ← β₂v + (1−β₂)g²              ηcm / (√v + ε)
//	adamw       as adam                         as adam, plus ηλw
//	yogi        v ← v + (1−β₂)·sign(g²−v)·g²    ηcm / (√v + ε)
//	adagrad     v ← v + g²                      ηg / √(v + ε)
//	rmsprop     v ← β₂v + (1−β₂)g²              ηg / (√v + ε)
//	fedadam     as adam                         as adam, with t = round + 1
//	fedyogi     as yogi                         ηm / (√v + ε)
//	fedadagrad  as adagrad                      ηg / (√v + ε)
//
// The first six follow TensorFlow Federated and the last three Flower, each
// with its source's defaults. Results have the same bits on every CPU.
package optimizer

import (
	"encoding/json"
	"slices"
)

// Optimizer moves weights against a gradient. It keeps no state itself, and
// treats each element alone, so a tensor may be stepped slice by slice.
type Optimizer interface {
	// Settings is canonical JSON of all that shapes the results, with the
	// defaults filled in.
	Settings() []byte
	// Slots describes the state that the caller keeps for each element.
	Slots() []Slot
	// Step moves weights in place. The gradient is initial minus trained.
	// slots[i] holds the same elements of Slots()[i], and is updated in place.
	Step(at Progress, weights, gradient []float64, slots [][]float64)
}

// Slot is one number of state for each element of the model.
type Slot struct {
	Name    string
	Initial float64
}

// Progress says how far training has come. Both counts start at 1.
type Progress struct {
	// Step counts the steps taken, this one included. Skipped rounds take none.
	Step int64
	// Round is the round's number, which schedules follow.
	Round int64
}

// New makes a built-in optimizer. An impossible setting is a
// *schemas.SettingError, with its key inside the optimizer section.
func New(settings Settings) (Optimizer, error) {
	method, settings, err := settings.resolve()
	if err != nil {
		return nil, err
	}
	canonical, err := json.Marshal(settings)
	if err != nil {
		return nil, err
	}
	built := &builtin{
		method:    method,
		canonical: canonical,
		schedule:  settings.Schedule,
		parameters: parameters{
			rate:        *settings.LearningRate,
			momentum:    orZero(settings.Momentum),
			beta1:       orZero(settings.Beta1),
			beta2:       orZero(settings.Beta2),
			epsilon:     orZero(settings.Epsilon),
			weightDecay: orZero(settings.WeightDecay),
			nesterov:    settings.Nesterov,
		},
	}
	if built.momentum > 0 {
		built.method.slots, built.method.step = []Slot{{Name: "momentum"}}, stepMomentum
	}
	return built, nil
}

type builtin struct {
	parameters
	method    method
	schedule  *Schedule
	canonical []byte
}

func (b *builtin) Settings() []byte { return slices.Clone(b.canonical) }

func (b *builtin) Slots() []Slot { return slices.Clone(b.method.slots) }

func (b *builtin) Step(at Progress, weights, gradient []float64, slots [][]float64) {
	now := b.parameters
	if b.schedule != nil {
		now.rate = b.schedule.rateAt(at.Round, now.rate)
	}
	b.method.step(now, at, weights, gradient, slots)
}

func orZero(value *float64) float64 {
	if value == nil {
		return 0
	}
	return *value
}
