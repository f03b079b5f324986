package training

import (
	"errors"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/optimizer"
	"github.com/fedstreamer/streamer/internal/kernels"
	"github.com/fedstreamer/streamer/schemas"
)

// The values of stats/skipped.
const (
	SkippedZeroWeight = "zero_weight"
	SkippedNonFinite  = "non_finite"
)

// combineBlock coordinates of a gathered slice make one task.
const combineBlock = 512

var errNonFinite = errors.New("the result is not finite")

func (f *form) Update(reported any, totals executor.Totals) (executor.Result, error) {
	s := reported.(*summary)
	result := executor.Result{State: f.state, Metrics: s.metrics.means(), Stats: f.stats(s)}
	if s.weight == 0 {
		result.Stats["skipped"] = SkippedZeroWeight
		return result, nil
	}
	step := &step{form: f, summary: s, next: f.successor(s)}
	err := totals.Reduced(step.settle)
	if err == nil && f.rule.aggregator != nil {
		err = step.aggregate(totals)
	}
	if err == nil && len(f.pairs) > 0 {
		result.Stats["lora_dropped"], err = step.settlePairs(totals)
	}
	return step.conclude(result, err)
}

func (f *form) stats(s *summary) map[string]any {
	stats := map[string]any{"clients": s.clients, "weight": s.weight}
	if f.zero.Bound != nil {
		stats["zeroing_norm"], stats["zeroed_count"] = f.zero.limit, s.zeroed.beyond
	}
	if f.clip.Bound != nil {
		stats["clipping_norm"], stats["clipped_count"] = f.clip.limit, s.clipped.beyond
	}
	if f.rule.settings.Partial {
		stats["unsent_count"] = f.countUnsent(s)
	}
	if s.metrics.overflowed {
		stats["metrics_truncated"] = int64(1)
	}
	return stats
}

// conclude puts the next state in a result, or skips the round if that state is not finite.
func (s *step) conclude(result executor.Result, err error) (executor.Result, error) {
	switch {
	case errors.Is(err, errNonFinite):
		result.Stats["skipped"] = SkippedNonFinite
	case err != nil:
		return executor.Result{}, err
	default:
		result.State = s.next
		if saturated := s.saturated.Load(); saturated > 0 {
			result.Stats["saturated_count"] = saturated
		}
	}
	return result, nil
}

// successor gives the next state, with its on-write variables still blank.
func (f *form) successor(s *summary) *state {
	next := f.blankSuccessor()
	next.clipEstimate, next.zeroEstimate = f.clip.nextEstimate(s.clipped, s.clients), f.zero.nextEstimate(s.zeroed, s.clients)
	f.keepUnsent(s, next)
	for i, copies := range s.copies {
		next.held[i].copies = f.held[i].copies.with(copies)
	}
	return next
}

// blankSuccessor is the part of a successor that owes nothing to the round's updates.
func (f *form) blankSuccessor() *state {
	next := &state{scheme: f.scheme, held: slices.Clone(f.held), steps: f.steps + 1}
	for _, i := range f.written {
		next.held[i] = heldVariable{data: make([]byte, len(f.held[i].data)), missed: f.held[i].missed}
		if v := &f.variables[i]; v.widened && f.arithmetic.Version >= 2 {
			next.held[i].wide = make([]byte, v.length*schemas.Float32.Size())
		}
		for _, slot := range f.held[i].slots {
			next.held[i].slots = append(next.held[i].slots, make([]byte, len(slot)))
		}
	}
	return next
}

// step fills in the next state, slice by slice and concurrently.
type step struct {
	form    *form
	summary *summary
	next    *state
	// saturated counts the elements that were held at their type's limit.
	saturated atomic.Int64
}

// buffers is one task's working memory.
type buffers struct {
	total, weights []float64
	slots          [][]float64
	updates        [][]byte
}

var bufferPool = sync.Pool{New: func() any { return new(buffers) }}

func resize[T any](buffer *[]T, length int) []T {
	*buffer = slices.Grow((*buffer)[:0], length)[:length]
	return *buffer
}

// aggregate settles the variables that the rule's Aggregator combines.
func (s *step) aggregate(totals executor.Totals) error {
	scan := func(visit func(vector int, slice Slice) error) error {
		for vector, i := range s.form.written {
			v := &s.form.variables[i]
			if v.aggregation != byAggregator {
				continue
			}
			err := totals.Gathered(vector, func(start int, updates [][]byte) error {
				return visit(vector, Slice{Variable: v.Name, DType: v.DType, Start: start, Updates: updates})
			})
			if err != nil {
				return err
			}
		}
		return nil
	}
	cohort := &Cohort{Weights: s.summary.weights, parallel: totals.Parallel, spare: totals.Spare()}
	cohort.scan = func(visit func(Slice) error) error {
		return scan(func(_ int, slice Slice) error { return visit(slice) })
	}
	if s.form.tell != nil {
		cohort.tell = func(update int, treatment string) { s.form.tell([]byte(s.summary.senders[update]), treatment) }
	}
	combine, err := s.form.rule.aggregator.Prepare(cohort)
	if err != nil {
		return err
	}
	return scan(func(vector int, slice Slice) error {
		return totals.Parallel((slice.Len()+combineBlock-1)/combineBlock, func(task int) error {
			b := bufferPool.Get().(*buffers)
			defer bufferPool.Put(b)
			block, offset := slice, task*combineBlock
			total := resize(&b.total, min(combineBlock, slice.Len()-offset))
			block.Start, block.Updates = slice.Start+offset, resize(&b.updates, len(slice.Updates))
			for i, data := range slice.Updates {
				block.Updates[i] = elements(slice.DType, data, offset, len(total))
			}
			clear(total)
			combine(total, block)
			clear(block.Updates)
			return s.settle(vector, block.Start, total)
		})
	})
}

