package copies

import (
	"log/slog"
	"math"
	"math/rand/v2"
	"os"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/pipeline/internal/feed"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/sources"
)

var partition = sources.Partition{Topic: "memory"}

type rig struct {
	*testing.T
	source *sources.Memory
	store  store.Copies
}

func newRig(t *testing.T) *rig { return &rig{t, sources.NewMemory(1), new(store.MemoryCopies)} }

func (r *rig) newSet() *Set { return NewSet(r.store, slog.New(slog.DiscardHandler)) }

func (r *rig) newKeeper(owner Owner) *Keeper {
	return NewKeeper(r.newSet(), feed.Log{Input: feed.Direct{Source: r.source}}, owner)
}

func (r *rig) keep(k *Keeper, limit int, offsets ...int64) (complete bool) {
	needs := Needs{Records: map[sources.Partition][]sources.Bounds{}, Before: func(sources.Partition) int64 { return math.MaxInt64 }, Limit: limit}
	for _, offset := range offsets {
		needs.Records[partition] = append(needs.Records[partition], sources.Bounds{Start: offset, End: offset + 1})
	}
	complete, err := k.Keep(r.Context(), needs)
	require.NoError(r, err)
	return complete
}

func (r *rig) holds(offset int64) bool {
	held, err := r.newSet().Holds(r.Context(), partition, offset)
	require.NoError(r, err)
	return held
}

func TestEveryNeededRecordCanBeReadThroughAnyTermsAndCompactions(t *testing.T) {
	r, random := newRig(t), rand.New(rand.NewPCG(1, 2))
	worker, keeper := r.newSet().Behind(r.source), r.newKeeper(Owner{"p", 0})
	var needed []int64
	for step := range int64(300) {
		var still []int64
		for _, offset := range needed {
			if random.IntN(4) > 0 {
				still = append(still, offset)
			}
		}
		offset := r.source.Append(0, sources.Record{Value: strconv.AppendInt(nil, step, 10)})
		needed = append(still, offset)
		if random.IntN(10) == 0 {
			keeper = r.newKeeper(Owner{"p", step})
		}
		require.True(t, r.keep(keeper, Budget, needed...))
		r.source.DeleteBefore(0, offset+1)

		for _, offset := range needed {
			batch, err := worker.Read(t.Context(), sources.Request{Partition: partition, Offset: offset})
			require.NoError(t, err)
			require.Equal(t, strconv.FormatInt(offset, 10), string(batch.Records[0].Value))
		}
		fresh := r.newSet()
		require.NoError(t, fresh.refresh(t.Context()))
		require.LessOrEqual(t, fresh.index.stored, 2*len(needed)*(recordWeight+3))
	}
}

func TestAReplacedOwnerDeletesNothingOfItsSuccessors(t *testing.T) {
	r := newRig(t)
	r.source.Append(0, sources.Record{})
	r.keep(r.newKeeper(Owner{"p", 2}), Budget, 0)
	r.keep(r.newKeeper(Owner{"p", 1}), Budget)
	assert.True(t, r.holds(0))
	r.source.DeleteBefore(0, 1)
	r.keep(r.newKeeper(Owner{"another", 1}), Budget, 0)
	assert.False(t, r.holds(0), "another pipeline's record is not this one's")
}

func TestCopyingStopsAtTheLimitAndGoesOnWithAHigherOne(t *testing.T) {
	r := newRig(t)
	for range 3 {
		r.source.Append(0, sources.Record{})
	}
	keeper := r.newKeeper(Owner{"p", 1})
	assert.False(t, r.keep(keeper, 2*recordWeight, 0, 1, 2))
	assert.False(t, r.holds(2))
	assert.True(t, r.keep(keeper, Budget, 0, 1, 2))
	assert.True(t, r.holds(2))
}

func TestAKeyThatOverdrawsLeavesRoomForOthers(t *testing.T) {
	r := newRig(t)
	r.source.Append(0, sources.Record{Key: []byte("x"), Value: make([]byte, share)})
	r.source.Append(0, sources.Record{Key: []byte("a")})
	assert.False(t, r.keep(r.newKeeper(Owner{"p", 1}), Budget, 0, 1))
	assert.Equal(t, []bool{false, true}, []bool{r.holds(0), r.holds(1)})
}

func TestTheStoredSampleOpens(t *testing.T) {
	r := newRig(t)
	sample, err := os.ReadFile("testdata/version1.bin")
	require.NoError(t, err)
	require.NoError(t, r.store.Append(t.Context(), sample))
	r.source.Append(0, sources.Record{})
	r.source.DeleteBefore(0, 1)
	batch, err := r.newSet().Behind(r.source).Read(t.Context(), sources.Request{Partition: partition})
	require.NoError(t, err)
	assert.Equal(t, []sources.Record{{Timestamp: 7, Key: []byte("k"), Value: []byte("v"), Headers: []sources.Header{{Key: []byte("h"), Value: []byte("1")}}}}, batch.Records)
}
