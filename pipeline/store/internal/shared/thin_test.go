package shared

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func saveThinned(kept []int64, version int64) []int64 {
	kept = append(kept, version)
	for _, surplus := range Thin(kept) {
		at, _ := slices.BinarySearch(kept, surplus)
		kept = slices.Delete(kept, at, at+1)
	}
	return kept
}

// Wherever retention ends, thinning loses at most a tenth of the retained rounds, unless
// no version was saved that near.
func TestThinningKeepsNineTenthsInReach(t *testing.T) {
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		saved, kept, pace := []int64{0}, []int64{0}, int64(1)
		for range 1 + random.IntN(2000) {
			if random.IntN(100) == 0 {
				pace = 1 << random.IntN(12)
			}
			saved = append(saved, saved[len(saved)-1]+1+random.Int64N(pace))
			kept = saveThinned(kept, saved[len(saved)-1])
		}
		newest := saved[len(saved)-1]
		for i, version := range saved[:len(saved)-1] {
			deleted := version + 1
			at, _ := slices.BinarySearch(kept, deleted)
			require.LessOrEqual(t, kept[at]-deleted, max((newest-deleted)/10, saved[i+1]-deleted), "seed %d", seed)
		}
	}
}

// These are the numbers in docs/replay.md.
func TestThinningBoundsTheVersions(t *testing.T) {
	const roundsPerSave = 1000
	limits := map[int64]int{100: 45, 10_000: 110, 1_000_000: 175}
	kept, most := []int64{0}, 0
	for saves := int64(1); saves <= 1_000_000; saves++ {
		kept = saveThinned(kept, saves*roundsPerSave)
		most = max(most, len(kept))
		if limit, stated := limits[saves]; stated {
			assert.LessOrEqual(t, most, limit)
		}
	}
}
