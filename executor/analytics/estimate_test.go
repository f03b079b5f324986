package analytics

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/internal/testkit/rowtest"
	"github.com/fedstreamer/streamer/schemas"
)

func TestAggregatesShareWhatTheyCan(t *testing.T) {
	// The variances are as multiples of that of a lone count, with a clamp from 0 to 2.
	for items, want := range map[string]map[string]float64{
		"count":                     {"count": 1},
		"sum(v)":                    {"v_sum": 4},
		"count, sum(v)":             {"count": 2, "v_sum": 4},
		"count, count(v)":           {"count": 2, "v_count": 1},
		"count(v), histogram(v 1)":  {"v_count": 2, "v_lt_1": 1},
		"count, histogram(v 1)":     {"count": 3, "v_lt_1": 1},
		"count(v), sum(v), mean(v)": {"v_count": 2, "v_sum": 4},
		"count, mean(v), count(v)":  {"count": 3, "v_count": 2},
		"count(v), mean(v), variance(v), stddev(v)": {"v_count": 3},
		"count, p50(v), p99(v)":                     {"count": 3},
		"count, g":                                  {"count": 1},
	} {
		query := Query{Name: "q", Select: strings.Split(items, ", "), StandardErrors: true}
		if strings.Contains(items, "sum") || strings.Contains(items, "mean") || strings.Contains(items, "p50") {
			query.Clamp = []Range{{"v", 0, 2}}
		}
		if slices.Contains(query.Select, "g") {
			query.GroupBy = []string{"g"}
		}
		result := run(t, ruleOf(t, usualNoise, query), crowd(1, 100))
		for name, variance := range want {
			assert.InEpsilon(t, math.Sqrt(variance), rowtest.Cells(t, result.Metrics, name+"_stderr")[0][0], 0.001, "%s of %s", name, items)
		}
	}
}

func TestTwoStandardErrorsCoverTheExactResult(t *testing.T) {
	t.Run("gaussian", func(t *testing.T) {
		checkCoverage(t, privacy.Settings{NoiseMultiplier: 8, Epsilon: 10, Delta: 1e-6}, 0.95)
	})
	t.Run("laplace", func(t *testing.T) {
		checkCoverage(t, privacy.Settings{NoiseMultiplier: 2, Epsilon: 10, Delta: 1e-6, Laplace: true}, 0.94)
	})
}

func checkCoverage(t *testing.T, noise privacy.Settings, want float64) {
	const devices, releases = 4000, 1000
	random := rand.New(rand.NewPCG(1, 0))
	var rows []row
	var sorted []float64
	for device := range devices {
		cells := row{"g": 0}
		if v := 100 * random.Float64() * math.Sqrt(random.Float64()); device%10 > 0 {
			cells["v"], sorted = v, append(sorted, v)
		}
		rows = append(rows, from(fmt.Sprint(device), cells))
	}
	slices.Sort(sorted)
	query := Query{Name: "q", GroupBy: []string{"g"}, Select: []string{
		"count", "count(v)", "sum(v)", "mean(v)", "variance(v)", "stddev(v)", "histogram(v 20 50)", "sum(v + 1) as bare",
		"count(v) / count as present", "sum(v) - 30 * count(v) as excess", "stddev(v) / mean(v) as relative",
		"p10(v)", "median(v)", "p90(v)", "p75(v) - p25(v) as iqr",
	}}
	exact := run(t, ruleOf(t, nil, query), rows).Metrics
	// Exact queries have sketches for these.
	quantile := func(fraction float64) float64 { return sorted[int(fraction*float64(len(sorted)))] }
	quantiles := map[string]float64{"v_p10": quantile(0.1), "v_median": quantile(0.5), "v_p90": quantile(0.9), "iqr": quantile(0.75) - quantile(0.25)}

	query.Clamp, query.StandardErrors = []Range{{"v", 0, 100}, {"bare", 1, 101}}, true
	rule := ruleOf(t, &noise, query)
	summary, covered := &accumulator{totals: rule.plan.totalsOf(summarize(t, rule, [][]row{rows}))}, map[string]float64{}
	for round := range int64(releases) {
		shown, _, err := rule.plan.releasePrivately(summary, devices, keyOf(t, rule, round), nil, map[string]any{})
		require.NoError(t, err)
		for pair := range slices.Chunk(rule.plan.queries[0].outputs, 2) {
			name := pair[0].name
			truth, isQuantile := quantiles[name]
			if !isQuantile {
				truth = numberOf(rowtest.Cells(t, exact, name)[0][0])
			}
			if math.Abs(numberOf(pair[0].of(shown[0][0]))-truth) <= 1.96*numberOf(pair[1].of(shown[0][0])) {
				covered[name] += 1.0 / releases
			}
		}
	}
	require.Len(t, covered, 17)
	t.Log(covered)
	for name, share := range covered {
		if _, isQuantile := quantiles[name]; isQuantile {
			assert.InDelta(t, 0.96, share, 0.035, name)
		} else {
			assert.InDelta(t, want, share, 0.025, name)
		}
	}
}

func TestAnEmptyGroupHasNoMeanAndAnOverflowNoError(t *testing.T) {
	query := Query{
		Name: "q", Select: []string{"mean(v)", "stddev(v)", "median(v)", "count * 1e308 * 10 as huge", "count - count as none"},
		Clamp: []Range{{"v", 0, 1}}, StandardErrors: true,
	}
	result := run(t, ruleOf(t, faintNoise, query), fleet("other", 0, 1))
	cells := rowtest.Cells(t, result.Metrics, "v_mean", "v_mean_stderr", "v_stddev", "v_stddev_stderr", "v_median", "huge", "huge_stderr", "none_stderr")
	assert.Equal(t, [][]any{{nil, nil, nil, nil, nil, nil, nil, 0.0}}, cells)
}

// Arithmetic 1 did not centre, so it is the yardstick. Its error grows with the clamp's distance from 0.
func TestCentringCutsAMeansError(t *testing.T) {
	const groups, devices = 300, 100
	var rows []row
	for device := range groups * devices {
		rows = append(rows, from(fmt.Sprint(device), row{"g": device % groups, "v": 37}))
	}
	for clamp, gain := range map[Range]float64{{"v", 0, 74}: 2.2, {"v", 32, 42}: 11.2} {
		rule := ruleOf(t, usualNoise, Query{Name: "q", Select: []string{"mean(v)"}, GroupBy: []string{"g"}, Clamp: []Range{clamp}})
		errorIn := func(version int) float64 {
			fold, squares := beginIn(t, rule, 1, executor.Arithmetic{Version: version}), 0.0
			require.NoError(t, add(t, fold, 0, schemas.MaxRun, rows...))
			means := rowtest.Cells(t, finish(t, fold).Metrics, "v_mean")
			require.Len(t, means, groups)
			for _, mean := range means {
				squares += (mean[0].(float64) - 37) * (mean[0].(float64) - 37)
			}
			return math.Sqrt(squares / groups)
		}
		assert.InEpsilon(t, gain, errorIn(1)/errorIn(2), 0.2, "%v", clamp)
	}
}
