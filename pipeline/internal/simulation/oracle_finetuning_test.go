package simulation

import (
	"cmp"
	"maps"
	"math"
	"slices"
)

// afterPartial combines each variable over the updates that have it. It takes from
// the release only what the manual leaves open, which is the signs of LoRA's components.
func (w *world) afterPartial(before server, e *entry, rows []row, r release) server {
	c, t := e.settings, w.plan.tuning
	s := before.adopt(c)
	if e.Cause == "abandoned" || totalWeight(rows) == 0 {
		return s
	}
	changes := s.clippedChanges(t, e, rows)
	taken, start, unsent := map[string]float64{}, 0, int64(0)
	maps.Copy(taken, s.stepsOf)
	most := max(taken["w"], taken["x"])
	for _, spec := range t.variables {
		name, first := spec.Name, start
		start += lengthOf(spec)
		senders := slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return !r.tuned.has(name) })
		switch {
		case totalWeight(senders) == 0:
			w.counts["variable that nobody sent"]++
			unsent++
		case name == factorA:
			w.settleProduct(t.split(s.w), senders, r)
		case name != factorB:
			w.countIf(c.optimizer == "adam" && taken[name] < most, "step by adam after a missed one")
			taken[name]++
			s.steps = taken[name]
			for i := first; i < start; i++ {
				var sent []float64
				for _, sender := range senders {
					sent = append(sent, changes[sender.at][i])
				}
				s.step(c, i, -combine("mean", sent, senders))
			}
		}
	}
	s.stepsOf = taken
	if t.partial {
		w.counts["partial round"]++
		w.countIf(w.crew != nil, "partial round on workers")
		w.require(r.leaf("stats/unsent_count") == unsent, "round %d has %d variables that nobody sent, but released %v", e.Round, unsent, r.leaves)
	}
	return s
}

func (t *tunedUpdate) has(name string) bool {
	if name == factorA || name == factorB {
		return t.rank() > 0
	}
	return t.forms[name] != ""
}

// clippedChanges measures what each update has, and moves the estimate of adaptive clipping.
func (s *server) clippedChanges(t *tuning, e *entry, rows []row) map[position][]float64 {
	threshold, within := e.settings.clip, 0.0
	if s.estimate > 0 {
		threshold = s.estimate
	}
	unchanged := t.split(make([]float64, len(s.w)))
	if e.settings.updates == "values" {
		unchanged = t.split(s.w)
	}
	changes := map[position][]float64{}
	for _, r := range rows {
		r.values = slices.Clone(r.values)
		for name, part := range t.split(r.values) {
			if !r.tuned.has(name) {
				copy(part, unchanged[name])
			}
		}
		change, clipped := s.contribution(e, r, threshold)
		if !clipped {
			within++
		}
		changes[r.at] = change
	}
	s.estimate *= math.Exp(-clipRate * (within/float64(len(rows)) - clipQuantile))
	return changes
}

// settleProduct forms the mean product whole, and takes its largest components out one by one.
func (w *world) settleProduct(model map[string][]float64, senders []row, r release) {
	rest, ranks := meanProduct(senders)
	whole := norm(slices.Concat(rest...))
	a, b, releasedA := model[factorA], model[factorB], r.variables()[factorA].Floats()
	clear(b)
	for k := range modelRank {
		if norm(slices.Concat(rest...)) < 1e-10*whole {
			w.counts["product with an empty component"]++
			break
		}
		direction := strongestDirection(rest)
		if dot(direction, releasedA[k*loraInputs:]) < 0 {
			direction = plus(direction, -2, direction)
		}
		copy(a[k*loraInputs:], direction)
		for i := range rest {
			b[i*modelRank+k] = dot(rest[i], direction)
			rest[i] = plus(rest[i], -b[i*modelRank+k], direction)
		}
	}
	dropped := norm(slices.Concat(rest...)) / whole
	released, _ := r.leaf("stats/lora_dropped").(float64)
	// The root of a sum of squares has only half of its digits near zero.
	w.require(math.Abs(released-dropped) < 1e-6, "round %d released a dropped share of %v, and the oracle has %v", r.round, released, dropped)
	w.counts["product"]++
	w.countIf(w.crew != nil, "product on workers")
	w.countIf(dropped > 0.01, "product that did not fit")
	w.countIf(ranks > 2*highestRank, "product of many ranks")
}

func meanProduct(senders []row) (mean [][]float64, ranks int) {
	mean = make([][]float64, loraOutputs)
	for i := range mean {
		mean[i] = make([]float64, loraInputs)
	}
	for _, r := range senders {
		rank := r.tuned.rank()
		ranks += rank
		for i := range mean {
			for k := range rank {
				mean[i] = plus(mean[i], r.weight/totalWeight(senders)*r.tuned.b[i*rank+k], r.tuned.a[k*loraInputs:])
			}
		}
	}
	return mean, ranks
}

// strongestDirection is the unit vector that a matrix stretches most. It squares MᵀM until nothing else is left of that.
func strongestDirection(rows [][]float64) []float64 {
	for range 40 {
		size, squared := norm(slices.Concat(rows...)), make([][]float64, loraInputs)
		for i := range squared {
			squared[i] = make([]float64, loraInputs)
			for _, row := range rows {
				squared[i] = plus(squared[i], row[i]/size/size, row)
			}
		}
		rows = squared
	}
	longest := slices.MaxFunc(rows, func(x, y []float64) int { return cmp.Compare(norm(x), norm(y)) })
	return plus(make([]float64, loraInputs), 1/norm(longest), longest)
}

// countForms notes the compact variables that count in a round.
func (w *world) countForms(e *entry, rows []row) {
	for _, r := range rows {
		if r.tuned == nil {
			continue
		}
		for _, form := range r.tuned.forms {
			w.counts[form+" variable"]++
			w.countIf(e.settings.method == "median", form+" variable in a median")
			w.countIf(w.plan.private, form+" variable with privacy")
			w.countIf(w.crew != nil, form+" variable on workers")
		}
	}
}
