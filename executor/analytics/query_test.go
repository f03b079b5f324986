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
	"pgregory.net/rapid"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/internal/format/valuecodec"
	"github.com/fedstreamer/streamer/internal/testkit/rowtest"
	"github.com/fedstreamer/streamer/schemas"
)

func TestOneDeviceCannotFillAGroup(t *testing.T) {
	rule := ruleOf(t, nil, Query{Name: "q", Select: []string{"sum(v)"}, GroupBy: []string{"g"}, MinClients: 3})
	alone := slices.Repeat([]row{from("a", row{"g": "hidden-key", "v": 1})}, 50)
	result := run(t, rule, alone, alone, []row{from("a", row{"g": "Y", "v": 1}), from("b", row{"g": "Y", "v": 2})}, []row{from("c", row{"g": "Y", "v": 3})})

	assert.Equal(t, [][]any{{noon, noon.Add(time.Hour), "q", "Y", 6.0}}, rowtest.Cells(t, result.Metrics, "window_start", "window_end", "query", "g", "v_sum"))
	assert.Equal(t, map[string]any{"groups": int64(1), "hidden_groups": int64(1), "dropped_rows": int64(0)}, statsOf(result, "q"))
	assert.NotContains(t, string(stored(t, []any{result.Metrics, result.Stats, result.State.Save()})), "hidden-key")
}

func TestAggregates(t *testing.T) {
	rule := ruleOf(t, nil, Query{Name: "q", Select: []string{
		"count", "count(v)", "SUM(v)", "mean(v)", "variance(v)", "min(v)", "max(v)", "histogram(v, 2, 9)", "p0(v)", "p100(v)", "distinct(os)", "top3(os)",
	}})
	result := run(t, rule,
		[]row{from("a", row{"v": 1.0, "os": "ios"}), from("a", row{"v": math.NaN(), "os": "web"}), from("b", row{"v": math.Inf(1)})},
		[]row{from("c", row{"v": 2, "os": "web"}), from("c", row{"v": 9}), from("c", row{"v": nil})},
		[]row{from("d", nil)},
		[]row{from("e", row{"v": 1e308})})
	want := map[string]any{
		"count": int64(8), "v_count": int64(3), "v_sum": 12.0, "v_mean": 4.0, "v_variance": 19.0, "v_min": 1.0, "v_max": 9.0,
		"v_lt_2": int64(1), "v_2_to_9": int64(1), "v_ge_9": int64(1), "v_p0": 1.0078125, "v_p100": 9.0, "v_missing": int64(2), "v_non_finite": int64(3),
		"os_distinct": int64(2), "os_top1": "web", "os_top1_count": int64(2), "os_top2": "ios", "os_top3": nil, "os_missing": int64(5),
	}
	for name, value := range want {
		assert.Equal(t, [][]any{{value}}, rowtest.Cells(t, result.Metrics, name), name)
	}
	assert.Equal(t, int64(5), result.Stats["clients"])
}

func TestSumsAndVariancesSurviveCancellation(t *testing.T) {
	rule := ruleOf(t, nil, Query{Name: "q", Select: []string{"sum(v)", "variance(w)"}})
	result := run(t, rule, []row{from("a", row{"v": 1e17, "w": 1e9 + 1}), from("a", row{"v": 1.0, "w": 1e9 + 2})}, []row{from("a", row{"v": -1e17, "w": 1e9 + 3})})
	assert.Equal(t, [][]any{{1.0, 1.0}}, rowtest.Cells(t, result.Metrics, "v_sum", "w_variance"))
}

func TestKeysAreTextAndStayApart(t *testing.T) {
	rule := ruleOf(t, nil, Query{Name: "q", Select: []string{"count"}, GroupBy: []string{"a", "b"}})
	result := run(t, rule,
		[]row{from("x", row{"a": "7", "b": "true"}), from("x", row{"a": "", "b": "k"}), from("x", row{"b": "k"}), from("x", row{"a": "k", "b": ""}), from("x", row{"a": "\xff"})},
		[]row{from("x", row{"a": 7, "b": true})},
		[]row{from("x", row{"a": 7.0, "b": true}), from("x", row{"a": 0.1}), from("x", row{"a": math.NaN()})})
	one := int64(1)
	assert.Equal(t, [][]any{{nil, nil, one}, {nil, "k", one}, {"", "k", one}, {"0.1", nil, one}, {"7", "true", int64(3)}, {"k", "", one}, {`\xff`, nil, one}},
		rowtest.Cells(t, result.Metrics, "a", "b", "count"))
}

