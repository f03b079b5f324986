package feed

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/chunk"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/sources"
)

// uploads sends chunks of values that never finish, and counts those given up by key.
type uploads struct {
	*ChunkSets
	givenUp map[string]int
	values  int
}

func (u *uploads) send(key string, values, chunks int) {
	reader := newReader(ledger.Cursor{}, Direct{})
	reader.batch = &sources.Batch{Records: []sources.Record{{Key: []byte(key)}}}
	for range values {
		u.values++
		for i := range chunks {
			u.Add(reader, chunk.Info{ID: fmt.Sprint(u.values), Index: i + 1, Count: chunk.MaxCount}, time.Time{})
			for _, set := range u.Expire(time.Time{}, func(sources.Partition) bool { return true }) {
				u.givenUp[set.Client]++
			}
		}
	}
}

func TestTheKeyThatOverdrawsGivesUpItsUploads(t *testing.T) {
	for name, test := range map[string]struct {
		others, othersChunks, values, chunks, givenUp int
	}{
		"its share of values":  {10, 1, 20_000, 1, 20_000 - maxUnfinishedOfKey},
		"its share of chunks":  {10, 1, 3, 30_000, 1},
		"the last free values": {maxUnfinished - 5, 1, 100, 1, 95},
		"the last free chunks": {1990, 100, 3, 900, 2},
	} {
		t.Run(name, func(t *testing.T) {
			u := &uploads{ChunkSets: NewChunkSets(nil, time.Time{}), givenUp: map[string]int{}}
			for i := range test.others {
				u.send(fmt.Sprint(i), 1, test.othersChunks)
			}
			u.send("flood", 1, test.chunks)
			// Shares outlive a restart.
			u.ChunkSets = NewChunkSets(u.Unfinished(), time.Time{})
			u.send("flood", test.values-1, test.chunks)
			require.Equal(t, map[string]int{"flood": test.givenUp}, u.givenUp)
		})
	}
}
