package savedmodel

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/schemas"
)

func written(t *testing.T, values map[string]any) string {
	dir := t.TempDir()
	require.NoError(t, Write(dir, values, []byte("note")))
	return dir
}

func TestEveryTypeComesBackFromSeveralBlocks(t *testing.T) {
	values := map[string]any{"text": make([]byte, 300), "truth": true}
	for dtype := schemas.Float16; dtype <= schemas.Uint64; dtype++ {
		for size := range 20 {
			values[fmt.Sprint(dtype, "/", size)] = schemas.Zeros(dtype, size, 2)
		}
	}
	read, note, err := Read(written(t, values))
	require.NoError(t, err)
	assert.Equal(t, values, read)
	assert.Equal(t, "note", string(note))
}

func TestDamageNeverGivesOtherValues(t *testing.T) {
	values := map[string]any{"text": []byte("abc"), "w": schemas.NewTensor([]float32{1, 2})}
	dir := written(t, values)
	index, err := os.ReadFile(filepath.Join(dir, indexFile))
	require.NoError(t, err)
	data, err := os.ReadFile(filepath.Join(dir, dataFile))
	require.NoError(t, err)
	both := slices.Concat(index, data)
	for bit := range 8 * len(both) {
		both[bit/8] ^= 1 << (bit % 8)
		// Padding and unused parts of the index have no checksum.
		if read, err := decodeBundle(both[:len(index)], both[len(index):]); err == nil {
			require.Equal(t, values, read, "bit %d", bit)
		}
		both[bit/8] ^= 1 << (bit % 8)
	}
	_, err = decodeBundle(index, data[:len(data)-1])
	assert.ErrorContains(t, err, "cut short")
}

func TestRebuildRefusesAnotherVersion(t *testing.T) {
	_, err := Rebuild([]byte(`{"version":2,"kind":"null"}`), nil)
	assert.ErrorContains(t, err, "has version 2")
}
