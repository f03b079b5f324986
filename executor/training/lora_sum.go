package training

import (
	"math"
	"slices"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/internal/lowrank"
	"github.com/fedstreamer/streamer/internal/kernels"
	"github.com/fedstreamer/streamer/schemas"
)

// sentPair is a client's factors in the model's types. The rank is 0 if it left them out.
type sentPair struct {
	a, b []byte
	rank int
}

// readPairs checks an update's factors, and puts them in s.sentPairs.
func (f *form) readPairs(s *summary, input *executor.Input) (err error) {
	s.sentPairs = resize(&s.sentPairs, len(f.pairs))
	for n, p := range f.pairs {
		if s.sentPairs[n], err = f.readPair(p, s.binding.columns, input); err != nil {
			return err
		}
	}
	return nil
}

func (f *form) readPair(p pair, columns []int, input *executor.Input) (sent sentPair, err error) {
	a, b := f.variables[p.a], f.variables[p.b]
	hasA, hasB := isSent(input.Update, columns[p.a]), isSent(input.Update, columns[p.b])
	if !hasA && !hasB && f.rule.settings.Partial {
		return sent, nil
	}
	if !hasA || !hasB {
		return sent, schemas.Reject(schemas.ReasonSchema, "variables %s and %s are a pair, so both are needed", quote(a.Name), quote(b.Name))
	}
	sentA, sentB := &input.Update.Variables[columns[p.a]], &input.Update.Variables[columns[p.b]]
	sent.rank = sentA.Len() / p.inputs
	if highest := max(commonRank, p.rank); sent.rank < 1 || sent.rank > highest {
		return sent, schemas.Reject(schemas.ReasonSchema, "variable %s must have a rank from 1 to %d, in rows of %d elements, and has %d elements",
			quote(a.Name), highest, p.inputs, sentA.Len())
	}
	if sent.a, err = a.acceptFactor(sentA, 0, sent.rank, input); err != nil {
		return sent, err
	}
	sent.b, err = b.acceptFactor(sentB, 1, sent.rank, input)
	return sent, err
}

// acceptFactor is accept with the client's rank in one dimension.
func (v *variable) acceptFactor(sent *schemas.Variable, axis, rank int, input *executor.Input) ([]byte, error) {
	ranked := *v
	ranked.Shape, ranked.length = slices.Clone(v.Shape), v.length/v.Shape[axis]*rank
	ranked.Shape[axis] = rank
	data, err := ranked.accept(sent, input.Checked, input)
	if err == nil && kernels.MaxAbs(v.DType, data) > maxFactor {
		return nil, schemas.Reject(schemas.ReasonNonFinite, "variable %s holds a number beyond ±%g, which could overflow the round", quote(v.Name), maxFactor)
	}
	return data, err
}

// addPairs adds the products of an update that has been read.
func (f *form) addPairs(s *summary, weight float64) {
	for n, sent := range s.sentPairs {
		if sent.rank == 0 || weight == 0 {
			continue
		}
		p := f.pairs[n]
		a, b := make([]float64, sent.rank*p.inputs), make([]float64, p.outputs*sent.rank)
		kernels.Widen(a, f.variables[p.a].DType, sent.a)
		kernels.Widen(b, f.variables[p.b].DType, sent.b)
		product := lowrank.Sum{Right: slices.Collect(slices.Chunk(a, p.inputs))}
		for k := range sent.rank {
			column := make([]float64, p.outputs)
			for row := range column {
				column[row] = weight * b[row*sent.rank+k]
			}
			product.Left = append(product.Left, column)
		}
		p.add(&s.products[n], product)
	}
	clear(s.sentPairs)
}

// add keeps a sum's size bounded however many clients there are. It keeps more components than
// the model has, since a small one may still grow.
func (p pair) add(sum *lowrank.Sum, more lowrank.Sum) {
	kept := max(commonRank, p.rank+min(3*p.rank, commonRank))
	sum.Add(more)
	if len(sum.Left) > 2*kept {
		sum.Truncate(kept)
	}
}

// settlePairs factors each mean product, and gives the share of their norm that did not fit.
func (s *step) settlePairs(totals executor.Totals) (dropped float64, err error) {
	lost, whole := make([]float64, len(s.form.pairs)), make([]float64, len(s.form.pairs))
	err = totals.Parallel(len(s.form.pairs), func(n int) error {
		p, sum := s.form.pairs[n], &s.summary.products[n]
		weight := s.summary.sharesOf(p.a).weight
		if weight == 0 {
			return nil
		}
		for _, column := range sum.Left {
			kernels.Divide(column, weight)
		}
		sum.Dropped = sum.Dropped / weight / weight
		kept := sum.Truncate(p.rank)
		lost[n], whole[n] = sum.Dropped, kept+sum.Dropped
		return s.storePair(p, sum)
	})
	var allLost, all float64
	for n := range lost {
		allLost += lost[n]
		all += whole[n]
	}
	if all == 0 {
		return 0, err
	}
	return math.Sqrt(allLost / all), err
}

// storePair keeps the old row of A for a component that the sum lacks, since one with A and B both zero could never learn.
func (s *step) storePair(p pair, sum *lowrank.Sum) error {
	a, b := make([]float64, p.rank*p.inputs), make([]float64, p.outputs*p.rank)
	kernels.Widen(a, s.form.variables[p.a].DType, s.form.held[p.a].data)
	for k, column := range sum.Left {
		copy(a[k*p.inputs:], sum.Right[k])
		for row, x := range column {
			b[row*p.rank+k] = x
		}
	}
	for i, factor := range map[int][]float64{p.a: a, p.b: b} {
		s.next.held[i].data = make([]byte, len(s.form.held[i].data))
		if !s.narrowWeights(s.next.held[i].data, s.form.variables[i].DType, factor) {
			return errNonFinite
		}
	}
	return nil
}

func saveProducts(products []lowrank.Sum) []any {
	saved := make([]any, len(products))
	for n, sum := range products {
		saved[n] = map[string]any{
			"left": schemas.NewTensor(slices.Concat(sum.Left...)), "right": schemas.NewTensor(slices.Concat(sum.Right...)), "dropped": sum.Dropped,
		}
	}
	return saved
}

func (f *form) loadProducts(in *reader, saved any, products []lowrank.Sum) {
	const what = "the accumulator's products"
	list := read[[]any](in, saved, what)
	in.expect(len(list) == len(products), what)
	for n := range min(len(list), len(products)) {
		p, tree := f.pairs[n], read[map[string]any](in, list[n], what)
		left, right := read[schemas.Tensor](in, tree["left"], what), read[schemas.Tensor](in, tree["right"], what)
		rank := left.Len() / p.outputs
		in.expect(left.Check() == nil && right.Check() == nil && left.Len() == rank*p.outputs && right.Len() == rank*p.inputs, what)
		if in.err != nil {
			return
		}
		products[n] = lowrank.Sum{
			Left: slices.Collect(slices.Chunk(left.Floats(), p.outputs)), Right: slices.Collect(slices.Chunk(right.Floats(), p.inputs)),
			Dropped: read[float64](in, tree["dropped"], what),
		}
	}
}
