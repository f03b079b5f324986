package simulation

import (
	"fmt"
	"maps"
	"math"
	"slices"
)

// A standard normal is beyond farOut once in 10¹⁰.
const farOut = 6.5

// draws is the oracle of the noise in a model. It recovers each release's independent draw as Z = C·noise,
// and demands that this has nothing in common with what came before. A pipeline that lost its buffers,
// used stale ones or drew twice alike would be off by about 10 deviations in one wide release.
type draws struct {
	*world
	// history has the noise since the buffers were last zero, in deviations of Z.
	history [][]float64
	// by is the newest round in it.
	by *entry
	// since lists what has happened after that round.
	since map[string]bool
	// earlier has each draw, and what the buffers recalled after it.
	earlier []namedVector
	// squares and count cover every element that has been drawn.
	squares, count float64
}

type namedVector struct {
	name   string
	values []float64
}

func newDraws(w *world) *draws {
	d := &draws{world: w, since: map[string]bool{}}
	if w.helper != nil && w.plan.private {
		// The helper's buffers follow its answers, whatever became of those.
		for _, b := range w.helper.answered {
			w.counts["draw by the helper"]++
			d.recover(b.request.Round, w.operator.settings, w.helper.noiseIn(b))
		}
	}
	return d
}

// deviation is that of Z.
func (s settings) deviation() float64 {
	if s.showsLoss {
		return s.noise * s.clip / math.Sqrt(1-lossShare)
	}
	return s.noise * s.clip
}

// follow is given each entry of the ledger.
func (d *draws) follow(e *entry) {
	switch {
	case d.plan.secure:
		// The helper has the buffers.
	case e.LostFrom > 0:
		d.clear("rounds that were given up")
	case e.Kind != "round":
	case e.Cause == "reshape":
		d.clear("a reshape")
	case e.restoresModel():
		d.clear("a saved model")
	case !e.settings.isCorrelated():
		d.clear("another mechanism")
	case d.history == nil:
	case e.Restored != nil:
		d.since["buffers that outlived a rollback"] = true
	case e.Cause == "abandoned":
		d.since["buffers that outlived an abandoned round"] = true
	case e.settings.noiseSettings() != d.by.settings.noiseSettings():
		d.clear("other settings")
	case e.writer != d.by.writer:
		d.since["buffers that another process took over"] = true
	}
}

func (d *draws) clear(cause string) {
	if d.history != nil {
		d.history, d.since = nil, map[string]bool{"buffers cleared by " + cause: true}
	}
}

// check is given the noise that a round released.
func (d *draws) check(e *entry, noise []float64) {
	if d.plan.secure {
		answered := d.helper.noiseIn(d.helper.answerTo(e))
		d.require(slices.EqualFunc(noise, answered, d.near), "round %d has the noise %v, and the helper added %v", e.Round, vector(noise), vector(answered))
		return
	}
	d.recover(e.Round, e.settings, noise)
	if e.settings.isCorrelated() {
		d.counts["draw"]++
		d.countIf(d.crew != nil, "draw on workers")
		d.countIf(d.plan.directed, "draw in a directed schedule")
		for event := range d.since {
			d.counts[event]++
		}
	}
	d.by = e
	clear(d.since)
}

// recall is the next row of C, less its diagonal, times the history.
func (d *draws) recall(b blt) []float64 {
	sum, next := make([]float64, d.plan.size), len(d.history)
	for j, column := range b.columns(next + 1)[:next] {
		sum = plus(sum, column[next], d.history[j])
	}
	return sum
}

func (d *draws) recover(round int64, s settings, noise []float64) {
	noise = plus(make([]float64, len(noise)), 1/s.deviation(), noise)
	z := plus(noise, 1, d.recall(s.blt))
	for _, earlier := range slices.Backward(d.earlier) {
		shared := dot(z, earlier.values) / norm(earlier.values)
		d.require(math.Abs(shared) < farOut, "round %d's draw has %.1f deviations of %s, after %q", round, shared, earlier.name, slices.Sorted(maps.Keys(d.since)))
	}
	d.squares, d.count = d.squares+dot(z, z), d.count+float64(len(z))
	// The norm of n standard normals is near √n, with a deviation of √½.
	fits := func(squares, n float64) bool {
		return math.Abs(math.Sqrt(squares)-math.Sqrt(n)) < farOut/math.Sqrt2+0.5
	}
	d.require(norm(z) > 1e-4 && fits(dot(z, z), float64(len(z))), "round %d's draw of %d elements has the norm %v", round, len(z), norm(z))
	d.require(fits(d.squares, d.count), "the draws up to round %d have the deviation %v", round, math.Sqrt(d.squares/d.count))

	d.earlier = append(d.earlier, namedVector{fmt.Sprintf("round %d's draw", round), z})
	if s.isCorrelated() {
		d.history = append(d.history, noise)
		d.earlier = append(d.earlier, namedVector{fmt.Sprintf("the buffers that round %d left", round), d.recall(s.blt)})
	}
}

// checkLoss demands the noised mean of the one metric that a private round may show.
func (w *world) checkLoss(e *entry, rows []row, r release) {
	got, shown := r.leaf("metrics/loss").(float64)
	w.require(shown == e.settings.showsLoss && r.leaf("metrics/unlisted") == nil, "round %d released %v", e.Round, r.leaves)
	if !shown {
		return
	}
	w.counts["private loss"]++
	const middle, half = (leastLoss + mostLoss) / 2, (mostLoss - leastLoss) / 2
	mean, count := 0.0, float64(len(rows))
	for _, r := range rows {
		loss := r.loss()
		if math.IsNaN(loss) {
			loss = middle
		}
		mean += min(max(loss, leastLoss), mostLoss) / count
	}
	deviation := half * e.settings.noise / math.Sqrt(lossShare) / count
	told, _ := r.leaf("stats/metrics_stddev/loss").(float64)
	w.require(math.Abs(told/deviation-1) < 1e-4, "round %d gives its loss the deviation %v, and the oracle has %v", e.Round, told, deviation)
	noise := math.Abs(got-mean) / deviation
	w.require(noise < farOut && (noise > 1e-9 || got == leastLoss || got == mostLoss), "round %d has the loss %v, which needs noise of %v deviations", e.Round, got, noise)
}
