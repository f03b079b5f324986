package feed

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/system/retry"
	"github.com/fedstreamer/streamer/sources"
)

// troubledSource has the fault that it is given, by the name of the trouble that follows.
type troubledSource struct {
	*sources.Memory
	mu    sync.Mutex
	fault string
}

func (s *troubledSource) has(fault string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.fault == fault
}

func (s *troubledSource) set(fault string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fault = fault
}

func (s *troubledSource) Read(ctx context.Context, request sources.Request) (*sources.Batch, error) {
	if s.has("read new updates") && request.Partition.Index == 1 {
		return nil, sources.ErrUnavailable
	}
	return s.Memory.Read(ctx, request)
}

func (s *troubledSource) Bounds(ctx context.Context) (map[sources.Partition]sources.Bounds, error) {
	if s.has("list the partitions' offsets") {
		return nil, sources.ErrUnavailable
	}
	bounds, err := s.Memory.Bounds(ctx)
	if s.has("read past an open transaction") {
		bounds[sources.Partition{Topic: "memory", Index: 1}] = sources.Bounds{Held: 3}
	}
	return bounds, err
}

func TestAFeedReportsEachWaitForAsLongAsItLasts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		troubles, logger := map[string]error{}, slog.New(slog.DiscardHandler)
		ctx := retry.WithReports(t.Context(), retry.Retrier{Logger: logger, OnTrouble: func(what string, err error) {
			troubles[what] = err
			maps.DeleteFunc(troubles, func(_ string, err error) bool { return err == nil })
		}})
		source := &troubledSource{Memory: sources.NewMemory(3)}
		bounds, err := source.Bounds(ctx)
		require.NoError(t, err)
		f, err := Open(ctx, Options{Input: Direct{Source: source}, Cursors: Start(bounds), Bounds: bounds, Logger: logger, Retire: FreeAtOnce})
		require.NoError(t, err)
		defer f.Close()
		troublesWith := func(fault string) []string {
			source.set(fault)
			for until := time.Now().Add(20 * time.Second); time.Now().Before(until); {
				require.NoError(t, f.Wait(ctx))
			}
			return slices.Collect(maps.Keys(troubles))
		}
		for _, fault := range []string{"read new updates", "list the partitions' offsets", "read past an open transaction"} {
			require.Equal(t, []string{fault}, troublesWith(fault))
			require.Empty(t, troublesWith(""))
		}
	})
}
