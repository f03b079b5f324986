package fleet

import (
	"context"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/sources"
)

// meteredSource counts its reads, and the batches not yet released.
type meteredSource struct {
	*sources.Memory
	reads int
	held  int
}

func (s *meteredSource) Read(ctx context.Context, request sources.Request) (*sources.Batch, error) {
	batch, err := s.Memory.Read(ctx, request)
	if err == nil {
		s.reads, s.held, batch.Release = s.reads+1, s.held+1, func() { s.held-- }
	}
	return batch, err
}

func TestCacheReadsOnceWithinItsBudget(t *testing.T) {
	const size = 1 << 20
	source, value := &meteredSource{Memory: sources.NewMemory(1)}, make([]byte, size)
	for range 100 {
		source.Append(0, sources.Record{Value: value})
	}
	c := &cache{source: source}
	read := func(offset int64) *sources.Batch {
		batch, _, err := c.read(t.Context(), sources.Request{Partition: sources.Partition{Topic: "memory"}, Offset: offset, MaxBytes: size * 5 / 2})
		require.NoError(t, err)
		require.Equal(t, offset, batch.Records[0].Offset)
		return batch
	}
	read(0).Release()
	borrowed := read(1)
	assert.Equal(t, 1, source.reads)

	for offset := int64(2); offset < 100; offset += 2 {
		read(offset).Release()
	}
	assert.Equal(t, cacheBytes/(2*size)+1, source.held)
	c.forget(math.MaxInt64)
	assert.Equal(t, 1, source.held, "a borrowed batch outlives the cache's copy")
	borrowed.Release()
	assert.Zero(t, source.held)
}
