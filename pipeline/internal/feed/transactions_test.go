package feed

import (
	"context"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/sources"
)

// hidingSource has records on partition 0 that an open transaction hides.
type hidingSource struct {
	*sources.Memory
	hidden []sources.Record
}

func (s *hidingSource) Bounds(ctx context.Context) (map[sources.Partition]sources.Bounds, error) {
	all, err := s.Memory.Bounds(ctx)
	first := sources.Partition{Topic: "memory"}
	bounds := all[first]
	bounds.Held = int64(len(s.hidden))
	all[first] = bounds
	return all, err
}

func TestTransactionsThatOverlapWithoutEndKeepTheOrderAndDelayARecordByTwoAtMost(t *testing.T) {
	for name, aborted := range map[string]bool{"committed": false, "aborted": true} {
		t.Run(name, func(t *testing.T) {
			source := &hidingSource{Memory: sources.NewMemory(2), hidden: []sources.Record{{Timestamp: 1}}}
			bounds, err := source.Bounds(t.Context())
			require.NoError(t, err)
			f, err := Open(t.Context(), Options{
				Input: Direct{Source: abortingSource{source, aborted}}, Cursors: Start(bounds), Bounds: bounds,
				Inline: true, Logger: slog.New(slog.DiscardHandler), Retire: FreeAtOnce,
			})
			require.NoError(t, err)
			defer f.Close()
			var read []int64
			for now := int64(2); now < 40; now += 2 {
				// The next transaction has begun when the one before ends.
				source.Append(1, sources.Record{Timestamp: now})
				for _, ends := range []bool{false, true} {
					if ends {
						source.Append(0, source.hidden[0])
						source.hidden[0].Timestamp = now + 1
					}
					require.NoError(t, f.Poll())
					for head := f.Head(); head != nil; head = f.Head() {
						read = append(read, head.Record().Timestamp)
						f.Advance(head)
					}
				}
				if now > 4 {
					require.Contains(t, read, now-4)
				}
			}
			assert.IsIncreasing(t, read)
		})
	}
}

// abortingSource can leave out partition 0's records, as if their transactions were aborted.
type abortingSource struct {
	sources.Source
	aborted bool
}

func (s abortingSource) Read(ctx context.Context, request sources.Request) (*sources.Batch, error) {
	batch, err := s.Source.Read(ctx, request)
	if err == nil && s.aborted && request.Partition.Index == 0 {
		batch.Records = nil
	}
	return batch, err
}
