package kernels

import (
	"math"

	"github.com/klauspost/cpuid/v2"

	"github.com/fedstreamer/streamer/schemas"
)

// Each vector function handles a prefix of its input and returns its length.
// The assembly takes only floating-point types and a positive number of whole
// vectors.

//nolint:unused // The assembly reads these through go_asm.h.
const (
	typeFloat16 = int(schemas.Float16)
	typeFloat32 = int(schemas.Float32)
	typeFloat64 = int(schemas.Float64)
)

const cacheLine = 64

func vectorSupported() bool {
	return cpuid.CPU.Supports(cpuid.AVX2, cpuid.F16C, cpuid.FMA3, cpuid.SSE42)
}

// prefix is how many of n elements an assembly loop with that step takes.
func prefix(t schemas.DType, n, step int) int {
	if !useVector || !t.IsFloat() {
		return 0
	}
	return n - n%step
}

// vectorCarries counts in bytes. It takes all of data or none.
func vectorCarries(data []byte, exponent, lowest uint64) (carries uint64, done int) {
	if !useVector || len(data) < 32 {
		return 0, 0
	}
	return carriesAVX2(&data[0], len(data), exponent, lowest), len(data)
}

func vectorWiden(dst []float64, t schemas.DType, data []byte) int {
	n := prefix(t, len(dst), 8)
	if n > 0 {
		widenAVX2(int(t), n, &dst[0], &data[0])
	}
	return n
}

func vectorNarrow(dst []byte, t schemas.DType, src []float64) int {
	n := prefix(t, len(src), 4)
	if n > 0 {
		narrowAVX2(int(t), n, &dst[0], &src[0])
	}
	return n
}

func vectorAccumulate(acc []float64, t schemas.DType, terms []Term) int {
	n := prefix(t, len(acc), 4)
	switch {
	case n == 0:
	case productsAreExact(t, terms):
		accumulateExactAVX2(int(t), n, &acc[0], &terms[0], len(terms))
	default:
		accumulateAVX2(int(t), n, &acc[0], &terms[0], len(terms))
	}
	return n
}

// productsAreExact holds for the usual weights, which are counts. An element's
// 24 bits times a scale's 29 fit in a float64, so a fused add changes no bit.
func productsAreExact(t schemas.DType, terms []Term) bool {
	for i := range terms {
		scale := math.Abs(terms[i].Scale)
		if math.Float64bits(scale)%(1<<24) != 0 || !(scale >= 0x1p-500 && scale <= 0x1p500) {
			return false
		}
	}
	return t != schemas.Float64
}

func vectorDivide(values []float64, divisor float64) int {
	n := prefix(schemas.Float64, len(values), 4)
	if n > 0 {
		divideAVX2(n, &values[0], divisor)
	}
	return n
}

func vectorAdd(acc, other []float64) int {
	n := prefix(schemas.Float64, len(acc), 8)
	if n > 0 {
		addAVX2(n, &acc[0], &other[0])
	}
	return n
}

func vectorMin(acc []float64, t schemas.DType, data []byte) int {
	n := prefix(t, len(acc), 4)
	if n > 0 {
		minAVX2(int(t), n, &acc[0], &data[0])
	}
	return n
}

func vectorMax(acc []float64, t schemas.DType, data []byte) int {
	n := prefix(t, len(acc), 4)
	if n > 0 {
		maxAVX2(int(t), n, &acc[0], &data[0])
	}
	return n
}

func vectorSquares(l *Lanes, t schemas.DType, data []byte, n int) int {
	if n = prefix(t, n, laneCount); n > 0 {
		squaresAVX2(int(t), n, l, &data[0])
	}
	return n
}

func vectorSquaredDistance(l *Lanes, t schemas.DType, a, b []byte, n int) int {
	if n = prefix(t, n, laneCount); n > 0 {
		squaredDistanceAVX2(int(t), n, l, &a[0], &b[0])
	}
	return n
}

func vectorMaxAbs(t schemas.DType, data []byte, n int) (largest float64, done int) {
	if n = prefix(t, n, laneCount); n == 0 {
		return 0, 0
	}
	return maxAbsAVX2(int(t), n, &data[0]), n
}

func vectorMaxAbsDistance(t schemas.DType, a, b []byte, n int) (largest float64, done int) {
	if n = prefix(t, n, laneCount); n == 0 {
		return 0, 0
	}
	return maxAbsDistanceAVX2(int(t), n, &a[0], &b[0]), n
}

//go:noescape
func carriesAVX2(data *byte, size int, exponent, lowest uint64) uint64

//go:noescape
func widenAVX2(t, n int, dst *float64, data *byte)

//go:noescape
func narrowAVX2(t, n int, dst *byte, src *float64)

//go:noescape
func accumulateAVX2(t, n int, acc *float64, terms *Term, termCount int)

//go:noescape
func accumulateExactAVX2(t, n int, acc *float64, terms *Term, termCount int)

//go:noescape
func divideAVX2(n int, values *float64, divisor float64)

//go:noescape
func addAVX2(n int, acc, other *float64)

//go:noescape
func minAVX2(t, n int, acc *float64, data *byte)

//go:noescape
func maxAVX2(t, n int, acc *float64, data *byte)

//go:noescape
func squaresAVX2(t, n int, l *Lanes, data *byte)

//go:noescape
func squaredDistanceAVX2(t, n int, l *Lanes, a, b *byte)

//go:noescape
func maxAbsAVX2(t, n int, data *byte) float64

//go:noescape
func maxAbsDistanceAVX2(t, n int, a, b *byte) float64

//go:noescape
func vectorPrefetch(head []byte, last *byte)
