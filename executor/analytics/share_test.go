package analytics

import (
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/internal/testkit/rowtest"
	"github.com/fedstreamer/streamer/schemas"
)

func rowsOf(client string, count int, cells func(i int) row) []row {
	rows := make([]row, count)
	for i := range rows {
		rows[i] = from(client, cells(i))
	}
	return rows
}

// placings puts one device's rows before, among and after the others', and in other lanes.
func placings(sound, noisy []row) map[string][][]row {
	half := len(noisy) / 2
	return map[string][][]row{
		"before": {slices.Concat(noisy, sound)}, "after": {slices.Concat(sound, noisy)},
		"among": {slices.Concat(noisy[:40], sound, noisy[40:])}, "apart": {noisy[:half], sound, noisy[half:]},
	}
}

func TestTheDeviceWithTooManyKeysPaysAlone(t *testing.T) {
	noisy := rowsOf("noisy", 3000, func(i int) row { return row{"g": fmt.Sprint("noise", i)} })
	sound := slices.Concat(
		rowsOf("a", 100, func(i int) row { return row{"g": fmt.Sprint("key", i)} }),
		rowsOf("b", 30, func(i int) row { return row{"g": fmt.Sprint("key", i)} }))
	for _, minClients := range []int{1, 2} {
		rule := ruleOf(t, nil, Query{Name: "q", Select: []string{"count"}, GroupBy: []string{"g"}, MinClients: minClients, MaxGroups: 100})
		want := rowtest.Cells(t, run(t, rule, sound).Metrics, "g", "count")
		for name, lanes := range placings(sound, noisy) {
			assert.Equal(t, want, rowtest.Cells(t, run(t, rule, lanes...).Metrics, "g", "count"), name)
		}
	}
}

func TestAFleetPastTheLimitKeepsWholeGroups(t *testing.T) {
	var lanes [2][]row
	for key := range 1000 {
		lanes[0] = append(lanes[0], from(fmt.Sprint("a", key), row{"g": key}))
		lanes[1] = append(lanes[1], from(fmt.Sprint("b", key), row{"g": 999 - key}))
	}
	rule := ruleOf(t, nil, Query{Name: "q", Select: []string{"count"}, GroupBy: []string{"g"}, MaxGroups: 100})
	counts := rowtest.Cells(t, run(t, rule, lanes[:]...).Metrics, "count")
	assert.InDelta(t, 70, len(counts), 30)
	assert.Equal(t, slices.Repeat([][]any{{int64(2)}}, len(counts)), counts)
}

func TestOneDevicesManyValuesLowerNoOtherCount(t *testing.T) {
	rule := ruleOf(t, nil, Query{Name: "q", Select: []string{"top2(os)"}})
	noisy := rowsOf("noisy", 12_000, func(i int) row { return row{"os": fmt.Sprint("noise", i)} })
	sound := rowsOf("a", 5, func(i int) row { return row{"os": []string{"ios", "web"}[i%2]} })
	for name, lanes := range placings(sound, noisy) {
		got := rowtest.Cells(t, run(t, rule, lanes...).Metrics, "os_top1", "os_top1_count", "os_top2", "os_top2_count")
		assert.Equal(t, [][]any{{"ios", int64(3), "web", int64(2)}}, got, name)
	}
}

