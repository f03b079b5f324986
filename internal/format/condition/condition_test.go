package condition

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var device = Attributes{
	"a": 6.0, "b": 3.0, "none": nil, "os": "ios", "on": true, "m/a": 10.0, "m/b": 4.0, "latency-ms": 500.0, "cpu%": 50.0,
	"status": "ok", "error": nil, "zone": "eu-west-1", "day": "2024-05-02", "state": "OR", "not": 1.0, "firmware": "4.2",
	"started": "2024-05-01T10:00:00Z", "ended": "2024-05-01T10:00:00.5Z", "big": "9007199254740993", "bigger": "9007199254740992",
}

func TestTruths(t *testing.T) {
	for want, sources := range map[Truth][]string{
		True: {
			"a > 5 or b > 5 and a < 0", "not a < 0 and b = 3", "none > 1 or a = 6", "not (none > 1 and a = 0)",
			"a/b = 2", "a /b = 2", "2*a-b = 9", "a-b-1 = 2", "a%4 = 2", "-a = -6", "a / 0 is null", "a + none is null", "5 < a", "1 = 1",
			"a > b", "a = b*2", `a != "b"`, "a between b and 6", "a - 1 in (5, 7)", "coalesce(none, a) = 6", "abs(b - a) = b",
			"m/a / m/b = 2.5", "m/a/2 = 5", "-m/a = -10", "latency-ms/1000 = 0.5", "cpu% = 50", "m/a > m/b",
			"os = ios", "status != error", "zone = eu-west-1", "day >= 2024-05-01", "state = OR or a = 0", "not = 1",
			"firmware >= 4.1.2", "firmware != beta", "os > a1", "os != c++", "ended > started", "big > bigger", "on = TRUE",
			`a >= "4.1"`, `a > "400"`,
			"'ios' = os", `'ios' = "os"`, "'web' != (os)", "'a' = 6", "'os' = ios", "'os' = 'ios'", "'j' > os", "'2024-05-01T10:00:00.25Z' between started and ended",
			"on", "on and a = 6", "(on)", "m/a",
		},
		False: {"(a > 5 or b > 5) and a < 0", "none > 1 and a = 0", "none is not null", "os = (status)", "not on", "'web' = os", "a not between 0 and 9"},
		Unknown: {
			"none > 1", "not none > 1", "none > 1 or a = 0", "none not in (1)", "a / 0 > 1", "a % 0 = 0", "nullif(a, 6) = 6",
			"a != none", "a < omitted", "a != (omitted)", "status != (error)", "status < error", "'ios' != none", "not none",
		},
	} {
		for _, source := range sources {
			parsed, err := Parse(source)
			require.NoError(t, err, source)
			assert.Equal(t, want, parsed.Holds(device), source)
		}
	}
}

func TestAProductIsRoundedBeforeItIsAdded(t *testing.T) {
	parsed, err := Parse("-1 + x * y = 0 and x * y - 1 = 0")
	require.NoError(t, err)
	assert.Equal(t, True, parsed.Holds(Attributes{"x": 1 + 0x1p-30, "y": 1 - 0x1p-30}))
}