// settle turns a slice of a vector's total into that slice of the next state.
func (s *step) settle(vector, start int, total []float64) error {
	i := s.form.written[vector]
	weight := s.summary.sharesOf(i).weight
	if weight == 0 {
		return nil
	}
	v, count := &s.form.variables[i], len(total)
	if reduction := s.form.vectors[vector].Reduction; reduction != nil {
		count /= reduction.Width()
	}
	data := elements(v.DType, s.next.held[i].data, start, count)
	var sound bool
	if v.DType.IsFloat() {
		sound = s.settleFloats(i, start, data, total)
	} else {
		sound = v.settleIntegers(data, total, weight)
	}
	if !sound {
		return errNonFinite
	}
	return nil
}

func (s *step) settleFloats(i, start int, data []byte, total []float64) (finite bool) {
	v, rule := &s.form.variables[i], s.form.rule
	current := elements(v.DType, s.form.held[i].data, start, len(total))
	sent := s.summary.sharesOf(i)
	heldBack, divisor := sent.heldBackCount, 1.0
	if v.aggregation == schemas.AggregationMean {
		heldBack, divisor = sent.heldBackWeight, sent.weight
	}
	if heldBack != 0 && v.trainable && v.additive() && rule.settings.Updates == values {
		kernels.Accumulate(total, v.DType, []kernels.Term{{Data: current, Scale: heldBack}})
	}
	kernels.Divide(total, divisor)
	if !v.trainable {
		return kernels.Narrow(data, v.DType, total)
	}
	if rule.replaces {
		return s.narrowWeights(data, v.DType, total)
	}

	b := bufferPool.Get().(*buffers)
	defer bufferPool.Put(b)
	weights, slots := resize(&b.weights, len(total)), resize(&b.slots, len(rule.slots))
	kernels.Widen(weights, v.DType, current)
	for j, slot := range s.form.held[i].slots {
		kernels.Widen(resize(&slots[j], len(total)), schemas.Float64, elements(schemas.Float64, slot, start, len(total)))
	}
	// Clients trained from the released model, so their change is measured from that.
	toGradient(total, weights, rule.settings.Updates)
	wide, nextWide := s.form.held[i].wide, s.next.held[i].wide
	if wide != nil && nextWide != nil {
		kernels.Widen(weights, schemas.Float32, elements(schemas.Float32, wide, start, len(total)))
	}
	rule.optimizer.Step(optimizer.Progress{Step: s.next.steps - s.next.held[i].missed, Round: s.form.round}, weights, total, slots)
	for j, slot := range s.next.held[i].slots {
		if !kernels.Narrow(elements(schemas.Float64, slot, start, len(total)), schemas.Float64, slots[j]) {
			return false
		}
	}
	if !s.narrowWeights(data, v.DType, weights) {
		return false
	}
	return nextWide == nil || kernels.Narrow(elements(schemas.Float32, nextWide, start, len(total)), schemas.Float32, weights)
}

// narrowWeights stores a trainable variable's next elements. One that its type cannot hold
// is set to the type's limit, in weights too. A skip would let one device that has driven
// the model or its momentum that far stop every later round.
func (s *step) narrowWeights(data []byte, t schemas.DType, weights []float64) (finite bool) {
	if kernels.Narrow(data, t, weights) {
		return true
	}
	if s.form.arithmetic.Version < 2 {
		return false
	}
	for j, w := range weights {
		if math.IsNaN(w) || math.IsInf(w, 0) {
			return false
		}
		// Each element is judged alone, so the result does not depend on where slices end.
		if !kernels.Narrow(elements(t, data, j, 1), t, weights[j:j+1]) {
			weights[j] = math.Copysign(largestFinite[t], w)
			s.saturated.Add(1)
		}
	}
	return kernels.Narrow(data, t, weights)
}

// toGradient turns an aggregate of what clients send into initial − trained.
func toGradient(aggregate, weights []float64, updates string) {
	switch updates {
	case values:
		for j, w := range weights {
			aggregate[j] = w - aggregate[j]
		}
	case deltas:
		for j, delta := range aggregate {
			aggregate[j] = -delta
		}
	}
}
