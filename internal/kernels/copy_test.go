package kernels

import (
	"bytes"
	"hash/crc32"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/schemas"
)

func TestCopyAndChecksumMatchesTheLibrary(t *testing.T) {
	onEveryPath(t, []schemas.DType{schemas.Uint8}, func(t *testing.T, dtype schemas.DType, random *rand.Rand) {
		sizes := []int{0, 1, 63, 32<<10 - 1, 32 << 10, 960 << 10}
		for range 100 {
			sizes = append(sizes, 32<<10+random.IntN(10_000))
		}
		for _, size := range sizes {
			src, before, start := randomTensor(random, dtype, size).Data, random.Uint32(), random.IntN(128)
			got, want := make([]byte, size+256), make([]byte, size+256)
			copy(want[start:], src)
			require.Equal(t, crc32.Update(before, castagnoli, src), CopyAndChecksum(got[start:][:size], src, before), size)
			require.True(t, bytes.Equal(want, got), size)
		}
	})
}
