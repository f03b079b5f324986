package kernels

import "github.com/fedstreamer/streamer/schemas"

// termsPerPass bounds how many updates are read side by side. More would save
// trips over the accumulator but outrun the CPU's prefetchers.
const termsPerPass = 8

// Term is one update's elements and the factor that they are added with.
type Term struct {
	Data  []byte
	Scale float64
}

// Accumulate does acc[i] += Scale*x[i] for each term in order, rounding the
// product first. How terms are grouped into calls changes only the speed.
func Accumulate(acc []float64, t schemas.DType, terms []Term) {
	for i := range terms {
		mustHold(t, terms[i].Data, len(acc))
	}
	for len(terms) > 0 {
		pass := terms[:min(len(terms), termsPerPass)]
		terms = terms[len(pass):]
		if done := vectorAccumulate(acc, t, pass); done < len(acc) {
			accumulateFrom(done, acc, t, pass)
		}
	}
}

func accumulateFrom(start int, acc []float64, t schemas.DType, terms []Term) {
	var buffer block
	for ; start < len(acc); start += blockLen {
		for _, term := range terms {
			values := buffer.widen(t, term.Data, start)
			sums := acc[start:][:len(values)]
			for i, x := range values {
				sums[i] += float64(term.Scale * x)
			}
		}
	}
}

// Add does acc[i] += other[i].
func Add(acc, other []float64) {
	if len(acc) != len(other) {
		panic("kernels: accumulators of different lengths")
	}
	for i := vectorAdd(acc, other); i < len(acc); i++ {
		acc[i] += other[i]
	}
}

// Divide does values[i] /= divisor.
func Divide(values []float64, divisor float64) {
	if divisor == 1 {
		return
	}
	for i := vectorDivide(values, divisor); i < len(values); i++ {
		values[i] /= divisor
	}
}

// Min lowers acc to data wherever that is less. Neither may hold a NaN. Since
// -0 counts as less than +0, the order of calls never matters.
func Min(acc []float64, t schemas.DType, data []byte) {
	mustHold(t, data, len(acc))
	var buffer block
	for start := vectorMin(acc, t, data); start < len(acc); start += blockLen {
		for i, x := range buffer.widen(t, data, start) {
			acc[start+i] = min(acc[start+i], x)
		}
	}
}

// Max is the mirror of Min.
func Max(acc []float64, t schemas.DType, data []byte) {
	mustHold(t, data, len(acc))
	var buffer block
	for start := vectorMax(acc, t, data); start < len(acc); start += blockLen {
		for i, x := range buffer.widen(t, data, start) {
			acc[start+i] = max(acc[start+i], x)
		}
	}
}
