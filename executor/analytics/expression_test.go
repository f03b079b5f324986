package analytics

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/ipc"
	"github.com/apache/arrow/go/v17/arrow/memory"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/internal/testkit/rowtest"
	"github.com/fedstreamer/streamer/schemas"
)

func selecting(t *testing.T, items ...string) *Rule {
	return ruleOf(t, nil, Query{Name: "q", Select: items})
}

func TestNamesOfResults(t *testing.T) {
	rule := ruleOf(t, nil, Query{Name: "q", GroupBy: []string{"app/os", "g"}, Select: []string{
		"app/os as os", "g", "mean(v/1000)", "sum(v) as total", "sum(v) / count", `count(*) filter (where v > 1) as "big ones"`,
		"max(v) filter (where v < 2)", "histogram(v * 2 -1) as h", "top1(v % 2) filter (where v > 1) as odd",
	}})
	table := run(t, rule, []row{from("a", row{"v": 1, "app/os": "ios"}), from("a", row{"v": 3, "app/os": "ios"})}).Metrics["q"].(schemas.Table)
	var got []string
	for _, column := range table.Columns[3:] {
		got = append(got, fmt.Sprint(column.Name, "=", column.Values[0]))
	}
	assert.Equal(t, []string{
		"os=ios", "g=<nil>", "v/1000_mean=0.002", "total=4", "sum(v) / count=2", "big ones=1", "max(v) filter (where v < 2)=1",
		"h_lt_-1=0", "h_ge_-1=2", "odd_top1=1", "odd_top1_count=1", "v/1000_missing=0", "v/1000_non_finite=0",
	}, got)
}

func TestEachRecordDecidesWhetherAWordIsAName(t *testing.T) {
	result := run(t, selecting(t, "sum(a/b) as s", "sum(v-1) as less"),
		[]row{from("member", row{"a/b": 100, "a": "text", "b": 1})},
		[]row{from("quotient", row{"a": 6, "b": 3, "v": 5, "v1": 1000})})
	assert.Equal(t, [][]any{{102.0, 4.0}}, rowtest.Cells(t, result.Metrics, "s", "less"))
}

func TestEachRowOfAMapHasItsOwnKeys(t *testing.T) {
	schema := arrow.NewSchema([]arrow.Field{
		{Name: "client_id", Type: arrow.BinaryTypes.String}, {Name: "time", Type: arrow.BinaryTypes.String},
		{Name: "m", Type: arrow.MapOf(arrow.BinaryTypes.String, arrow.PrimitiveTypes.Float64)},
	}, nil)
	record, _, err := array.RecordFromJSON(memory.DefaultAllocator, schema, strings.NewReader(`[
		{"client_id": "a", "time": "2024-05-01", "m": [{"key": "x/2", "value": 100}]},
		{"client_id": "a", "time": "2024-05-01", "m": [{"key": "x", "value": 8}]}]`))
	require.NoError(t, err)
	var stream bytes.Buffer
	writer := ipc.NewWriter(&stream, ipc.WithSchema(schema))
	require.NoError(t, errors.Join(writer.Write(record), writer.Close()))

	fold := begin(t, selecting(t, "sum(m/x/2) as s", "count filter (where m/x/2 > 1) as n", "sum(m/y)"), 1)
	require.NoError(t, eachRun(t, stream.Bytes(), 2, func(update *schemas.Update) error { return fold.Add(executor.Lane{}, update, 1) }))
	result := finish(t, fold)
	assert.Equal(t, [][]any{{104.0, int64(2)}}, rowtest.Cells(t, result.Metrics, "s", "n"))
	assert.Equal(t, "m/y", result.Stats["absent_columns"])
}

func TestAGuessedColumnRejectsNothingAndSpoilsNoNeighbour(t *testing.T) {
	rule := ruleOf(t, nil, Query{Name: "q", Select: []string{"count", "sum(a/2) as s"}, Where: []string{"status != error"}})
	rows := []row{
		from("a", row{"status": "ok", "error": strings.Repeat("long", 1000), "a": "words"}),
		from("b", row{"status": "ok", "error": "none", "a": "8"}),
		from("c", row{"status": "same", "error": "same", "a": "100"}),
	}
	for _, length := range []int{1, len(rows)} {
		fold := begin(t, rule, 1)
		require.NoError(t, add(t, fold, 0, length, rows...))
		assert.Equal(t, [][]any{{int64(2), 4.0}}, rowtest.Cells(t, finish(t, fold).Metrics, "count", "s"))
	}
}

