package simulation

import (
	"math"
	"slices"

	"github.com/fedstreamer/streamer/schemas"
)

// server is the oracle's model and optimizer, in plain arithmetic from the manual.
type server struct {
	w, m, v   []float64
	optimizer string
	steps     float64
	// The elements from addedFrom on came after that many steps.
	addedFrom  int
	addedAfter float64
	// estimate is adaptive clipping's, or 0.
	estimate float64
	// stepsOf counts each variable's own steps, if updates may be partial.
	stepsOf map[string]float64
}

// adopt gives a copy, which keeps what new settings still use and starts the rest afresh.
func (s server) adopt(c settings) server {
	if s.optimizer != c.optimizer {
		s = server{w: s.w, m: make([]float64, len(s.w)), v: make([]float64, len(s.w)), optimizer: c.optimizer, estimate: s.estimate}
	}
	s.w, s.m, s.v = slices.Clone(s.w), slices.Clone(s.m), slices.Clone(s.v)
	if c.clip == 0 || !c.adaptive {
		s.estimate = 0
	} else if s.estimate == 0 {
		s.estimate = c.clip
	}
	return s
}

func totalWeight(rows []row) (total float64) {
	for _, r := range rows {
		total += r.weight
	}
	return total
}

func (s server) after(e *entry, rows []row) server {
	c := e.settings
	s = s.adopt(c)
	if e.Cause == "abandoned" || totalWeight(rows) == 0 {
		return s
	}
	threshold := c.clip
	if s.estimate > 0 {
		threshold = s.estimate
	}
	changes := make([][]float64, len(s.w))
	within := 0.0
	for _, r := range rows {
		change, clipped := s.contribution(e, r, threshold)
		if !clipped {
			within++
		}
		for i, x := range change {
			changes[i] = append(changes[i], x)
		}
	}
	s.estimate *= math.Exp(-clipRate * (within/float64(len(rows)) - clipQuantile))
	s.steps++
	for i := range s.w {
		s.step(c, i, -combine(c.method, changes[i], rows))
	}
	return s
}

// afterPrivate takes the model as it was released, and gives the noise in the sum that would explain it.
func (s server) afterPrivate(e *entry, rows []row, released []float64) (_ server, noise []float64) {
	c := e.settings
	s = s.adopt(c)
	sum, noise := make([]float64, len(s.w)), make([]float64, len(s.w))
	for _, r := range rows {
		if r.flaw == schemas.ReasonNonFinite {
			continue
		}
		change, _ := s.contribution(e, r, c.clip)
		for i, x := range change {
			sum[i] += x
		}
	}
	for i := range s.w {
		gradient := (s.w[i]-released[i])/c.rate - momentum*s.m[i]
		noise[i] = -gradient*float64(c.rounds.Goal) - sum[i]
		s.step(c, i, gradient)
	}
	return s, noise
}

// contribution is an update's change to the model, clipped and discounted.
func (s server) contribution(e *entry, r row, threshold float64) (_ []float64, clipped bool) {
	change, norm := s.change(e.settings, r.values)
	scale := 1.0
	if threshold > 0 && norm > threshold {
		scale, clipped = threshold/norm, true
	}
	if e.settings.rounds.Staleness == "inverse_sqrt" && r.round != 0 {
		staleness := e.Round - r.round
		if r.masked != nil {
			// A device applies the discount before it masks.
			staleness = r.masked.staleness
		}
		scale /= math.Sqrt(float64(1 + staleness))
	}
	for i := range change {
		change[i] *= scale
	}
	return change, clipped
}

func (s server) change(c settings, sent []float64) (change []float64, norm float64) {
	change = make([]float64, len(s.w))
	for i, x := range sent {
		switch c.updates {
		case "values":
			change[i] = x - s.w[i]
		case "deltas":
			change[i] = x
		default:
			change[i] = -x
		}
		norm = math.Hypot(norm, change[i])
	}
	return change, norm
}

func combine(method string, changes []float64, rows []row) (result float64) {
	if n := len(changes); method == "median" {
		slices.Sort(changes)
		return (changes[(n-1)/2] + changes[n/2]) / 2
	}
	for i, r := range rows {
		result += r.weight * changes[i]
	}
	return result / totalWeight(rows)
}

func (s *server) step(c settings, i int, gradient float64) {
	switch c.optimizer {
	case "momentum":
		s.m[i] = momentum*s.m[i] + gradient
		s.w[i] -= c.rate * s.m[i]
	case "adam":
		s.m[i] = beta1*s.m[i] + (1-beta1)*gradient
		s.v[i] = beta2*s.v[i] + (1-beta2)*gradient*gradient
		steps := s.steps
		if i >= s.addedFrom {
			steps -= s.addedAfter
		}
		correction := math.Sqrt(1-math.Pow(beta2, steps)) / (1 - math.Pow(beta1, steps))
		s.w[i] -= c.rate * correction * s.m[i] / (math.Sqrt(s.v[i]) + epsilon)
	default:
		s.w[i] -= c.rate * gradient
	}
}
