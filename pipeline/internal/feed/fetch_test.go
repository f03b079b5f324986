package feed

import (
	"context"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/chunk"
	"github.com/fedstreamer/streamer/sources"
)

// singleSource gives one record a read, and notes how much was asked for.
type singleSource struct {
	*sources.Memory
	asked []int
}

func (s *singleSource) Read(ctx context.Context, request sources.Request) (*sources.Batch, error) {
	s.asked = append(s.asked, request.MaxBytes)
	request.MaxBytes = 1
	return s.Memory.Read(ctx, request)
}

func TestReadsAreSmallAmongChunks(t *testing.T) {
	source := &singleSource{Memory: sources.NewMemory(1)}
	plain := sources.Record{Value: []byte("whole")}
	part := sources.Record{Value: []byte("part"), Headers: chunk.Info{ID: "a", Index: 1, Count: 2}.Headers()}
	for _, record := range []sources.Record{plain, part, plain, plain} {
		source.Append(0, record)
	}
	bounds, err := source.Bounds(t.Context())
	require.NoError(t, err)
	f, err := Open(t.Context(), Options{
		Input: Direct{Source: source}, Cursors: Start(bounds), Bounds: bounds, UntilEnd: true, Inline: true,
		Logger: slog.New(slog.DiscardHandler), Retire: func(int, func()) {},
	})
	require.NoError(t, err)
	defer f.Close()
	require.NoError(t, f.Poll())
	for reader := f.Head(); reader != nil; reader = f.Head() {
		f.Advance(reader)
	}
	require.Equal(t, []int{maxRead, maxRead, 1 << 20, maxRead}, source.asked)
}
