package kernels

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/schemas"
)

func TestFiniteFindsAFaultAtAnyPosition(t *testing.T) {
	onEveryPath(t, floatTypes, func(t *testing.T, dtype schemas.DType, random *rand.Rand) {
		size := dtype.Size()
		faults := []float64{math.NaN(), math.Inf(1), math.Inf(-1)}
		// From 16 KiB on, the vector code reads several parts side by side.
		for _, n := range append([]int{16384 / size, 16384/size + 1, 17400/size - 1}, lengths...) {
			data := randomTensor(random, dtype, n).Data
			require.True(t, Finite(dtype, data))
			for i := range n {
				element, fault := data[i*size:][:size], faults[random.IntN(len(faults))]
				was := slices.Clone(element)
				Narrow(element, dtype, []float64{fault})
				require.False(t, Finite(dtype, data), "%v at %d of %d", fault, i, n)
				copy(element, was)
			}
		}
	})
}

func TestIntegersAreAlwaysFinite(t *testing.T) {
	assert.True(t, Finite(schemas.Int32, schemas.NewTensor([]int32{-1, 0x7f800000}).Data))
}

func TestAccumulateAddsRoundedProductsInOrder(t *testing.T) {
	onEveryPath(t, allTypes, func(t *testing.T, dtype schemas.DType, random *rand.Rand) {
		for _, n := range lengths {
			for _, termCount := range []int{0, 1, 2, termsPerPass, 2*termsPerPass + 3} {
				got := randomTensor(random, schemas.Float32, n+1).Floats()[1:]
				want := slices.Clone(got)
				terms := make([]Term, termCount)
				for k := range terms {
					tensor := randomTensor(random, dtype, n)
					terms[k] = Term{Data: tensor.Data, Scale: random.Float64()}
					if n%2 == 1 {
						terms[k].Scale = float64(1 + random.IntN(999))
					}
					for i, x := range tensor.Floats() {
						want[i] += float64(terms[k].Scale * x)
					}
				}
				Accumulate(got, dtype, terms)
				requireSameBits(t, want, got)
			}
		}
	})
}

func TestAccumulateDoesNotFuse(t *testing.T) {
	onEveryPath(t, []schemas.DType{schemas.Float64}, func(t *testing.T, dtype schemas.DType, _ *rand.Rand) {
		// The product is 1 - 2^-60, which rounds to 1. Fused, the sum would be -2^-60.
		acc := slices.Repeat([]float64{-1}, 39)
		data := schemas.NewTensor(slices.Repeat([]float64{1 + 0x1p-30}, 39)).Data
		Accumulate(acc, dtype, []Term{{Data: data, Scale: 1 - 0x1p-30}})
		assert.Equal(t, make([]float64, 39), acc)
	})
}

// Scales of up to 29 bits may be fused, and those just beside them may not.
func TestAccumulateRoundsAlikeAtAnyScale(t *testing.T) {
	onEveryPath(t, floatTypes, func(t *testing.T, dtype schemas.DType, random *rand.Rand) {
		for _, scale := range []float64{0, 1, -999, 1<<29 - 1, 1<<30 - 1, 0x3p-500, 0x3p-1074, 0x3p499, 0x1p1023} {
			for _, n := range lengths {
				tensor := randomTensor(random, dtype, n)
				got, want := make([]float64, n), make([]float64, n)
				for i, x := range tensor.Floats() {
					// This leaves only the product's rounding error, if that was kept.
					got[i] = max(-math.MaxFloat64, min(-float64(scale*x), math.MaxFloat64))
					want[i] = got[i] + float64(scale*x)
				}
				Accumulate(got, dtype, []Term{{Data: tensor.Data, Scale: scale}})
				requireSameBits(t, want, got)
			}
		}
	})
}

func TestDivide(t *testing.T) {
	onEveryPath(t, []schemas.DType{schemas.Float64}, func(t *testing.T, dtype schemas.DType, random *rand.Rand) {
		for _, n := range lengths {
			got, divisor := randomTensor(random, dtype, n+1).Floats()[1:], random.NormFloat64()
			want := slices.Clone(got)
			for i := range want {
				want[i] /= divisor
			}
			Divide(got, divisor)
			requireSameBits(t, want, got)
		}
	})
}

func TestAdd(t *testing.T) {
	onEveryPath(t, []schemas.DType{schemas.Float64}, func(t *testing.T, dtype schemas.DType, random *rand.Rand) {
		for _, n := range lengths {
			got, other := randomTensor(random, dtype, n).Floats(), randomTensor(random, dtype, n).Floats()
			want := slices.Clone(got)
			for i := range want {
				want[i] += other[i]
			}
			Add(got, other)
			requireSameBits(t, want, got)
		}
	})
}

func TestMinAndMaxOrderTheZeros(t *testing.T) {
	onEveryPath(t, allTypes, func(t *testing.T, dtype schemas.DType, random *rand.Rand) {
		for _, n := range lengths {
			least, greatest := slices.Repeat([]float64{math.Inf(1)}, n), slices.Repeat([]float64{math.Inf(-1)}, n)
			wantLeast, wantGreatest := slices.Clone(least), slices.Clone(greatest)
			for range 3 {
				tensor := randomTensor(random, dtype, n)
				for i, x := range tensor.Floats() {
					wantLeast[i], wantGreatest[i] = math.Min(wantLeast[i], x), math.Max(wantGreatest[i], x)
				}
				Min(least, dtype, tensor.Data)
				Max(greatest, dtype, tensor.Data)
				requireSameBits(t, wantLeast, least)
				requireSameBits(t, wantGreatest, greatest)
			}
		}
	})
}