func TestADeviceThatOverdrawsMemoryLosesOnlyItsOwnRows(t *testing.T) {
	rule := ruleOf(t, nil, Query{Name: "q", Select: []string{"count", "top(note)"}, GroupBy: []string{"g"}, MaxGroups: 30})
	noisy := rowsOf("noisy", 20_000, func(i int) row { return row{"g": i % 20, "note": fmt.Sprint(i, strings.Repeat("x", 1000))} })
	rows := slices.Concat(noisy, rowsOf("a", 3, func(i int) row { return row{"g": 10 * i, "note": "sound"} }), rowsOf("b", 1, func(int) row { return row{"g": 20} }))
	var results [][]byte
	for _, length := range []int{7, schemas.MaxRun} {
		fold := begin(t, rule, 1)
		require.NoError(t, add(t, fold, 0, length, slices.Concat(rows, rows[len(noisy):])...))
		result := finish(t, fold)
		assert.InDelta(t, 4750, statsOf(result, "q").(map[string]any)["dropped_rows"], 250)
		assert.Subset(t, rowtest.Cells(t, result.Metrics, "g", "note_top1", "note_top1_count"),
			[][]any{{"0", "sound", int64(2)}, {"10", "sound", int64(2)}, {"20", "sound", int64(2)}})
		results = append(results, stored(t, []any{result.Metrics, result.Stats}))
	}
	assert.Equal(t, results[0], results[1])
}

func liveBytes() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestAValueInEveryPowerOfTwoTakesLittleMemory(t *testing.T) {
	const groups, powers = 100, 1300
	fold := begin(t, ruleOf(t, nil, Query{Name: "q", Select: []string{"p99(v)"}, GroupBy: []string{"g"}}), 1)
	before := liveBytes()
	for group := range groups {
		require.NoError(t, add(t, fold, 0, schemas.MaxRun, rowsOf("noisy", powers, func(i int) row { return row{"g": group, "v": math.Ldexp(1, i-1000)} })...))
	}
	assert.Less(t, liveBytes()-before, int64(16*groups*powers))
	assert.Equal(t, slices.Repeat([][]any{{0x1.02p286}}, groups), rowtest.Cells(t, finish(t, fold).Metrics, "v_p99"))
}

func TestADeviceWithinItsShareTipsNoQueryIntoSampling(t *testing.T) {
	var sound []row
	for key := range 98 {
		sound = append(sound, from(fmt.Sprint("a", key), row{"g": fmt.Sprint(key)}))
	}
	noisy := rowsOf("noisy", 10, func(i int) row { return row{"g": fmt.Sprint("noise", i)} })
	rule := ruleOf(t, nil, Query{Name: "q", Select: []string{"count"}, GroupBy: []string{"g"}, MaxGroups: 100})
	want := rowtest.Cells(t, run(t, rule, sound).Metrics, "g", "count")
	for _, lanes := range [][][]row{{slices.Concat(noisy, sound)}, {sound, noisy}, {noisy[:5], sound, noisy[5:]}} {
		assert.Subset(t, rowtest.Cells(t, run(t, rule, lanes...).Metrics, "g", "count"), want)
	}
}

func TestADeviceHasOneShareOfMemoryForAllLanes(t *testing.T) {
	const lanes, groups, each = 4, 8, 1000
	rule := ruleOf(t, nil, Query{Name: "q", Select: []string{"count", "top(note)"}, GroupBy: []string{"g"}, MaxGroups: 1000})
	var results [][]byte
	for _, early := range []bool{true, false} {
		fold, before := begin(t, rule, 1), liveBytes()
		for lane := range lanes {
			noisy := rowsOf("noisy", groups*each, func(i int) row {
				return row{"g": fmt.Sprint(lane, " ", i/each), "note": fmt.Sprint(i, strings.Repeat("x", 1000))}
			})
			require.NoError(t, add(t, fold, lane, schemas.MaxRun, noisy...))
			require.NoError(t, add(t, fold, lane, 1, from("a", row{"g": "sound", "note": "n"})))
			if early {
				require.NoError(t, fold.(executor.OrderedFold).MergeLanes())
			}
		}
		if early {
			assert.Less(t, liveBytes()-before, int64(sketchAllowance*3/2))
		}
		result := finish(t, fold)
		assert.InDelta(t, 2*groups*each, statsOf(result, "q").(map[string]any)["dropped_rows"], each)
		assert.Contains(t, rowtest.Cells(t, result.Metrics, "g", "count"), []any{"sound", int64(lanes)})
		results = append(results, stored(t, []any{result.Metrics, result.Stats}))
	}
	assert.Equal(t, results[0], results[1])
}
