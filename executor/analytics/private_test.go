package analytics

import (
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/internal/testkit/rowtest"
	"github.com/fedstreamer/streamer/schemas"
)

var (
	faintNoise   = &privacy.Settings{NoiseMultiplier: 0.01, Epsilon: 1e5, Delta: 1e-6}
	usualNoise   = &privacy.Settings{NoiseMultiplier: 1, Epsilon: 10, Delta: 1e-6}
	boundedQuery = Query{
		Name: "q", Select: []string{"count", "sum(v)", "mean(v)", "histogram(v 0)"}, GroupBy: []string{"g"},
		GroupsPerClient: 2, RowsPerGroup: 3, Clamp: []Range{{"v", -10, 20}},
	}
	listedQuery = Query{
		Name: "q", Select: []string{"count", "stddev(v)", "p90(v)", "sum(v + 1) as s"}, GroupBy: []string{"g"}, Keys: [][]string{{"2"}, {"0"}, {"9"}},
		GroupsPerClient: 5, RowsPerGroup: 2, Clamp: []Range{{"v", -10, 20}, {"s", 5, 30}}, StandardErrors: true,
	}
)

func summarize(t require.TestingT, rule *Rule, lanes [][]row) *accumulator {
	window := &form{Rule: rule}
	merged := window.Zero()
	for i, rows := range lanes {
		lane := window.Zero()
		if len(rows) > 0 {
			require.NoError(t, eachRun(t, rowtest.Encode(t, rows...), schemas.MaxRun, func(update *schemas.Update) error {
				_, err := window.Accumulate(lane, &executor.Input{Update: update, Lane: executor.Lane{Partition: int32(i)}})
				return err
			}))
		}
		_, err := window.Merge(merged, lane)
		require.NoError(t, err)
	}
	return merged.(*accumulator)
}

// unnoised gives each part's sensitivity, and its values by group.
func unnoised(t require.TestingT, rule *Rule, lanes [][]row) (sensitivities []float64, values []map[string][]float64) {
	q := rule.plan.queries[0]
	totals := summarize(t, rule, lanes).Samples[0].totals(q)
	keys := q.candidates(totals)
	for _, part := range rule.plan.parts(q, totals, keys) {
		byKey := map[string][]float64{}
		for i, key := range keys {
			width := len(part.Values) / len(keys)
			byKey[key] = part.Values[i*width:][:width]
		}
		sensitivities, values = append(sensitivities, part.Sensitivity), append(values, byKey)
	}
	return sensitivities, values
}

// distances gives how far each part moves when one device's rows are taken out.
func distances(t require.TestingT, rule *Rule, lanes [][]row, client string) (moved, sensitivities []float64) {
	var others [][]row
	for _, rows := range lanes {
		others = append(others, slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return r["client_id"] == client }))
	}
	sensitivities, with := unnoised(t, rule, lanes)
	_, without := unnoised(t, rule, others)
	for part := range with {
		squares, sum := 0.0, 0.0
		for key, values := range with[part] {
			for i, x := range values {
				if rest := without[part][key]; rest != nil {
					x -= rest[i]
				}
				squares, sum = squares+x*x, sum+math.Abs(x)
			}
		}
		for key := range without[part] {
			require.Contains(t, with[part], key)
		}
		if rule.Privacy().Laplace {
			moved = append(moved, sum)
		} else {
			moved = append(moved, math.Sqrt(squares))
		}
	}
	return moved, sensitivities
}

func TestOneDeviceMovesEachPartByAtMostItsSensitivity(t *testing.T) {
	var rules []*Rule
	for _, query := range []Query{boundedQuery, boundedExpressions, listedQuery} {
		rules = append(rules, ruleOf(t, usualNoise, query), ruleOf(t, laplaceNoise, query))
	}
	rapid.Check(t, func(t *rapid.T) {
		moved, sensitivities := distances(t, rapid.SampledFrom(rules).Draw(t, "rule"), drawLanes(t), "0")
		for part := range moved {
			require.LessOrEqual(t, moved[part], sensitivities[part])
		}
	})
}

func TestAFloodOnEveryPartitionReachesTheSensitivityAndNoMore(t *testing.T) {
	var flood []row
	for i := range 200 {
		flood = append(flood, from("0", row{"g": i % 10, "v": 1e9}))
	}
	moved, sensitivities := distances(t, ruleOf(t, usualNoise, boundedQuery), [][]row{flood, flood, flood}, "0")
	assert.InEpsilonSlice(t, []float64{math.Sqrt2, 3 * math.Sqrt2, 6}, moved, 1e-12)
	assert.InEpsilonSlice(t, moved, sensitivities, 1e-4)
	moved, sensitivities = distances(t, ruleOf(t, laplaceNoise, boundedQuery), [][]row{flood, flood, flood}, "0")
	assert.Equal(t, []float64{2, 6, 6}, moved)
	assert.InEpsilonSlice(t, moved, sensitivities, 1e-4)
}

func crowd(groups, devices int) (rows []row) {
	for g := range groups {
		for device := range devices {
			rows = append(rows, from(fmt.Sprint(g, "-", device), row{"g": g, "v": device%2*10 - 2}))
		}
	}
	return rows
}

