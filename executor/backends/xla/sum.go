package xla

import (
	"math"
	"slices"
	"sync"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/schemas"
)

// XLA compiles for fixed shapes, so a sum is cut and padded to batches of
// batchTerms terms by one of two lengths.
const (
	batchTerms = 8
	shortBlock = 512
	longBlock  = 16 << 10
)

type sumShape struct {
	dtype  schemas.DType
	length int
}

var sumModules = sync.OnceValue(func() map[sumShape]string {
	modules := map[sumShape]string{}
	for _, dtype := range []schemas.DType{schemas.Float16, schemas.BFloat16, schemas.Float32, schemas.Float64} {
		for _, length := range []int{shortBlock, longBlock} {
			m := newModule(length)
			total, scales, terms := m.vectorArgument(), m.argument(schemas.Float64, batchTerms), m.argument(dtype, batchTerms, length)
			// A chain keeps the terms' order, where a dot product would let the
			// result depend on where batches end.
			for i := range batchTerms {
				total = m.add(total, m.mul(m.spread(scales, i, batchTerms), m.row(terms, dtype, i, batchTerms)))
			}
			modules[sumShape{dtype, length}] = m.text(total)
		}
	}
	return modules
})

type sumBuffers struct {
	total  [longBlock]float64
	scales [batchTerms]float64
	terms  [batchTerms * longBlock * 8]byte
}

var sumBufferPool = sync.Pool{New: func() any { return new(sumBuffers) }}

// sum is an executor.ScaledSum that XLA accumulates.
type sum struct {
	executor.Reduction
	backend *Backend
	dtype   schemas.DType
}

func (s sum) Accumulate(total []float64, terms []executor.Term) {
	buffers := sumBufferPool.Get().(*sumBuffers)
	defer sumBufferPool.Put(buffers)
	for start := 0; start < len(total); start += longBlock {
		s.accumulateBlock(total[start:min(start+longBlock, len(total))], start, terms, buffers)
	}
}

func (s sum) accumulateBlock(total []float64, start int, terms []executor.Term, buffers *sumBuffers) {
	length, size := longBlock, s.dtype.Size()
	if len(total) <= shortBlock {
		length = shortBlock
	}
	padded := buffers.total[:length]
	clear(padded[copy(padded, total):])
	matrix := schemas.Tensor{DType: s.dtype, Shape: []int{batchTerms, length}, Data: buffers.terms[:batchTerms*length*size]}
	inputs := []schemas.Tensor{view(padded), view(buffers.scales[:]), matrix}
	for batch := range slices.Chunk(terms, batchTerms) {
		for i := range batchTerms {
			// Only −0 can be added to every total, −0 included, with no effect.
			scale, data := math.Copysign(0, -1), []byte(nil)
			if i < len(batch) {
				scale, data = batch[i].Scale, batch[i].Data[start*size:][:len(total)*size]
			}
			row := matrix.Data[i*length*size:][:length*size]
			buffers.scales[i] = scale
			clear(row[copy(row, data):])
		}
		s.backend.runOrFail(sumModules()[sumShape{s.dtype, length}], inputs, inputs[:1])
	}
	copy(total, padded)
}

// summingForm is a form whose scaled sums run on XLA.
type summingForm struct {
	executor.Form
	backend *Backend
	vectors []executor.Vector
}

func (f *summingForm) SetArithmetic(a executor.Arithmetic) { a.Apply(f.Form) }

func (b *Backend) summing(form executor.Form) *summingForm {
	vectors := slices.Clone(form.Vectors())
	for i, vector := range vectors {
		if _, ok := vector.Reduction.(executor.ScaledSum); ok && vector.DType.IsFloat() {
			vectors[i].Reduction = sum{vector.Reduction, b, vector.DType}
		}
	}
	return &summingForm{form, b, vectors}
}

func (f *summingForm) Vectors() []executor.Vector { return f.vectors }

func (f *summingForm) Update(report any, totals executor.Totals) (executor.Result, error) {
	result, err := f.Form.Update(report, totals)
	if fault := f.backend.check(); fault != nil {
		return executor.Result{}, fault
	}
	return result, err
}

func (f *summingForm) Explain(tell func(client []byte, treatment string)) {
	if explainer, ok := f.Form.(executor.Explainer); ok {
		explainer.Explain(tell)
	}
}
