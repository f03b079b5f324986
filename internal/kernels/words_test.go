package kernels

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/schemas"
)

func TestWordsWrapAndCarryNothingToTheNext(t *testing.T) {
	onEveryPath(t, []schemas.DType{schemas.Uint32, schemas.Uint64}, func(t *testing.T, dtype schemas.DType, random *rand.Rand) {
		size := dtype.Size()
		word := func(data []byte, i int) uint64 { return uint64(schemas.Tensor{DType: dtype, Data: data}.Int(i)) }
		draw := func(n int) []byte {
			data := misaligned(random, n*size)
			for i := range data {
				data[i] = byte(random.Uint32())
			}
			return data
		}
		for _, n := range lengths {
			acc, data, wide := draw(n+9), draw(n), make([]uint64, n)
			before := slices.Clone(acc)
			AddWords(acc, dtype, data)
			AccumulateWords(wide, dtype, before[:n*size])
			AccumulateWords(wide, dtype, data)
			for i := range n {
				sum := word(before, i) + word(data, i)
				require.Equal(t, sum, wide[i])
				require.Equal(t, sum&(1<<(8*size)-1), word(acc, i))
			}
			require.Equal(t, before[n*size:], acc[n*size:])
		}
	})
}
