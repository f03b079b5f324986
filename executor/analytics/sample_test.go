package analytics

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/internal/testkit/rowtest"
	"github.com/fedstreamer/streamer/schemas"
)

const fleetSize = 2000

// fleet has every device send the same values, all at one time.
func fleet(column string, after time.Duration, values ...int) (rows []row) {
	for device := range fleetSize {
		for _, v := range values {
			rows = append(rows, from(fmt.Sprint(device), row{column: v, "time": noon.Add(after)}))
		}
	}
	return rows
}

func assertShares(t *testing.T, want []float64, counts []int64, each int) {
	t.Helper()
	for i, share := range want {
		assert.InDelta(t, share, float64(counts[i])/float64(each*fleetSize), 4*math.Sqrt(share*(1-share)/fleetSize), "share %d", i)
	}
}

func TestEachOfADevicesRowsIsAsLikelyToCount(t *testing.T) {
	for _, kept := range []int{1, 2} {
		rule := ruleOf(t, usualNoise, Query{Name: "q", Select: []string{"histogram(v 1 2)"}, RowsPerGroup: kept})
		buckets := func(a any) []int64 {
			return rule.plan.totalsOf(a.(*accumulator))[0][""][rule.plan.queries[0].layout.measures[0].buckets:]
		}
		want := []float64{4.0 / 6, 1.0 / 6, 1.0 / 6}
		assertShares(t, want, buckets(summarize(t, rule, [][]row{fleet("v", 0, 0, 0, 0, 0, 1, 2)})), kept)
		assertShares(t, want, buckets(summarize(t, rule, [][]row{fleet("v", 0, 0), fleet("v", 0, 0, 0, 1), fleet("v", 0, 0, 2)})), kept)
		running := (&form{Rule: rule}).NewRunning()
		for pane, values := range [][]int{{0}, {0, 0, 1}, {0, 2}} {
			running.Enter(int64(pane), summarize(t, rule, [][]row{fleet("v", time.Duration(pane)*time.Minute, values...)}))
		}
		assertShares(t, want, buckets(running.Summary()), kept)
	}
}

func TestEachWindowChoosesAfreshAndByTheDevicesOwnRows(t *testing.T) {
	rule := ruleOf(t, usualNoise, Query{Name: "q", Select: []string{"count(v)"}})
	chosen := func(rows []row) map[string]float64 {
		values := map[string]float64{}
		for device, own := range summarize(t, rule, [][]row{rows}).Samples[0] {
			values[device] = own[0].trim(rule.plan.queries[0])[0].Values[0]
		}
		return values
	}
	rows := fleet("v", 0, 0, 1, 2, 3)
	today, tomorrow, same := chosen(rows), chosen(fleet("v", 24*time.Hour, 0, 1, 2, 3)), int64(0)
	for device, v := range today {
		if tomorrow[device] == v {
			same++
		}
	}
	assertShares(t, []float64{0.25}, []int64{same}, 1)
	delete(today, "0")
	assert.Equal(t, today, chosen(rows[4:]))
}

func TestEachOfADevicesGroupsIsAsLikelyToCount(t *testing.T) {
	rule := ruleOf(t, usualNoise, Query{Name: "q", Select: []string{"count"}, GroupBy: []string{"g"}, GroupsPerClient: 2})
	var devices []int64
	for _, cells := range rule.plan.totalsOf(summarize(t, rule, [][]row{fleet("g", 0, 0, 0, 0, 1, 2), fleet("g", 0, 3, 4)}))[0] {
		devices = append(devices, cells[devicesCell])
	}
	assertShares(t, slices.Repeat([]float64{0.4}, 5), devices, 1)
}

func TestARowThatDoesNotFitIsOneThatAddsToNoGroup(t *testing.T) {
	query := boundedQuery
	query.Where = []string{"g != 'none'"}
	rule := ruleOf(t, usualNoise, query)
	release := func(odd row) []byte {
		fold, rows := begin(t, rule, 1), []row{from("odd", odd), from("neighbour", row{"g": "0", "v": "1"})}
		require.NoError(t, add(t, fold, 0, schemas.MaxRun, crowd(2, 100)...))
		require.NoError(t, add(t, fold, 0, schemas.MaxRun, rows...))
		require.NoError(t, eachRun(t, rowtest.Encode(t, rows...), 1, func(update *schemas.Update) error {
			return (&form{Rule: rule}).Check(nil, &executor.Input{Update: update})
		}))
		result := finish(t, fold)
		return stored(t, []any{result.Metrics, result.Stats})
	}
	want := release(row{"g": "none", "v": "1"})
	assert.Equal(t, want, release(row{"g": "0", "v": "plenty"}))
	assert.Equal(t, want, release(row{"g": strings.Repeat("x", 2000), "v": "1"}))
	assert.NotEqual(t, want, release(row{"g": "0", "v": "1"}))
}

func TestADrainingBatterysMeanIsNotThatOfItsFirstRows(t *testing.T) {
	var levels []int
	for hour := range 24 {
		levels = append(levels, 100-4*hour)
	}
	// The first four have a mean of 94.
	query := Query{Name: "q", Select: []string{"mean(level)"}, RowsPerGroup: 4, Clamp: []Range{{"level", 0, 100}}}
	result := run(t, ruleOf(t, usualNoise, query), fleet("level", 0, levels...))
	assert.InDelta(t, 54, rowtest.Cells(t, result.Metrics, "level_mean")[0][0], 1)
}