func TestConditions(t *testing.T) {
	rows := []row{
		from("a", row{"n": 1.0, "os": "ios", "on": true}), from("b", row{"n": 2.0, "os": "it's and web", "on": false}),
		from("c", row{"n": math.NaN(), "os": "tv"}), from("d", row{"odd name": 5}),
	}
	for where, want := range map[string]string{
		"n = 1": "a", "n != 1": "b", "n<2": "a", "n <= 2": "ab", "n > 1": "b", "n >= 1 AND os = ios": "a", "n in (2, 1)": "ab", "n not in (1)": "b",
		"n is null": "cd", "os is not null": "abc", "os = 'it''s and web'": "b", "os in ('tv', ios)": "ac", "os not in (tv)": "ab", "os > 'j'": "c",
		"on = True": "a", "on != true": "b", `"odd name" = 5`: "d", "n = '2'": "b", "client_id = c": "c", "absent = 1": "",
		"'ios' = os": "a", "'j' < os": "c", "'odd name' = 5": "d", "'os' = ios": "a", "on": "a", "not on": "b",
	} {
		var got strings.Builder
		rule := ruleOf(t, nil, Query{Name: "q", Select: []string{"count"}, Where: []string{where}, GroupBy: []string{"client_id"}})
		for _, cells := range rowtest.Cells(t, run(t, rule, rows).Metrics, "client_id") {
			got.WriteString(cells[0].(string))
		}
		assert.Equal(t, want, got.String(), where)
	}
}

func TestWrongSettingsNameTheirKey(t *testing.T) {
	count := []string{"count"}
	for want, query := range map[string]Query{
		`select[1]: "mid(x)" is no aggregate`: {Select: []string{"count", "mid(x)"}},
		"has round, which is no aggregate":    {Select: []string{"round(mean(x), 2)"}},
		`"histogram(x" is not like`:           {Select: []string{"histogram(x"}},
		"needs rising numbers":                {Select: []string{"histogram(x 2 1)"}},
		"is past p100":                        {Select: []string{"p999(x)"}},
		"which is not one number":             {Select: []string{"top1(x) + 1"}},
		"needs an aggregate":                  {Select: []string{"1 + 1"}},
		`already have a column "n"`:           {Select: []string{"count as n", "sum(x) as n"}},
		"needs a column":                      {Select: []string{"sum"}},
		`already have a column "x_sum"`:       {Select: []string{"sum(x)", "sum(x)"}},
		`group_by: the results already have`:  {Select: count, GroupBy: []string{"round"}},
		`where[0]: "a = 1 or" is not`:         {Select: count, Where: []string{"a = 1 or"}},
		`"a in (1" is not`:                    {Select: count, Where: []string{"a in (1"}},
		"never closed":                        {Select: count, Where: []string{"a = 'x"}},
		"write `is null`":                     {Select: count, Where: []string{"a = null"}},
		"rows_per_group: applies only with":   {Select: count, RowsPerGroup: 2},
	} {
		query.Name = "q"
		_, err := New(Settings{Window: time.Hour, Queries: []Query{query}})
		assert.ErrorContains(t, err, want)
		assert.ErrorContains(t, err, "queries[0].")
	}
}

func TestARejectedRunCountsForNothingAndHidesItsCells(t *testing.T) {
	fold := begin(t, ruleOf(t, nil, Query{Name: "q", Select: []string{"count", "sum(v)"}, GroupBy: []string{"g"}}), 1)
	require.NoError(t, add(t, fold, 0, 10, from("a", row{"v": 1})))
	for reason, bad := range map[schemas.Reason][]row{
		schemas.ReasonSchema:   {from("a", row{"v": "secret"})},
		schemas.ReasonTooLarge: {from("a", row{"v": 1}), from("a", row{"g": strings.Repeat("secret", 200)})},
	} {
		var rejection *schemas.Rejection
		require.ErrorAs(t, add(t, fold, 0, 10, bad...), &rejection)
		assert.Equal(t, reason, rejection.Reason)
		assert.NotContains(t, rejection.Detail, "secret")
	}
	assert.Equal(t, [][]any{{int64(1), 1.0}}, rowtest.Cells(t, finish(t, fold).Metrics, "count", "v_sum"))
}

