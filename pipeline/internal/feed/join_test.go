package feed

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
	"unique"

	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/chunk"
	"github.com/fedstreamer/streamer/internal/system/spool"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

var memory = unique.Make(sources.Partition{Topic: "memory"})

// largeValues joins values that are too large for the heap.
type largeValues struct {
	*Rereader
	t      *testing.T
	source *sources.Memory
	random *rand.ChaCha8
}

func newLargeValues(t *testing.T) largeValues {
	source := sources.NewMemory(1)
	rereader := NewRereader(Log{Input: Direct{Source: source, SpoolDir: t.TempDir()}}, FreeAtOnce)
	t.Cleanup(rereader.Close)
	return largeValues{rereader, t, source, rand.NewChaCha8([32]byte{})}
}

func (v largeValues) join(extra int, damage uint32) (*Joined, error) {
	value := make([]byte, spool.HeapLimit+extra)
	_, _ = v.random.Read(value)
	parts, chunks := slices.Collect(slices.Chunk(value, chunk.Size)), &ledger.Chunks{Size: int64(len(value))}
	info := chunk.Info{ID: "upload", Count: len(parts), CRC: chunk.Checksum(value) ^ damage}
	for _, part := range parts {
		info.Index++
		chunks.Offsets = append(chunks.Offsets, v.source.Append(0, sources.Record{Value: part, Headers: info.Headers()}))
	}
	joined, err := v.Joined(v.t.Context(), ledger.Position{Partition: memory, Offset: chunks.Offsets[0], Chunks: chunks})
	if err == nil {
		require.True(v.t, bytes.Equal(value, joined.Value))
	}
	return joined, err
}

func TestLargeValuesTakeTurnsInOneFile(t *testing.T) {
	values := newLargeValues(t)
	_, err := values.join(1, 0)
	require.NoError(t, err)
	values.Drop(ledger.Position{Partition: memory})
	file := values.joiner.(*directJoiner).buffers.spareFile
	require.NotNil(t, file)

	_, err = values.join(9, 1)
	require.ErrorAs(t, err, new(*schemas.Rejection))
	second, err := values.join(5, 0)
	require.NoError(t, err)
	require.Same(t, &file.Bytes()[0], &second.Value[0])

	_, err = values.join(1<<20, 0)
	require.NoError(t, err)
	require.Nil(t, file.Bytes(), "a file that is too small is freed")
}

func TestValueThatOutlivesItsJoinerFreesItsFile(t *testing.T) {
	var buffers joinBuffers
	first, err := buffers.take(t.TempDir(), spool.HeapLimit+1)
	require.NoError(t, err)
	second, err := buffers.take(t.TempDir(), spool.HeapLimit+1)
	require.NoError(t, err)
	first.Close()
	file := buffers.spareFile
	buffers.close()
	require.Nil(t, file.Bytes())
	second.Value[0] = 1
	second.Close()
	require.Nil(t, buffers.spareFile)
}
