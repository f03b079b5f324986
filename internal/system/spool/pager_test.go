package spool

import (
	"bytes"
	"io"
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTrimBoundsWhatIsResidentAndLosesNothing(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells what is resident")
	}
	const size, bound = 2 * maxResident, maxResident + 8*TrimStep
	var pager Pager
	defer pager.Reset()
	data, err := pager.Take(size)
	require.NoError(t, err)
	before := residentFiles()
	require.NoError(t, Fill(data, rand.NewChaCha8([32]byte{})))
	assert.Less(t, residentFiles()-before, bound)

	again, want := rand.NewChaCha8([32]byte{}), make([]byte, TrimStep)
	for at := 0; at < size; at += TrimStep {
		_, err := io.ReadFull(again, want)
		require.NoError(t, err)
		require.True(t, bytes.Equal(want, data[at:at+TrimStep]))
		require.Less(t, residentFiles()-before, bound)
		Trim()
	}
}

func TestManySmallPiecesLeaveTheHeapToo(t *testing.T) {
	var pager Pager
	var pieces [][]byte
	for i := range 40 {
		piece, err := pager.Take(1 << 20)
		require.NoError(t, err)
		piece[0], pieces = byte(i), append(pieces, piece)
	}
	for i, piece := range pieces {
		assert.EqualValues(t, i, piece[0])
	}
	assert.Len(t, pager.files, 2)
	pager.Reset()
	assert.Empty(t, paged.files)
}