func TestNormsAreTheSameHoweverSliced(t *testing.T) {
	onEveryPath(t, allTypes, func(t *testing.T, dtype schemas.DType, random *rand.Rand) {
		for _, n := range lengths {
			a, b := randomTensor(random, dtype, n), randomTensor(random, dtype, n)
			var wantSquares, wantDistance, squares, distance Lanes
			var wantMax, wantMaxDistance float64
			for i, x := range a.Floats() {
				difference := x - b.Float(i)
				wantSquares[i%16] += float64(x * x)
				wantDistance[i%16] += float64(difference * difference)
				wantMax, wantMaxDistance = max(wantMax, math.Abs(x)), max(wantMaxDistance, math.Abs(difference))
			}
			cut := 16 * random.IntN(n/16+1) * dtype.Size()
			squares.AddSquares(dtype, a.Data[:cut])
			squares.AddSquares(dtype, a.Data[cut:])
			distance.AddSquaredDistance(dtype, a.Data[:cut], b.Data[:cut])
			distance.AddSquaredDistance(dtype, a.Data[cut:], b.Data[cut:])
			requireSameBits(t, wantSquares[:], squares[:])
			requireSameBits(t, wantDistance[:], distance[:])
			requireSameBits(t, []float64{wantMax, wantMaxDistance},
				[]float64{MaxAbs(dtype, a.Data), MaxAbsDistance(dtype, a.Data, b.Data)})
		}
	})
}

func TestLanesSumFromFirstToLast(t *testing.T) {
	assert.Equal(t, 0x1p53, (&Lanes{0: 0x1p53, 14: 1, 15: 1}).Sum())
	assert.Equal(t, 0x1p53+2, (&Lanes{0: 1, 1: 1, 15: 0x1p53}).Sum())
}

func TestTrimmedMeanMatchesSortingEachCoordinate(t *testing.T) {
	types := append([]schemas.DType{schemas.Int16}, floatTypes...)
	onEveryPath(t, types, func(t *testing.T, dtype schemas.DType, random *rand.Rand) {
		for _, clientCount := range []int{1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 13, 17, 23, 32, 33, 50, 67, 100, 261} {
			n := 64 + random.IntN(40)
			clients, columns := make([][]byte, clientCount), make([][]float64, n)
			for k := range clients {
				tensor := randomTensor(random, dtype, n)
				clients[k] = tensor.Data
				for i := range columns {
					columns[i] = append(columns[i], tensor.Float(i))
				}
			}
			median := (clientCount - 1) / 2
			for _, cut := range []int{0, clientCount / 5, random.IntN(median + 1), median} {
				want, got := make([]float64, n), slices.Repeat([]float64{7}, n)
				for i, column := range columns {
					slices.Sort(column)
					for _, x := range column[cut : clientCount-cut] {
						want[i] += x
					}
					want[i] /= float64(clientCount - 2*cut)
				}
				TrimmedMean(got, dtype, clients, cut)
				requireSameBits(t, want, got)
			}
		}
	})
}

func TestTrimmedMeanDropsAnOutlier(t *testing.T) {
	var clients [][]byte
	for _, x := range []float32{100, 2, 4, 1, 3} {
		clients = append(clients, schemas.Scalar(x).Data)
	}
	got := make([]float64, 1)
	TrimmedMean(got, schemas.Float32, clients, 1)
	assert.Equal(t, []float64{3}, got)
}

func TestLengthsThatDisagreePanic(t *testing.T) {
	values, short, whole := make([]float64, 64), make([]byte, 4*63), make([]byte, 4*64)
	for name, call := range map[string]func(){
		"Accumulate":         func() { Accumulate(values, schemas.Float32, []Term{{Data: whole}, {Data: short}}) },
		"Add":                func() { Add(values, values[1:]) },
		"CopyAndChecksum":    func() { CopyAndChecksum(short, whole, 0) },
		"Min":                func() { Min(values, schemas.Float32, short) },
		"Max":                func() { Max(values, schemas.Float32, short) },
		"Widen":              func() { Widen(values, schemas.Float32, short) },
		"Narrow":             func() { Narrow(short, schemas.Float32, values) },
		"Narrow to integers": func() { Narrow(make([]byte, 8), schemas.Int64, []float64{1}) },
		"AddSquaredDistance": func() { new(Lanes).AddSquaredDistance(schemas.Float32, whole, short) },
		"MaxAbsDistance":     func() { MaxAbsDistance(schemas.Float32, whole, short) },
		"TrimmedMean":        func() { TrimmedMean(values, schemas.Float32, [][]byte{whole, short}, 0) },
		"TrimmedMean of all": func() { TrimmedMean(values, schemas.Float32, [][]byte{whole, whole}, 1) },
	} {
		assert.Panics(t, call, name)
	}
}

func TestFoldingAllocatesNothing(t *testing.T) {
	onEveryPath(t, floatTypes, func(t *testing.T, dtype schemas.DType, random *rand.Rand) {
		data, acc := randomTensor(random, dtype, 1003).Data, make([]float64, 1003)
		assert.Zero(t, testing.AllocsPerRun(10, func() {
			var lanes Lanes
			Finite(dtype, data)
			lanes.AddSquares(dtype, data)
			MaxAbs(dtype, data)
			Min(acc, dtype, data)
			Accumulate(acc, dtype, []Term{{Data: data, Scale: 2}})
		}))
	})
}
