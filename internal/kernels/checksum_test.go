package kernels

import (
	"hash/crc32"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/schemas"
)

func TestChecksumIsTheStandardLibrarys(t *testing.T) {
	onEveryPath(t, []schemas.DType{schemas.Uint8}, func(t *testing.T, dtype schemas.DType, random *rand.Rand) {
		for _, length := range []int{0, 1, 127, 1023, 1024, 1025, 1151, 1152, 1153, 4096, 100_003} {
			data, before := randomTensor(random, dtype, length).Data, random.Uint32()
			require.Equal(t, crc32.Update(before, castagnoli, data), Checksum(data, before), "%d bytes", length)
		}
	})
}
