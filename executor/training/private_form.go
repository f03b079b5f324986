package training

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/internal/kernels"
	"github.com/fedstreamer/streamer/schemas"
)

// clipMargin keeps a clipped change inside the limit, although its norm and its
// scaling are rounded.
const clipMargin = 1 - 0x1p-22

// privateForm is one round of a Rule with Privacy. Its vectors count whole
// quanta of each change, so the sum is exact and one client moves it by no more
// than the clipping norm.
//
// It wraps a form and does not embed one, so that it inherits nothing that
// tells of clients' values.
type privateForm struct {
	plain   *form
	vectors []executor.Vector
	quantum float64
	key     privacy.Key
}

var (
	_ privacy.Form           = (*privateForm)(nil)
	_ executor.DivisibleForm = (*privateForm)(nil)
	_ executor.Versioned     = (*privateForm)(nil)
)

func newPrivateForm(plain *form) *privateForm {
	f := &privateForm{plain: plain, quantum: privacy.Quantum(plain.clip.limit)}
	for _, vector := range plain.vectors {
		f.vectors = append(f.vectors, executor.Vector{DType: schemas.Int32, Len: vector.Len, Reduction: quantaSum{}})
	}
	return f
}

// quantaSum adds int32 terms, with no scale.
type quantaSum struct{}

func (quantaSum) Width() int                   { return 1 }
func (quantaSum) Zero(total []float64)         { clear(total) }
func (quantaSum) Merge(total, later []float64) { kernels.Add(total, later) }

func (quantaSum) Accumulate(total []float64, terms []executor.Term) {
	for _, term := range terms {
		for j := range total {
			total[j] += float64(int32(binary.LittleEndian.Uint32(term.Data[4*j : 4*j+4])))
		}
	}
}

func (f *privateForm) SetKey(key privacy.Key)                { f.key = key }
func (f *privateForm) SetArithmetic(a executor.Arithmetic)   { f.plain.SetArithmetic(a) }
func (f *privateForm) Vectors() []executor.Vector            { return f.vectors }
func (f *privateForm) Zero() any                             { return f.plain.Zero() }
func (f *privateForm) Merge(earlier, later any) (any, error) { return f.plain.Merge(earlier, later) }
func (f *privateForm) Report(accumulator any) (any, error)   { return accumulator, nil }
func (f *privateForm) SaveAccumulator(accumulator any) any {
	return f.plain.SaveAccumulator(accumulator)
}
func (f *privateForm) LoadAccumulator(saved any) (any, error) { return f.plain.LoadAccumulator(saved) }

func (f *privateForm) Check(accumulator any, input *executor.Input) error {
	_, err := f.read(accumulator.(*summary), input)
	return err
}

// read never rejects an update for its values, since that would show in who
// counted. One that is not finite counts as zero, so passing Check does not
// show that it is finite.
func (f *privateForm) read(s *summary, input *executor.Input) (finite bool, err error) {
	if err := f.plain.match(s, input); err != nil {
		return false, err
	}
	finite = true
	for vector, i := range f.plain.written {
		column := s.binding.columns[i]
		if column < 0 {
			input.Terms[vector].Data = nil
			continue
		}
		input.Terms[vector].Data, err = f.plain.sent(s, i, false, input)
		if rejection, ok := errors.AsType[*schemas.Rejection](err); ok && rejection.Reason == schemas.ReasonNonFinite {
			finite = false
		} else if err != nil {
			return false, err
		}
	}
	return finite, nil
}

func (f *privateForm) Accumulate(accumulator any, input *executor.Input) (any, error) {
	s, zero, clip := accumulator.(*summary), f.plain.zero, f.plain.clip
	finite, err := f.read(s, input)
	if err != nil {
		return nil, err
	}
	norm := 0.0
	if finite && (zero.Bound == nil || f.plain.largestChange(input.Terms) <= zero.limit) {
		norm = f.plain.changeNorm(input.Terms)
	}
	if norm == 0 || math.IsInf(norm, 0) {
		clear(input.Terms)
		input.Sparse = input.Sparse[:0]
		f.count(s, input.Update)
		return s, nil
	}
	factor := min(1, clip.limit*clipMargin/norm) * input.Discount
	for vector, i := range f.plain.written {
		quanta, err := f.quantize(i, input.Terms[vector].Data, factor/f.quantum, input)
		if err != nil {
			return nil, err
		}
		input.Terms[vector] = executor.Term{Data: quanta}
	}
	f.count(s, input.Update)
	if norm <= clip.estimate {
		s.clipped.within++
	} else {
		s.clipped.beyond++
	}
	return s, nil
}

