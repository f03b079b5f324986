package feed

import (
	"context"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/fedstreamer/streamer/sources"
)

// meteredSource serves whole batches, whatever is asked, and counts the bytes
// that have not been given back.
type meteredSource struct {
	*sources.Memory
	batchBytes int
	out        atomic.Int64
}

func (s *meteredSource) Read(ctx context.Context, request sources.Request) (*sources.Batch, error) {
	request.MaxBytes = s.batchBytes
	batch, err := s.Memory.Read(ctx, request)
	if err != nil {
		return nil, err
	}
	size := 0
	for i := range batch.Records {
		size += sizeOf(&batch.Records[i])
	}
	s.out.Add(int64(size))
	batch.Size, batch.Release = size, func() { s.out.Add(-int64(size)) }
	return batch, nil
}

type budgeted struct {
	Direct
	total int
}

func (b budgeted) Budget(int) Budget { return Budget{Total: b.total} }

func TestRecordsThatTrickleInComeTogetherAfterALinger(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const linger = 100 * time.Millisecond
		source := sources.NewMemory(1)
		bounds, err := source.Bounds(t.Context())
		require.NoError(t, err)
		f, err := Open(t.Context(), Options{
			Input: Direct{Source: source}, Cursors: Start(bounds), Bounds: bounds, Linger: linger, Logger: slog.New(slog.DiscardHandler), Retire: FreeAtOnce,
		})
		require.NoError(t, err)
		defer f.Close()
		readAfter := func(pause time.Duration) (records int) {
			source.Append(0, sources.Record{Value: []byte("x")})
			time.Sleep(pause)
			synctest.Wait()
			require.NoError(t, f.Poll())
			for ; f.Head() != nil; records++ {
				f.Advance(f.Head())
			}
			return records
		}
		require.Equal(t, 1, readAfter(0), "the first is read at once")
		require.Zero(t, readAfter(linger/4))
		require.Zero(t, readAfter(linger/4))
		require.Equal(t, 3, readAfter(linger/2))
		time.Sleep(2 * linger)
		require.Equal(t, 1, readAfter(0), "so is the first after a lull")
	})
}

func TestFeedMergesOldestFirstWithinAnyBudget(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const largest = 3000
		partitions := rapid.IntRange(1, 20).Draw(t, "partitions")
		source := &meteredSource{Memory: sources.NewMemory(partitions), batchBytes: rapid.IntRange(1, 5000).Draw(t, "batch")}
		var want []int64
		for i, partition := range rapid.SliceOfN(rapid.Int32Range(0, int32(partitions-1)), 0, 200).Draw(t, "records") {
			source.Append(partition, sources.Record{Timestamp: int64(i), Value: make([]byte, 1000+i*7%(largest-1000))})
			want = append(want, int64(i))
		}
		bounds, err := source.Bounds(context.Background())
		require.NoError(t, err)
		budget := rapid.IntRange(1, 50_000).Draw(t, "budget")
		f, err := Open(context.Background(), Options{
			Input: budgeted{Direct{Source: source}, budget}, Cursors: Start(bounds), Bounds: bounds, UntilEnd: true, Inline: rapid.Bool().Draw(t, "inline"),
			Logger: slog.New(slog.DiscardHandler),
			Retire: FreeAtOnce,
		})
		require.NoError(t, err)
		var got []int64
		for !f.AtEnd() {
			reader := f.Head()
			if reader == nil {
				require.NoError(t, (<-f.Events())())
				continue
			}
			require.LessOrEqual(t, f.held, 2*budget+2*(source.batchBytes+2*largest))
			got = append(got, reader.Record().Timestamp)
			f.Advance(reader)
		}
		f.Close()
		require.True(t, slices.Equal(want, got), "got %v", got)
		require.Zero(t, source.out.Load(), "every batch is released once")
	})
}
