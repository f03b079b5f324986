package training

import (
	"fmt"
	"slices"
	"unsafe"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/internal/format/masking"
	"github.com/fedstreamer/streamer/internal/kernels"
	"github.com/fedstreamer/streamer/schemas"
)

// The values of stats/skipped that only secure rounds have.
const (
	// SkippedMasked is a round whose masks the helper did not give.
	SkippedMasked = "masked"
	// SkippedImplausible is a sum that devices which keep the protocol cannot give.
	SkippedImplausible = "implausible_sum"
)

// secureForm is one round of a Rule with a task. It adds masked vectors, and can read
// their sum once it has the sum of their masks.
type secureForm struct {
	plain *form
	task  *masking.Task
	word  schemas.DType
	// masks is nil until Unmask.
	masks []byte
}

var (
	_ executor.DivisibleForm = (*secureForm)(nil)
	_ executor.Versioned     = (*secureForm)(nil)
	_ masking.Form           = (*secureForm)(nil)
)

func newSecureForm(plain *form) *secureForm {
	f := &secureForm{plain: plain, task: plain.rule.task, word: schemas.Uint32}
	if f.task.RingBits == 64 {
		f.word = schemas.Uint64
	}
	return f
}

// ringSum adds words modulo 2^64, of which a narrower ring's sum is the low bits.
type ringSum struct{ word schemas.DType }

func asWords(total []float64) []uint64 {
	return unsafe.Slice((*uint64)(unsafe.Pointer(unsafe.SliceData(total))), len(total))
}

func (ringSum) Width() int           { return 1 }
func (ringSum) Zero(total []float64) { clear(total) }

func (ringSum) Merge(total, later []float64) {
	sum := asWords(total)
	for j, word := range asWords(later) {
		sum[j] += word
	}
}

func (r ringSum) Accumulate(total []float64, terms []executor.Term) {
	for _, term := range terms {
		kernels.AccumulateWords(asWords(total), r.word, term.Data)
	}
}

func (f *secureForm) Vectors() []executor.Vector {
	return []executor.Vector{{DType: f.word, Len: f.task.Words(), Reduction: ringSum{f.word}}}
}

func (f *secureForm) Unmask(masks []byte)                   { f.masks = masks }
func (f *secureForm) SetArithmetic(a executor.Arithmetic)   { f.plain.SetArithmetic(a) }
func (f *secureForm) Zero() any                             { return f.plain.Zero() }
func (f *secureForm) Merge(earlier, later any) (any, error) { return f.plain.Merge(earlier, later) }
func (f *secureForm) Report(accumulator any) (any, error)   { return accumulator, nil }
func (f *secureForm) SaveAccumulator(accumulator any) any {
	return f.plain.SaveAccumulator(accumulator)
}
func (f *secureForm) LoadAccumulator(saved any) (any, error) { return f.plain.LoadAccumulator(saved) }

func (f *secureForm) Check(_ any, input *executor.Input) error {
	update := input.Update
	if err := checkColumns(update); err != nil {
		return err
	}
	if !slices.Equal(update.Columns.Variables, []string{masking.Column}) {
		return schemas.Reject(schemas.ReasonSchema, "this pipeline takes only masked updates, and this one was sent in the clear; give the client the task")
	}
	sent := &update.Variables[0]
	switch {
	case len(update.Columns.Metrics) > 0 || update.Weight != 1:
		return schemas.Reject(schemas.ReasonSchema, "a masked update has no metrics, and no weight outside its mask")
	case sent.Null || sent.DType != f.word || len(sent.Data) != f.task.VectorBytes():
		return schemas.Reject(schemas.ReasonSchema, "the variable %s must have %d words of %s for this pipeline's task", masking.Column, f.task.Words(), f.word)
	}
	if _, err := f.task.ReportOf(update); err != nil {
		return schemas.Reject(schemas.ReasonSchema, "%v", err)
	}
	return nil
}

// Accumulate leaves the discount to the device, since a masked vector cannot be scaled.
func (f *secureForm) Accumulate(accumulator any, input *executor.Input) (any, error) {
	if err := f.Check(nil, input); err != nil {
		return nil, err
	}
	input.Terms[0].Data = input.Update.Variables[0].Data
	accumulator.(*summary).clients++
	return accumulator, nil
}

func (f *secureForm) Update(reported any, totals executor.Totals) (executor.Result, error) {
	plain, clients := f.plain, reported.(*summary).clients
	result := executor.Result{State: plain.state, Stats: map[string]any{"clients": clients, "weight": 0.0, "clipping_norm": f.task.Clip}}
	if f.masks == nil {
		result.Stats["skipped"] = SkippedMasked
		return result, nil
	}
	sum, err := f.unmasked(totals)
	if err != nil {
		return executor.Result{}, err
	}
	changes, shares, plausible := f.task.Decode(sum, int(clients))
	if p := plain.rule.settings.Privacy; p != nil {
		shares = float64(p.Clients)
		result.Stats["noise_stddev"] = p.Deviation(f.task.Clip, 1)
	}
	switch {
	case !plausible:
		result.Stats["skipped"] = SkippedImplausible
		return result, nil
	case shares == 0:
		result.Stats["skipped"] = SkippedZeroWeight
		return result, nil
	}
	result.Stats["weight"] = shares * f.task.MaxWeight
	next := &step{form: plain, summary: summaryOfChanges(shares), next: plain.blankSuccessor()}
	return next.conclude(result, next.settleAll(f.asSent(changes, shares), totals))
}

func (f *secureForm) unmasked(totals executor.Totals) (masking.Vector, error) {
	if len(f.masks) != f.task.VectorBytes() {
		return masking.Vector{}, fmt.Errorf("the helper's answer has %d bytes, and the task's vectors %d", len(f.masks), f.task.VectorBytes())
	}
	sum, masks := f.task.NewVector(), f.task.VectorOf(f.masks)
	return sum, totals.Reduced(func(_, start int, total []float64) error {
		for j, word := range asWords(total) {
			sum.Set(start+j, int64(word)-masks.At(start+j))
		}
		return nil
	})
}

// asSent splits the sum of changes by variable, and makes each what a plain round would have summed.
func (f *secureForm) asSent(changes []float64, shares float64) (sums [][]float64) {
	for _, i := range f.plain.written {
		v := &f.plain.variables[i]
		sum := changes[:v.length]
		sums, changes = append(sums, sum), changes[v.length:]
		switch {
		case !v.trainable:
			kernels.Accumulate(sum, v.DType, []kernels.Term{{Data: f.plain.held[i].data, Scale: shares}})
		case f.plain.rule.settings.Updates == gradients:
			for j := range sum {
				sum[j] = -sum[j]
			}
		}
	}
	return sums
}