func TestPastTheLimitGroupsAreWholeOrAbsent(t *testing.T) {
	var rising []row
	for key := range 1000 {
		rising = append(rising, from("a", row{"g": key}))
	}
	falling := slices.Clone(rising)
	slices.Reverse(falling)
	result := run(t, ruleOf(t, nil, Query{Name: "q", Select: []string{"count"}, GroupBy: []string{"g"}, MaxGroups: 100}), rising, falling)
	counts := rowtest.Cells(t, result.Metrics, "count")
	assert.InDelta(t, 70, len(counts), 30)
	assert.Equal(t, slices.Repeat([][]any{{int64(2)}}, len(counts)), counts)
	assert.EqualValues(t, 2000-2*len(counts), statsOf(result, "q").(map[string]any)["dropped_rows"])
}

func TestOneDevicesManyKeysCrowdNothingOut(t *testing.T) {
	var rows []row
	for key := range 5000 {
		rows = append(rows, from("noisy", row{"g": -1 - key}))
	}
	for key := range 40 {
		rows = append(rows, from("a", row{"g": key}), from("b", row{"g": key}))
	}
	result := run(t, ruleOf(t, nil, Query{Name: "q", Select: []string{"count"}, GroupBy: []string{"g"}, MinClients: 2, MaxGroups: 100}), rows)
	assert.Len(t, rowtest.Cells(t, result.Metrics, "g"), 40)
}

func drawLanes(t *rapid.T) [][]row {
	oneRow := rapid.Custom(func(t *rapid.T) row {
		return from(fmt.Sprint(rapid.IntRange(0, 5).Draw(t, "client")), row{
			"g": rapid.IntRange(0, 6).Draw(t, "g"), "v": rapid.OneOf(rapid.Float64Range(-50, 50), rapid.Just(math.NaN())).Draw(t, "v"),
		})
	})
	return rapid.SliceOfN(rapid.SliceOfN(oneRow, 1, 40), 1, 3).Draw(t, "lanes")
}

func TestRunsAndWorkersChangeNoBit(t *testing.T) {
	rules := []*Rule{
		ruleOf(t, nil, Query{
			Name: "q", GroupBy: []string{"g"}, MinClients: 2, MaxGroups: 5,
			Select: []string{"count", "sum(v)", "variance(v)", "min(v)", "p50(v)", "histogram(v 0)", "distinct(v)", "top2(v)"},
		}),
		ruleOf(t, nil, Query{
			Name: "q", Where: []string{"v > g or not v/g < -3"},
			Select: []string{"p50(v/g)", "top2(v % 2) filter (where g > 2) as t", "sum(v * v) / count(absent) as r", "mean(g/v)"},
		}),
		ruleOf(t, faintNoise, boundedQuery),
		ruleOf(t, faintNoise, boundedExpressions),
		ruleOf(t, faintNoise, listedQuery),
	}
	rapid.Check(t, func(t *rapid.T) {
		rule, lanes := rapid.SampledFrom(rules).Draw(t, "rule"), drawLanes(t)
		coordinator := begin(t, rule, 1)
		for lane, rows := range slices.Backward(lanes) {
			worker, name := begin(t, rule, 1), executor.Lane{Partition: int32(lane)}
			require.NoError(t, add(t, worker, lane, rapid.IntRange(1, 5).Draw(t, "run"), rows...))
			partial, err := worker.Partial(name)
			require.NoError(t, err)
			partial, err = valuecodec.Read(stored(t, partial))
			require.NoError(t, err)
			require.NoError(t, coordinator.AddPartial(name, partial))
		}
		whole, parts := run(t, rule, lanes...), finish(t, coordinator)
		require.Equal(t, stored(t, []any{whole.Metrics, whole.Stats}), stored(t, []any{parts.Metrics, parts.Stats}))
	})
}