func (f *privateForm) count(s *summary, update *schemas.Update) {
	s.clients++
	if metrics := f.plain.rule.settings.Privacy.Metrics; metrics != nil {
		metrics.add(&s.metrics, update)
	}
}

// quantize gives variable i's change times a scale, cut toward zero to int32.
func (f *privateForm) quantize(i int, data []byte, scale float64, input *executor.Input) ([]byte, error) {
	v := &f.plain.variables[i]
	length := len(data) / v.DType.Size()
	quanta, err := input.Scratch(length * schemas.Int32.Size())
	if err != nil {
		return nil, err
	}
	var sent, origin [blockSize]float64
	for start := 0; start < length; start += blockSize {
		count := min(blockSize, length-start)
		kernels.Widen(sent[:count], v.DType, elements(v.DType, data, start, count))
		if f.plain.rule.settings.Updates == values {
			kernels.Widen(origin[:count], v.DType, elements(v.DType, f.plain.held[i].data, start, count))
		}
		block := elements(schemas.Int32, quanta, start, count)
		for j, x := range sent[:count] {
			binary.LittleEndian.PutUint32(block[4*j:4*j+4], uint32(int32((x-origin[j])*scale)))
		}
	}
	return quanta, nil
}

// aggregate is all of a round that depends on clients' values.
type aggregate struct {
	// changes has each vector's sum, and parts the same memory.
	changes [][]float64
	// count is that of adaptive clipping, or nil.
	count []float64
	parts []privacy.Part
}

// sum holds the whole aggregate in memory, because all of it keys the noise.
func (f *privateForm) sum(s *summary, totals executor.Totals) (aggregate, error) {
	settings, clip := f.plain.rule.settings.Privacy, f.plain.clip
	if s.clients > privacy.MaxTerms {
		return aggregate{}, fmt.Errorf("a private round takes at most %d updates, not %d", privacy.MaxTerms, s.clients)
	}
	var a aggregate
	length := 0
	for _, vector := range f.vectors {
		length += vector.Len
	}
	all := make([]float64, length)
	a.parts = []privacy.Part{{Values: all, Sensitivity: clip.limit, Share: settings.modelShare(), Correlated: true}}
	for _, vector := range f.vectors {
		a.changes, all = append(a.changes, all[:vector.Len]), all[vector.Len:]
	}
	if clip.Adaptive {
		a.count = []float64{countSensitivity * float64(s.clipped.within-s.clipped.beyond)}
		a.parts = append(a.parts, privacy.Part{Values: a.count, Sensitivity: countSensitivity, Share: settings.countShare()})
	}
	if settings.Metrics != nil {
		a.parts = append(a.parts, settings.Metrics.part(&s.metrics))
	}
	return a, totals.Reduced(func(vector, start int, total []float64) error {
		for j, quanta := range total {
			a.changes[vector][start+j] = quanta * f.quantum
		}
		return nil
	})
}

func (f *privateForm) Update(reported any, totals executor.Totals) (executor.Result, error) {
	plain, s := f.plain, reported.(*summary)
	noised, err := f.sum(s, totals)
	if err == nil {
		err = f.key.AddNoise(totals.Parallel, noised.parts...)
	}
	if err != nil {
		return executor.Result{}, err
	}
	// From here on, only what is noised or public reaches the release.
	settings := plain.rule.settings.Privacy
	goal := float64(settings.Clients)
	result := executor.Result{State: plain.state, Stats: map[string]any{
		"clients": s.clients, "weight": goal, "clipping_norm": plain.clip.limit,
		"noise_stddev": settings.Deviation(plain.clip.limit, noised.parts[0].Share),
	}}
	if settings.Metrics != nil {
		result.Metrics, result.Stats["metrics_stddev"] = settings.Metrics.release(noised.parts[len(noised.parts)-1], settings.Settings, s.clients)
		result.Unseen = settings.Metrics.unseen(&s.metrics)
	}
	next := &step{form: plain, summary: summaryOfChanges(goal), next: plain.blankSuccessor()}
	if plain.clip.Adaptive {
		next.next.clipEstimate = plain.clip.toward(max(0, min(0.5+noised.count[0]/goal, 1)))
	}
	return next.conclude(result, next.settleAll(noised.changes, totals))
}

// settleBlock coordinates of a noised sum make one task.
const settleBlock = 4096

func (s *step) settleAll(sums [][]float64, totals executor.Totals) error {
	type span struct{ vector, start int }
	var spans []span
	for vector, sum := range sums {
		for start := 0; start < len(sum); start += settleBlock {
			spans = append(spans, span{vector, start})
		}
	}
	return totals.Parallel(len(spans), func(task int) error {
		at := spans[task]
		sum := sums[at.vector][at.start:]
		return s.settle(at.vector, at.start, sum[:min(len(sum), settleBlock)])
	})
}
