package sketch_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/zeebo/xxh3"
	"pgregory.net/rapid"

	"github.com/fedstreamer/streamer/executor/internal/sketch"
)

func TestEveryRankIsWithinOnePercent(t *testing.T) {
	normal := rapid.Float64Range(-1e100, 1e100).Filter(func(x float64) bool { return x == 0 || math.Abs(x) >= 0x1p-1022 })
	rapid.Check(t, func(t *rapid.T) {
		values := rapid.SliceOfN(normal, 1, 200).Draw(t, "values")
		// Some pages get enough values to have counters.
		for _, x := range values[:min(len(values), 3)] {
			for i := range rapid.IntRange(0, 300).Draw(t, "neighbours") {
				values = append(values, x*(1+float64(i)/300))
			}
		}
		var halves [2]sketch.Quantiles
		for i, x := range values {
			halves[i%2].Add(x)
		}
		halves[0].Merge(&halves[1])
		slices.Sort(values)
		for i, x := range values {
			require.InDelta(t, x, halves[0].AtRank(uint64(i+1)), math.Abs(x)/128)
		}
		require.True(t, math.IsNaN(halves[0].AtRank(uint64(len(values)+1))))
	})
}

func TestDistinctIsExactAndThenWithinTwoPercent(t *testing.T) {
	for _, count := range []int{0, 1, sketch.ExactUpTo, sketch.ExactUpTo + 1, 9000, 60_000, 170_000, 1_000_000} {
		var whole sketch.Distinct
		var parts [3]sketch.Distinct
		for i := range count {
			hash := xxh3.HashString(strconv.Itoa(i))
			whole.Add(hash)
			parts[min(i%7, 1)].Add(hash)
			parts[2*min(i%2, 1)].Add(hash)
		}
		parts[0].Merge(&parts[1])
		parts[0].Merge(&parts[2])
		assert.Equal(t, whole.Count(), parts[0].Count(), "merging %d", count)
		if count <= sketch.ExactUpTo {
			assert.EqualValues(t, count, whole.Count())
		} else {
			assert.InEpsilon(t, count, whole.Count(), 0.02)
		}
	}
}

func TestSketchesThatShareRegistersCountOnlyTheirOwnHashes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	var sketches [4]sketch.Distinct
	var hashes [4]sketch.Set
	for range 80 {
		i, other := random.IntN(4), random.IntN(4)
		switch step := random.IntN(4); {
		case step == 0:
			sketches[i], hashes[i] = sketches[other].Clone(), hashes[other].Clone()
		case step == 1 && i != other:
			sketches[i].Merge(&sketches[other])
			hashes[i].Merge(&hashes[other])
		default:
			for range 1 << random.IntN(12) {
				hash := random.Uint64()
				sketches[i].Add(hash)
				hashes[i].Add(hash)
			}
		}
		for i := range sketches {
			var plain sketch.Distinct
			for hash := range hashes[i].All() {
				plain.Add(hash)
			}
			require.Equal(t, plain.Count(), sketches[i].Count())
		}
	}
}

func TestFrequentCountsStayWithinTheirBound(t *testing.T) {
	for _, senders := range []int{1, 2, 50} {
		checkFrequentCounts(t, senders)
	}
}

func checkFrequentCounts(t *testing.T, senders int) {
	const added = 100_000
	zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.05, 1, 1e6)
	exact := map[string]int64{}
	var lanes [3]sketch.Frequent
	for i := range added {
		value := strconv.FormatUint(zipf.Uint64(), 10)
		exact[value]++
		lanes[i%3].Add([]byte(value), 1, uint64(i%senders))
	}
	lanes[0].Merge(&lanes[1])
	lanes[0].Merge(&lanes[2])
	items := lanes[0].Items()
	require.Greater(t, len(exact), 10*sketch.Counters)
	assert.LessOrEqual(t, len(items), 4*sketch.Counters)
	for place, item := range items[:10] {
		assert.Equal(t, strconv.Itoa(place), item.Value)
		assert.LessOrEqual(t, item.Count, exact[item.Value])
		assert.GreaterOrEqual(t, item.Count, exact[item.Value]-added/sketch.Counters)
	}
}