func TestFaultsAreNamed(t *testing.T) {
	for source, want := range map[string]string{
		"":                "it ends where a value should be",
		"a > 1 or":        "it ends where a value should be",
		"(a > 1":          "where `)` should be",
		"a > 1)":          "it has `)` where `and`, `or` or the end should be",
		"a > 1 or 2":      "where a comparison such as",
		"os || 'x' = 'y'": "there is no ||",
		"a > 1 && b > 1":  "there is no &&",
		"os = ‘mac os’":   "curly quotes",
		"a < b < c":       "it has `<` where",
		"a > b+":          "put 'quotes' around text",
		"a + 1 = 'x'":     "compares arithmetic with the text 'x'",
		"(a > 1) + 1 > 0": "a condition where a number should be",
		"sum(a) > 1":      "no function sum",
		"abs(a, b) > 1":   "wrong number of arguments",
		"a in (1, x)":     "both numbers and text",
		"a + 1 = null":    "`is null`",

		strings.Repeat("(", 100_000):             "nested more than 32 deep",
		strings.Repeat("not ", 33) + "a = 1":     "nested more than 32 deep",
		strings.Repeat("a+", 100_000) + "a = 1":  "more than 1000 operands",
		strings.Repeat("a=b or ", 600) + "a = 1": "more than 1000 operands",
	} {
		_, err := Parse(source)
		assert.ErrorContains(t, err, want, "%.40s", source)
	}
	for source, want := range map[string]string{
		"mean(v/)":                        `v/ lacks a value after its /; if it is a column's name, put "double quotes" around it`,
		"mean(v**2)":                      "lacks a value",
		"mean(v +)":                       "it has `)` where a value should be",
		"mean(odd name)":                  "takes one value",
		"sum(distinct a)":                 "only count takes `distinct`",
		"sum(a>0)":                        "count(*) filter (where",
		"sum(case when a > 0 then 1 end)": "there is no `case`",
		"top1(a || b)":                    "there is no ||",
		"mean(sum(v))":                    "no function sum",
		"sum(v) as":                       "where a name should be",
		"sum(v) total":                    "where an operator, `as` or the end should be",
		"count filter (v > 1)":            "where `where` should be",
		"count filter (where v >)":        "where a value should be",
	} {
		_, err := ParseItem(source)
		assert.ErrorContains(t, err, want, source)
	}
}

func TestOnlyLikelySlipsAreDoubted(t *testing.T) {
	for source, want := range map[string]string{
		"a < '10'": "write 10 for the number", "'10' > a": "write 10 for the number", "os = ‘ios’": "curly", "“os” in ('a')": "curly",
		"os = ios": "write 'ios'", "'ios' = os": "", "firmware = '4.1'": "", "zip < '01000'": "", "day < '2024-05-01'": "", "name = 'it’s'": "",
	} {
		parsed, err := Parse(source)
		require.NoError(t, err)
		doubts := strings.Join(Doubts(parsed), "")
		assert.Contains(t, doubts, want, source)
		assert.Equal(t, want == "", doubts == "", source)
	}
}

func TestPlainTextsAreReadAsInTheFirstSyntax(t *testing.T) {
	for _, source := range []string{
		"a<=-1.5e-3 AND 'odd name' = 'it''s'", "os not in (ios, 'web', a-b)", "x is not null and on = True", "t >= 2024-05-01T10:00:00Z",
		"/fs/path >= /var and c++ = 1",
	} {
		first, err := ParseFirst(source)
		require.NoError(t, err)
		now, err := Parse(source)
		require.NoError(t, err)
		assert.Equal(t, first, now, source)
	}
	for _, source := range []string{"count", " count( * )", "count()", "P99.9 (x)", "mean('a b')", `sum("a/b")`, "histogram(x -5, +0 1e-3)", "max(cpu%)", "sum(c++)", "min(/imu/x)"} {
		first, err := ParseFirstItem(source)
		require.NoError(t, err)
		now, err := ParseItem(source)
		require.NoError(t, err)
		assert.Equal(t, first, now, source)
	}
}

// Whatever parses can be walked and evaluated.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		"not (a/b >= -1.5 or os in ('ios', web)) and m/a * 2 between b and abs(none)", `status != "error" and cpu% is not null`,
		"sum(a%b) filter (where a > b) / nullif(count(*), 0) as r", "histogram(m/a-1 -5, 0)", "count(distinct os)",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, source string) {
		for _, parse := range []func(string) (All, error){Parse, ParseFirst} {
			if parsed, err := parse(source); err == nil {
				require.Equal(t, True, parsed.Holds(device)+not{parsed}.Holds(device))
				require.LessOrEqual(t, len(Reads(parsed)), len(Find[*Column](parsed)))
			}
		}
		for _, parse := range []func(string) (*Item, error){ParseItem, ParseFirstItem} {
			item, err := parse(source)
			if err != nil {
				continue
			}
			require.Len(t, Find[*Column](item.Value), len(item.Aggregates))
			for _, a := range item.Aggregates {
				if a.Argument != nil {
					a.Argument.Of(device)
				}
			}
		}
	})
}
