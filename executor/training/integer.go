package training

import (
	"math"
	"math/bits"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/internal/kernels"
	"github.com/fedstreamer/streamer/schemas"
)

// int128 holds any element of any integer type, and any round's sum of them.
type int128 struct {
	high int64
	low  uint64
}

func signed(x int64) int128 { return int128{x >> 63, uint64(x)} }

func integerAt(t schemas.DType, data []byte, i int) int128 {
	x := schemas.Tensor{DType: t, Data: data}.Int(i)
	if t.IsUnsigned() {
		return int128{low: uint64(x)}
	}
	return signed(x)
}

// fromFloat converts a whole number. Beyond ±2^65 it saturates, which is
// outside every type.
func fromFloat(x float64) int128 {
	magnitude := min(math.Abs(x), 0x1p65)
	n := int128{int64(magnitude / 0x1p64), uint64(math.Mod(magnitude, 0x1p64))}
	if x < 0 {
		return int128{^n.high, ^n.low}.add(signed(1))
	}
	return n
}

func (a int128) add(b int128) int128 {
	low, carry := bits.Add64(a.low, b.low, 0)
	return int128{a.high + b.high + int64(carry), low}
}

func (a int128) less(b int128) bool { return a.high < b.high || (a.high == b.high && a.low < b.low) }

// integerRange gives the lowest and highest values of an integer type.
func integerRange(t schemas.DType) (lowest int64, highest uint64) {
	highest = uint64(math.MaxUint64) >> (64 - 8*t.Size())
	if t.IsUnsigned() {
		return 0, highest
	}
	return int64(^(highest >> 1)), highest >> 1
}

// put writes element i, and reports false if it had to saturate.
func (a int128) put(t schemas.DType, data []byte, i int) (fits bool) {
	size := t.Size()
	low, high := integerRange(t)
	lowest, highest := signed(low), int128{low: high}
	switch {
	case a.less(lowest):
		a = lowest
	case highest.less(a):
		a = highest
	default:
		fits = true
	}
	for b := range size {
		data[i*size+b] = byte(a.low >> (8 * b))
	}
	return fits
}

// An integer's total takes two words.
func loadInteger(total []float64, i int) int128 {
	return int128{int64(math.Float64bits(total[2*i])), math.Float64bits(total[2*i+1])}
}

func (a int128) store(total []float64, i int) {
	total[2*i], total[2*i+1] = math.Float64frombits(uint64(a.high)), math.Float64frombits(a.low)
}

type integerSum struct{ dtype schemas.DType }

func (integerSum) Width() int           { return 2 }
func (integerSum) Zero(total []float64) { clear(total) }

func (r integerSum) Accumulate(total []float64, terms []executor.Term) {
	for i := range len(total) / 2 {
		sum := loadInteger(total, i)
		for _, term := range terms {
			sum = sum.add(integerAt(r.dtype, term.Data, i))
		}
		sum.store(total, i)
	}
}

func (integerSum) Merge(total, later []float64) {
	for i := range len(total) / 2 {
		loadInteger(total, i).add(loadInteger(later, i)).store(total, i)
	}
}

type integerExtreme struct {
	dtype  schemas.DType
	lowest bool
}

func (integerExtreme) Width() int { return 2 }

func (r integerExtreme) Zero(total []float64) {
	identity := int128{high: -2}
	if r.lowest {
		identity = int128{high: 2}
	}
	for i := range len(total) / 2 {
		identity.store(total, i)
	}
}

func (r integerExtreme) offer(total []float64, i int, x int128) {
	if x.less(loadInteger(total, i)) == r.lowest {
		x.store(total, i)
	}
}

func (r integerExtreme) Accumulate(total []float64, terms []executor.Term) {
	for _, term := range terms {
		for i := range len(total) / 2 {
			r.offer(total, i, integerAt(r.dtype, term.Data, i))
		}
	}
}

func (r integerExtreme) Merge(total, later []float64) {
	for i := range len(total) / 2 {
		r.offer(total, i, loadInteger(later, i))
	}
}

// integerMean sums the upper and lower 32 bits apart, so that counters beyond
// 2^53 keep their last digits.
type integerMean struct{ dtype schemas.DType }

func (integerMean) Width() int                   { return 2 }
func (integerMean) Zero(total []float64)         { clear(total) }
func (integerMean) Merge(total, later []float64) { kernels.Add(total, later) }

func (r integerMean) Accumulate(total []float64, terms []executor.Term) {
	for _, term := range terms {
		tensor := schemas.Tensor{DType: r.dtype, Data: term.Data}
		for i := range len(total) / 2 {
			x := tensor.Int(i)
			upper, lower := x/(1<<32), x%(1<<32)
			if r.dtype.IsUnsigned() {
				upper, lower = int64(uint64(x)>>32), int64(uint32(x))
			}
			total[2*i] += float64(term.Scale * float64(upper))
			total[2*i+1] += float64(term.Scale * float64(lower))
		}
	}
}

// roundedMean divides a total of integerMean, rounding half to even.
func roundedMean(upper, lower, weight float64) int128 {
	whole := math.Trunc(upper / weight)
	carried := float64(math.FMA(-whole, weight, upper) * 0x1p32)
	return fromFloat(whole * 0x1p32).add(fromFloat(math.RoundToEven((carried + lower) / weight)))
}

// settleIntegers writes the result of a total, saturating if it must. It
// reports false if that result is wrong: a sum that overflows, or NaN.
func (v *variable) settleIntegers(data []byte, total []float64, weight float64) (sound bool) {
	sound = true
	for i := range len(data) / v.DType.Size() {
		switch v.aggregation {
		case schemas.AggregationMean:
			roundedMean(total[2*i], total[2*i+1], weight).put(v.DType, data, i)
		case byAggregator:
			if math.IsNaN(total[i]) {
				sound = false
				continue
			}
			fromFloat(math.RoundToEven(total[i])).put(v.DType, data, i)
		default:
			sound = loadInteger(total, i).put(v.DType, data, i) && sound
		}
	}
	return sound
}
