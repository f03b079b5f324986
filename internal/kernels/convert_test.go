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

func TestWidenThenNarrowChangesNothing(t *testing.T) {
	onEveryPath(t, allTypes, func(t *testing.T, dtype schemas.DType, random *rand.Rand) {
		for _, n := range lengths {
			tensor := randomTensor(random, dtype, n)
			wide := make([]float64, n)
			Widen(wide, dtype, tensor.Data)
			requireSameBits(t, tensor.Floats(), wide)
			if !dtype.IsFloat() {
				continue
			}

			back := schemas.Tensor{DType: dtype, Shape: tensor.Shape, Data: misaligned(random, len(tensor.Data))}
			require.True(t, Narrow(back.Data, dtype, wide))
			requireSameBits(t, wide, back.Floats())
			require.Equal(t, byte(0xff), back.Data[:len(back.Data)+1][len(back.Data)], "wrote past the end")
		}
	})
}

// Values one float64 step from a tie go wrong if they are rounded to float32 first.
func TestNarrowRoundsOnceAroundEvery16BitTie(t *testing.T) {
	onEveryPath(t, floatTypes[:2], func(t *testing.T, dtype schemas.DType, _ *rand.Rand) {
		value := func(bits uint16) float64 {
			return schemas.Tensor{DType: dtype, Data: []byte{byte(bits), byte(bits >> 8)}}.Float(0)
		}
		var inputs, want []float64
		for bits := uint16(0); !math.IsInf(value(bits+1), 0); bits++ {
			low, high, even := value(bits), value(bits+1), value(bits+bits&1)
			tie := (low + high) / 2
			inputs = append(inputs, math.Nextafter(tie, 0), tie, math.Nextafter(tie, high), -tie, math.Nextafter(low, high))
			want = append(want, low, even, high, -even, low)
		}
		got := schemas.Zeros(dtype, len(inputs))
		require.True(t, Narrow(got.Data, dtype, inputs))
		requireSameBits(t, want, got.Floats())
	})
}

func TestNarrowRoundsFloat32HalfToEven(t *testing.T) {
	onEveryPath(t, []schemas.DType{schemas.Float32}, func(t *testing.T, dtype schemas.DType, _ *rand.Rand) {
		got := schemas.Zeros(dtype, 4)
		require.True(t, Narrow(got.Data, dtype, []float64{1 + 0x1p-24, 1 + 0x3p-24, 1 + 0x1p-24 + 0x1p-52, 0x3p-150}))
		assert.Equal(t, []float64{1, 1 + 0x1p-22, 1 + 0x1p-23, 0x1p-148}, got.Floats())
	})
}

func TestNarrowRefusesWhatDoesNotFit(t *testing.T) {
	justUnder := func(x float64) float64 { return math.Nextafter(x, 0) }
	edges := map[schemas.DType]struct{ fit, overflow []float64 }{
		schemas.Float16:  {[]float64{justUnder(65520), 1e-300}, []float64{65520, -1e300}},
		schemas.BFloat16: {[]float64{justUnder(0x1.ffp127), 1e-300}, []float64{0x1.ffp127, -1e300}},
		schemas.Float32:  {[]float64{justUnder(0x1.ffffffp127), 1e-300}, []float64{0x1.ffffffp127, -1e300}},
		schemas.Float64:  {[]float64{math.MaxFloat64}, nil},
	}
	fullNaN := math.Float64frombits(math.MaxInt64)
	onEveryPath(t, floatTypes, func(t *testing.T, dtype schemas.DType, _ *rand.Rand) {
		narrow := func(x float64, position int) bool {
			src := make([]float64, 9)
			src[position] = x
			return Narrow(make([]byte, len(src)*dtype.Size()), dtype, src)
		}
		for position := range 9 {
			for _, x := range edges[dtype].fit {
				assert.True(t, narrow(x, position), "%v", x)
			}
			for _, x := range slices.Concat(edges[dtype].overflow, []float64{math.NaN(), fullNaN, -fullNaN, math.Inf(1), math.Inf(-1)}) {
				assert.False(t, narrow(x, position), "%v", x)
			}
		}
	})
}