func TestNoiseHasTheStatedVariance(t *testing.T) {
	const groups, devices = 500, 100
	result := run(t, ruleOf(t, usualNoise, boundedQuery), crowd(groups, devices))
	// The devices, the histogram, the count of values and their centred sum share the cost.
	unit := 3 * math.Sqrt2 * math.Sqrt(4)
	for name, want := range map[string]struct{ value, deviation float64 }{
		"count": {devices, unit}, "v_sum": {3 * devices, math.Hypot(5, 15) * unit}, "v_lt_0": {devices / 2, unit}, "v_ge_0": {devices / 2, unit},
	} {
		cells := rowtest.Cells(t, result.Metrics, name)
		require.Len(t, cells, groups)
		var mean, variance float64
		for _, cell := range cells {
			x, isFloat := cell[0].(float64)
			if !isFloat {
				x = float64(cell[0].(int64))
			}
			noise := (x - want.value) / want.deviation
			mean, variance = mean+noise/groups, variance+noise*noise/groups
		}
		assert.InDelta(t, 0, mean, 4/math.Sqrt(groups), name)
		assert.InDelta(t, 1, variance, 4*math.Sqrt(2.0/groups), name)
	}
	assert.Equal(t, map[string]any{"groups": int64(groups)}, statsOf(result, "q"))
	assert.NotContains(t, result.Stats, "rows")
}

func TestSmallGroupsStayHiddenWhateverTheNoise(t *testing.T) {
	query := Query{Name: "q", Select: []string{"count"}, GroupBy: []string{"g"}}
	assert.Empty(t, rowtest.Cells(t, run(t, ruleOf(t, usualNoise, query), crowd(3000, 1)).Metrics, "g"))
	query.MinClients = 50
	assert.Empty(t, rowtest.Cells(t, run(t, ruleOf(t, usualNoise, query), crowd(100, 50)).Metrics, "g"))
	assert.Len(t, rowtest.Cells(t, run(t, ruleOf(t, usualNoise, query), crowd(20, 70)).Metrics, "g"), 20)
}

func TestNoiseRepeatsOnlyForTheSameRound(t *testing.T) {
	rule := ruleOf(t, usualNoise, boundedQuery)
	sums := func(round int64) [][]any {
		fold := begin(t, rule, round)
		require.NoError(t, add(t, fold, 0, schemas.MaxRun, crowd(2, 100)...))
		return rowtest.Cells(t, finish(t, fold).Metrics, "v_sum")
	}
	assert.Equal(t, sums(1), sums(1))
	assert.NotEqual(t, sums(1), sums(2))
	again, err := rule.WithSettings(rule.Settings())
	require.NoError(t, err)
	assert.Equal(t, rule.Settings(), again.Settings())
}

func TestOnlyPrivateFormsAreAllowed(t *testing.T) {
	for _, item := range []string{"min(v)", "max(v)", "distinct(v)", "top3(v)"} {
		_, err := New(Settings{Window: time.Hour, Privacy: usualNoise, Queries: []Query{{Name: "q", Select: []string{item}}}})
		assert.ErrorContains(t, err, "has no private form", item)
	}
	_, err := New(Settings{Window: time.Hour, Privacy: usualNoise, Queries: []Query{{Name: "q", Select: []string{"sum(v)"}}}})
	assert.ErrorContains(t, err, "queries[0].clamp: a private sum, mean, variance or quantile needs the range")
}

// A raised epsilon plans on half of δ again, so the release's own charge must set the threshold.
func TestGroupsNeedMoreDevicesOnceHalfOfDeltaIsSpent(t *testing.T) {
	query := Query{Name: "q", Select: []string{"count", "mean(v)"}, GroupBy: []string{"g"}, Clamp: []Range{{"v", 0, 100}}, RowsPerGroup: 4}
	for minClients, want := range map[int][2]int{1: {106, 127}, 50: {155, 176}} {
		query.MinClients = minClients
		first := ruleOf(t, &privacy.Settings{NoiseMultiplier: 10, Epsilon: 4, Delta: 1e-7}, query)
		raised := ruleOf(t, &privacy.Settings{NoiseMultiplier: 10, Epsilon: 8, Delta: 1e-7}, query)
		charge := privacy.AccountOf(first.Privacy().Cost(first.Privacy().Releases())).Open(*raised.Privacy())
		charge.FitSelection()
		key := keyOf(t, raised, 1).For(charge)
		before, _ := first.Smallest(0)
		after := int(raised.plan.threshold(raised.plan.queries[0], key.Threshold)) + 1
		assert.Equal(t, want, [2]int{before, after})

		const groups = 1000
		all := totals{}
		for g := range groups {
			all.of(raised.plan.queries[0], string(appendCell(nil, fmt.Append(nil, g), true)))[devicesCell] = int64(after)
		}
		shown, _, err := raised.plan.releasePrivately(&accumulator{totals: []totals{all}}, groups*after, key, nil, map[string]any{})
		require.NoError(t, err)
		assert.InDelta(t, groups/2, len(shown[0]), 70)
	}
}

func TestWithAPeriodEveryRowNamesTheUnit(t *testing.T) {
	weekly := *usualNoise
	weekly.Period = 7 * 24 * time.Hour
	result := run(t, ruleOf(t, &weekly, listedQuery), crowd(1, 10))
	assert.Equal(t, slices.Repeat([][]any{{"device per 1w"}}, 3), rowtest.Cells(t, result.Metrics, "privacy_unit"))
	_, err := New(Settings{Window: time.Hour, Privacy: &weekly, Queries: []Query{{Name: "q", Select: []string{"count as privacy_unit"}}}})
	assert.ErrorContains(t, err, `already have a column "privacy_unit"`)
}
