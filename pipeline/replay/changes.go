package replay

import (
	"math"
	"slices"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/internal/format/compact"
	"github.com/fedstreamer/streamer/internal/kernels"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/schemas"
)

// changes reads updates as changes to a model's trainable variables, laid end to end.
type changes struct {
	variables []schemas.Spec
	// products follow the variables, in the place of their factors.
	products []product
	kind     string
	// model is the one before the round, and change is scratch for one update.
	model, change []float64
	// directions sums the updates' unit vectors.
	directions, aggregate []float64
}

func newChanges(rule executor.Rule, specs []schemas.Spec, before schemas.Model, seed uint64) *changes {
	kind, asValues := setup.Expects(rule, specs)
	c := &changes{kind: kind}
	if setup.Instructions(rule).LoRA != "" {
		c.products = findProducts(specs, seed)
	}
	for _, spec := range specs {
		isFactor := slices.ContainsFunc(c.products, func(p product) bool { return spec.Name == p.a || spec.Name == p.b })
		if spec.DType.IsFloat() && !isFactor && !slices.Contains(asValues, spec.Name) {
			c.variables = append(c.variables, spec)
		}
	}
	c.model = c.flatten(nil, func(name string, _ int) schemas.Tensor { return before[name] }, nil)
	c.directions = make([]float64, len(c.model))
	return c
}

// flatten takes a variable that is missing from a fallback, or else as zero.
func (c *changes) flatten(into []float64, find func(name string, length int) schemas.Tensor, fallback []float64) []float64 {
	into = into[:0]
	for _, spec := range c.variables {
		start, length := len(into), schemas.Tensor{Shape: spec.Shape}.Len()
		into = append(into, make([]float64, length)...)
		if tensor := find(spec.Name, length); tensor.Data != nil && tensor.Len() == length {
			kernels.Widen(into[start:], tensor.DType, tensor.Data)
		} else if fallback != nil {
			copy(into[start:], fallback[start:])
		}
	}
	for _, p := range c.products {
		start := len(into)
		into = append(into, make([]float64, p.outputs*p.width())...)
		if !p.sketch(into[start:], find(p.a, 0), find(p.b, 0)) && fallback != nil {
			copy(into[start:], fallback[start:])
		}
	}
	return into
}

// read leaves an update's change in c.change as a unit vector, and gives its norm.
func (c *changes) read(update *schemas.Update) float64 {
	var origin []float64
	if c.kind != "deltas" && c.kind != "gradients" {
		origin = c.model
	}
	c.change = c.flatten(c.change, func(name string, length int) schemas.Tensor {
		if at, sent := slices.BinarySearch(update.Columns.Variables, name); sent {
			return update.Variables[at].Tensor
		}
		if columns := compact.Find(update.Columns.Variables, name); columns.Kind != compact.Dense {
			// The update was admitted, so it is sound.
			whole, _ := columns.Expand(update.Variables, length)
			return whole
		}
		return schemas.Tensor{}
	}, origin)
	for i := range c.change {
		if origin != nil {
			c.change[i] -= origin[i]
		} else if c.kind == "gradients" {
			c.change[i] = -c.change[i]
		}
	}
	return normalize(c.change)
}

// normalize scales a vector to length 1, and gives the length that it had. One that is
// not finite becomes zero, as a private round counts it.
func normalize(vector []float64) float64 {
	norm := math.Sqrt(dot(vector, vector))
	if !(norm > 0 && norm <= math.MaxFloat64) {
		clear(vector)
		return 0
	}
	for i := range vector {
		vector[i] /= norm
	}
	return norm
}

func dot(a, b []float64) (sum float64) {
	for i := range a {
		sum += a[i] * b[i]
	}
	return sum
}

func (c *changes) addDirection(update *schemas.Update) {
	c.read(update)
	kernels.Add(c.directions, c.change)
}

// setAggregate takes the model that plain steps lead to, and gives the norm of its change.
func (c *changes) setAggregate(after schemas.Model) float64 {
	c.aggregate = c.flatten(nil, func(name string, _ int) schemas.Tensor { return after[name] }, c.model)
	for i := range c.aggregate {
		c.aggregate[i] -= c.model[i]
	}
	return normalize(c.aggregate)
}

func (c *changes) measure(update *schemas.Update) ExplainedUpdate {
	norm, along, others := c.read(update), 0.0, 0.0
	for i, own := range c.change {
		rest := c.directions[i] - own
		along, others = along+own*rest, others+rest*rest
	}
	measured := ExplainedUpdate{Norm: norm, Cosine: min(max(dot(c.change, c.aggregate), -1), 1)}
	// Less than this is what rounding leaves of directions that cancel.
	const residue = 1e-18
	if others > residue {
		measured.Agreement = min(max(along/math.Sqrt(others), -1), 1)
	}
	return measured
}

// scoreOddness measures from medians, which the odd updates cannot drag along. The floors
// keep a round of near twins from making much of small differences.
func scoreOddness(updates []ExplainedUpdate) {
	const tiny, normFloor, weightFloor, cosineFloor = 1e-300, 0.15, 0.5, 0.1
	score := func(value func(*ExplainedUpdate) float64, floor float64, oddness func(deviation float64) float64) {
		values := make([]float64, len(updates))
		for i := range updates {
			values[i] = value(&updates[i])
		}
		middle, distances := median(values), make([]float64, len(values))
		for i, x := range values {
			distances[i] = math.Abs(x - middle)
		}
		// The factor makes it the standard deviation of normal values.
		spread := max(1.4826*median(distances), floor)
		for i, x := range values {
			updates[i].Oddness = max(updates[i].Oddness, oddness((x-middle)/spread))
		}
	}
	// A change that is too small only wastes a place, so it never outranks one that does harm.
	const mostForSmall = 4
	score(func(u *ExplainedUpdate) float64 { return math.Log(u.Norm + tiny) }, normFloor, func(z float64) float64 { return max(z, min(-z, mostForSmall)) })
	score(func(u *ExplainedUpdate) float64 { return math.Log(u.Weight + tiny) }, weightFloor, func(z float64) float64 { return z })
	score(func(u *ExplainedUpdate) float64 { return u.Agreement }, cosineFloor, func(z float64) float64 { return -z })
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
