package xla

import (
	"encoding/json"
	"math"

	"github.com/fedstreamer/streamer/executor/optimizer"
	"github.com/fedstreamer/streamer/internal/kernels"
	"github.com/fedstreamer/streamer/schemas"
)

// stepBlock is the only length that an optimizer is compiled for, so that every
// element meets the same instructions wherever a slice ends.
const stepBlock = 4 << 10

// compiledOptimizer is a built-in optimizer whose Step runs on XLA.
type compiledOptimizer struct {
	optimizer.Optimizer
	backend  *Backend
	settings optimizer.Settings
	// scheduled is plain SGD with the same rate and schedule.
	scheduled optimizer.Optimizer
	module    string
}

func newOptimizer(backend *Backend, settings optimizer.Settings) (*compiledOptimizer, error) {
	native, err := optimizer.New(settings)
	if err != nil {
		return nil, err
	}
	o := &compiledOptimizer{Optimizer: native, backend: backend}
	if err := json.Unmarshal(native.Settings(), &o.settings); err != nil {
		return nil, err
	}
	if o.scheduled, err = optimizer.New(optimizer.Settings{LearningRate: o.settings.LearningRate, Schedule: o.settings.Schedule}); err != nil {
		return nil, err
	}
	o.module, err = optimizerModule(o.settings, len(native.Slots()))
	return o, err
}

func (o *compiledOptimizer) Step(at optimizer.Progress, weights, gradient []float64, slots [][]float64) {
	vectors := append([][]float64{gradient, weights}, slots...)
	inputs := make([]schemas.Tensor, len(vectors), len(vectors)+1)
	inputs = append(inputs, view(o.rates(at)))
	for start := 0; start < len(weights); start += stepBlock {
		for i, vector := range vectors {
			inputs[i] = view(block(vector[start:]))
		}
		o.backend.runOrFail(o.module, inputs, inputs[1:len(vectors)])
		if len(weights)-start < stepBlock {
			for i := 1; i < len(vectors); i++ {
				copy(view(vectors[i][start:]).Data, inputs[i].Data)
			}
		}
	}
}

// block gives the first stepBlock values, or a padded copy if there are fewer.
func block(values []float64) []float64 {
	if len(values) >= stepBlock {
		return values[:stepBlock]
	}
	padded := make([]float64, stepBlock)
	copy(padded, values)
	return padded
}

// rates gives the round's learning rate, without and with the bias correction.
func (o *compiledOptimizer) rates(at optimizer.Progress) []float64 {
	rate := []float64{0}
	o.scheduled.Step(at, rate, []float64{-1}, nil)
	t := at.Step
	switch o.settings.Name {
	case "fedadam":
		t = at.Round + 1
	case "adam", "adamw", "yogi":
	default:
		return []float64{rate[0], rate[0]}
	}
	return append(rate, rate[0]*math.Sqrt(1-kernels.PowInt(*o.settings.Beta2, t))/(1-kernels.PowInt(*o.settings.Beta1, t)))
}

// optimizerModule writes the formulas of package optimizer as a function from
// gradient, weights, slots and rates to weights and slots.
func optimizerModule(s optimizer.Settings, slotCount int) (string, error) {
	m := newModule(stepBlock)
	g, w, slots := m.vectorArgument(), m.vectorArgument(), make([]value, slotCount)
	for i := range slots {
		slots[i] = m.vectorArgument()
	}
	rates := m.argument(schemas.Float64, 2)
	rate, correctedRate, square := m.spread(rates, 0, 2), m.spread(rates, 1, 2), m.mul(g, g)

	times := func(factor float64, x value) value { return m.mul(m.constant(factor), x) }
	average := func(past, latest value, decay float64) value {
		return m.add(times(decay, past), times(1-decay, latest))
	}
	normalized := func(direction, second value) value {
		return m.div(m.mul(correctedRate, direction), m.add(m.sqrt(second), m.constant(*s.Epsilon)))
	}

	var change value
	switch s.Name {
	case "sgd":
		direction := g
		if slotCount > 0 {
			slots[0] = m.add(times(*s.Momentum, slots[0]), g)
			direction = slots[0]
			if s.Nesterov {
				direction = m.add(g, times(*s.Momentum, slots[0]))
			}
		}
		change = m.mul(rate, direction)
	case "adam", "adamw", "fedadam":
		slots[0], slots[1] = average(slots[0], g, *s.Beta1), average(slots[1], square, *s.Beta2)
		change = normalized(slots[0], slots[1])
		if s.WeightDecay != nil {
			change = m.add(change, m.mul(times(*s.WeightDecay, rate), w))
		}
	case "yogi", "fedyogi":
		second, move := slots[1], times(1-*s.Beta2, square)
		slots[0] = average(slots[0], g, *s.Beta1)
		slots[1] = m.ifGreater(square, second, m.add(second, move), m.ifGreater(second, square, m.sub(second, move), second))
		change = normalized(slots[0], slots[1])
	case "adagrad":
		slots[0] = m.add(slots[0], square)
		change = m.div(m.mul(rate, g), m.sqrt(m.add(slots[0], m.constant(*s.Epsilon))))
	case "fedadagrad":
		slots[0] = m.add(slots[0], square)
		change = normalized(g, slots[0])
	case "rmsprop":
		slots[0] = average(slots[0], square, *s.Beta2)
		change = normalized(g, slots[0])
	default:
		return "", schemas.BadSetting("name", "the xla backend does not have %s", s.Name)
	}
	return m.text(append([]value{m.sub(w, change)}, slots...)...), nil
}