func TestLiteralsStayExactInsideAnyCondition(t *testing.T) {
	rule := selecting(t, "count filter (where not (id != 9007199254740993 or 1 = 2)) as n", "count filter (where 9007199254740993 > id) as m")
	result := run(t, rule, []row{from("a", row{"id": 9007199254740993}), from("a", row{"id": 9007199254740992})})
	assert.Equal(t, [][]any{{int64(1), int64(1)}}, rowtest.Cells(t, result.Metrics, "n", "m"))
}

func TestAnAbsentColumnIsNullAndReported(t *testing.T) {
	rule := ruleOf(t, nil, Query{
		Name: "q", Select: []string{"sum(vv)", "mean(m/los)", "mean(v/1000)", "max(rare)"}, GroupBy: []string{"regoin"},
		Where: []string{"region = eu"},
	})
	odd := row{"region": "eu", "rare": 1, strings.Repeat("v", 500): 1}
	result := run(t, rule, []row{from("a", row{"v": 1, "m/loss": 1, "region": "eu"})}, []row{from("b", odd)})

	assert.Equal(t, [][]any{{nil}}, rowtest.Cells(t, result.Metrics, "vv_sum"))
	assert.Equal(t, "regoin, vv, m/los", result.Stats["absent_columns"])
	assert.Equal(t, []executor.AbsentColumn{
		{Query: "q", Name: "regoin", Nearest: "region"}, {Query: "q", Name: "vv", Nearest: "v"}, {Query: "q", Name: "m/los", Nearest: "m/loss"},
	}, result.Absent)
	assert.NotContains(t, run(t, selecting(t, "sum(v)"), []row{from("a", row{"v": 1})}).Stats, "absent_columns")
}

func TestAPrivateReleaseDoesNotTellThatAColumnIsAbsent(t *testing.T) {
	rule := ruleOf(t, usualNoise, Query{Name: "q", Select: []string{"sum(vv)"}, Clamp: []Range{{"vv", 0, 1}}})
	result := run(t, rule, crowd(1, 100))
	assert.IsType(t, 0.0, rowtest.Cells(t, result.Metrics, "vv_sum")[0][0])
	assert.NotContains(t, result.Stats, "absent_columns")
	assert.Len(t, result.Absent, 1)
}

func TestOnlyQueriesThatNeedTheNewerSyntaxAreRecordedWithIt(t *testing.T) {
	assert.NotContains(t, string(selecting(t, "count", "sum(v)").Settings()), "syntax")
	rule, rows := selecting(t, "mean(v/1000)"), []row{from("a", row{"v": 500})}
	for recorded, want := range map[string]any{string(rule.Settings()): 0.5, strings.Replace(string(rule.Settings()), `,"syntax":2`, "", 1): nil} {
		again, err := rule.WithSettings([]byte(recorded))
		require.NoError(t, err)
		assert.Equal(t, recorded, string(again.Settings()))
		assert.Equal(t, [][]any{{want}}, rowtest.Cells(t, run(t, again.(*Rule), rows).Metrics, "v/1000_mean"))
	}
}

func TestEveryRuleReadsBackFromItsSettings(t *testing.T) {
	items := []string{"g", "g as place", "count(*)", "count as n", "count(distinct v)", "distinct(v)", "sum(v)", "sum(v) / count", "mean(v/2)", "top1(g) as first"}
	rows := []row{from("a", row{"g": "x", "v": 4}), from("b", row{"g": "x", "v": 1})}
	for _, item := range items {
		for _, where := range []string{"v > 0", "v > 2 or g = x", `g >= "w"`, "v between 2 and 5"} {
			rule, err := New(Settings{Window: time.Hour, Queries: []Query{{Name: "q", Select: []string{item, "max(v)"}, Where: []string{where}, GroupBy: []string{"g"}}}})
			require.NoError(t, err)
			again, err := rule.WithSettings(rule.Settings())
			require.NoError(t, err, item)
			assert.Equal(t, run(t, rule, rows).Metrics, run(t, again.(*Rule), rows).Metrics, "%s where %s", item, where)
		}
	}
}

