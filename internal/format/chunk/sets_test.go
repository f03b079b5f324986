package chunk

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/system/spool"
)

func TestIdentityIsTheOneThatLedgersHold(t *testing.T) {
	sum := sha256.Sum256([]byte(`3 7 "id" "key"`))
	require.Equal(t, fmt.Sprintf("%x", sum[:12]), Info{ID: "id", Index: 2, Count: 3, CRC: 7}.Identity([]byte("key")))
}

func TestSetsSortChunksIntoValues(t *testing.T) {
	var sets Sets[string, struct{}]
	a, _ := sets.Add("a", Info{Index: 2, Count: 2}, 10, 5)
	b, _ := sets.Add("b", Info{Index: 1, Count: 2}, 11, 5)
	_, repeated := sets.Add("a", Info{Index: 2, Count: 2}, 12, 5)
	require.True(t, repeated)
	require.False(t, a.Complete())
	sets.Add("a", Info{Index: 1, Count: 2}, 13, 4)
	require.True(t, a.Complete())
	require.Equal(t, []int64{13, 10}, a.InOrder())
	require.EqualValues(t, 9, a.Size)
	require.Equal(t, 3, sets.Chunks())
	require.Equal(t, []*Set[string, struct{}]{b, a}, slices.Collect(sets.QuietestFirst()))
	require.Equal(t, []*Set[string, struct{}]{a, b}, slices.Collect(sets.LatestFirst()))
	for set := range sets.QuietestFirst() {
		sets.Remove(set)
	}
	require.Zero(t, sets.Len())
	require.Zero(t, sets.Chunks())
}

func TestJoinCopiesAndSums(t *testing.T) {
	for _, size := range []int{10, spool.HeapLimit + 1} {
		value := bytes.Repeat([]byte("1234567"), size/7+1)[:size]
		parts := slices.Collect(slices.Chunk(value, size/3))
		whole := make([]byte, size)
		sum, err := Join(whole, len(parts), func(i int) ([]byte, error) { return parts[i], nil })
		require.NoError(t, err)
		require.True(t, bytes.Equal(value, whole))
		require.Equal(t, Checksum(value), sum)
	}
}
