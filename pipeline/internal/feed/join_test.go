package feed

import (
	"bytes"
	"context"
	"math/rand/v2"
	"os"
	"path/filepath"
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
	joined, err := v.Joined(v.t.Context(), ledger.Position{Partition: memory, Offset: chunks.Offsets[0], Chunks: chunks}, 0)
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

func TestAFullDiskRefusesOnlyWhatMayNotGoInMemory(t *testing.T) {
	source, value := sources.NewMemory(1), bytes.Repeat([]byte{7}, spool.HeapLimit+1)
	info := chunk.Info{ID: "upload", Index: 1, Count: 1, CRC: chunk.Checksum(value)}
	at := ledger.Position{Partition: memory, Chunks: &ledger.Chunks{Size: int64(len(value))}}
	at.Chunks.Offsets = []int64{source.Append(0, sources.Record{Value: value, Headers: info.Headers()})}
	rereader := NewRereader(Log{Input: Direct{Source: source, SpoolDir: filepath.Join(os.DevNull, "spool")}}, FreeAtOnce)
	defer rereader.Close()
	_, err := rereader.Joined(t.Context(), at, at.Chunks.Size-1)
	require.ErrorIs(t, err, ErrNoRoom)
	joined, err := rereader.Joined(t.Context(), at, at.Chunks.Size)
	require.NoError(t, err)
	require.True(t, bytes.Equal(value, joined.Value))
}

// countedSource counts the records that it has given.
type countedSource struct {
	*sources.Memory
	records int
}

func (s *countedSource) Read(ctx context.Context, request sources.Request) (*sources.Batch, error) {
	batch, err := s.Memory.Read(ctx, request)
	if err == nil {
		s.records += len(batch.Records)
	}
	return batch, err
}

func TestJoiningReadsEachChunkAFewTimesInAnyOrder(t *testing.T) {
	const chunks = 2000
	backwards := make([]int, chunks)
	for i := range backwards {
		backwards[i] = chunks - 1 - i
	}
	for name, test := range map[string]struct {
		values int
		order  []int
	}{
		"last first": {1, backwards}, "shuffled": {1, rand.Perm(chunks)}, "many small values": {chunks / 2, []int{1, 0}},
	} {
		t.Run(name, func(t *testing.T) {
			source := &countedSource{Memory: sources.NewMemory(1)}
			var parts [][]byte
			for i := range test.order {
				parts = append(parts, bytes.Repeat([]byte{byte(i)}, (i+1)%3))
			}
			value := slices.Concat(parts...)
			var positions []ledger.Position
			for range test.values {
				at := ledger.Position{Partition: memory, Chunks: &ledger.Chunks{Size: int64(len(value)), Offsets: make([]int64, len(parts))}}
				for _, i := range test.order {
					info := chunk.Info{ID: "upload", Index: i + 1, Count: len(parts), CRC: chunk.Checksum(value)}
					at.Offset = source.Append(0, sources.Record{Value: parts[i], Headers: info.Headers()})
					at.Chunks.Offsets[i] = at.Offset
				}
				positions = append(positions, at)
			}
			rereader := NewRereader(Log{Input: Direct{Source: source}}, FreeAtOnce)
			defer rereader.Close()
			for _, at := range positions {
				joined, err := rereader.Joined(t.Context(), at, 0)
				require.NoError(t, err)
				require.Equal(t, value, joined.Value)
			}
			require.LessOrEqual(t, source.records, 3*chunks)
		})
	}
}