var boundedExpressions = Query{
	Name: "q", GroupBy: []string{"g"}, GroupsPerClient: 2, RowsPerGroup: 3,
	Select: []string{
		"count(*) filter (where v > 0) as n", "sum(1/v) filter (where v < 1 or g = 0) as inverse", "sum(v * v) / count as square",
		"histogram(abs(v) 1) filter (where g > 1) as h",
	},
	Clamp: []Range{{"inverse", -5, 5}, {"v*v", 0, 9}},
}

func TestPrivateArithmeticUsesOnlyNoisedNumbers(t *testing.T) {
	query := Query{Name: "q", Select: []string{"sum(v * 2) as s", "count as n", "sum(v * 2) / count as ratio"}, Clamp: []Range{{"s", 0, 10}}}
	rule := ruleOf(t, usualNoise, query)
	cells := rowtest.Cells(t, run(t, rule, crowd(1, 1000)).Metrics, "s", "n", "ratio")[0]
	assert.InDelta(t, 5000, cells[0], 100)
	assert.NotEqual(t, 5000.0, cells[0])
	assert.Equal(t, cells[0].(float64)/float64(cells[1].(int64)), cells[2])
	assert.Len(t, rule.plan.queries[0].layout.statistics, 2, "the ratio costs nothing")

	// An aggregate that is only an operand is noised too.
	query.Select, query.Clamp = []string{"count filter (where v > 0) + 0 as n"}, nil
	query.RowsPerGroup = 50
	assert.NotEqual(t, [][]any{{500.0}}, rowtest.Cells(t, run(t, ruleOf(t, usualNoise, query), crowd(1, 1000)).Metrics, "n"))
}

func TestUnsoundPrivateExpressionsAreRefused(t *testing.T) {
	for want, query := range map[string]Query{
		`as in [{column: "v / 2", min: 0`:    {Select: []string{"sum(v)", "mean(v / 2)"}, Clamp: []Range{{"v", 0, 1}}},
		"has max, which has no private form": {Select: []string{"count / max(v)"}},
		`"v" is listed twice`:                {Select: []string{"sum(v) as s"}, Clamp: []Range{{"s", 0, 1}, {"v", 0, 2}}},
	} {
		query.Name = "q"
		_, err := New(Settings{Window: time.Hour, Privacy: usualNoise, Queries: []Query{query}})
		assert.ErrorContains(t, err, want)
	}
}

func TestCountTakesAnyCellAndEveryAggregateTakesTheTime(t *testing.T) {
	rows := []row{
		from("a", row{"os": "ios", "v": 1.0}), from("b", row{"os": "web", "v": math.Inf(1)}),
		from("c", row{"v": 3.0, "time": noon.Add(90 * time.Second)}),
	}
	rule := selecting(t, "count(os)", "count(client_id)", "count(v)", "avg(v)", "count(os) filter (where os != 'web') as n", "count(time)",
		"max(time)", "max(time) - min(time) filter (where v > 0) as span")
	cells := rowtest.Cells(t, run(t, rule, rows).Metrics, "os_count", "os_missing", "client_id_count", "v_count", "v_avg", "n", "time_count", "time_max", "span")
	assert.Equal(t, [][]any{{int64(2), int64(1), int64(3), int64(2), 2.0, int64(1), int64(3), float64(noon.Unix() + 90), 30.0}}, cells)

	numbers, texts := rule.Columns()
	assert.NotContains(t, numbers, "os", "that would keep its texts from being read")
	assert.Contains(t, texts, "os")
	for _, strict := range []*Rule{selecting(t, "count(os)", "sum(os)"), selecting(t, "count(os)").inFirstArithmetic()} {
		assert.ErrorContains(t, add(t, begin(t, strict, 1), 0, 1, rows[0]), "a query needs it to be a number")
	}
}
