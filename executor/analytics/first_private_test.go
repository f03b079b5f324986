package analytics

import (
	"crypto/sha256"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/internal/testkit/rowtest"
	"github.com/fedstreamer/streamer/schemas"
)

func TestArithmeticOneKeepsItsPrivateBits(t *testing.T) {
	const recorded = `{"window_ns":3600000000000,"queries":[` +
		`{"name":"q","select":["count","sum(v)","mean(v)","histogram(v 0)"],"group_by":["g"],"min_clients":2,"max_groups":100000,` +
		`"groups_per_client":2,"rows_per_group":3,"clamp":[{"column":"v","min":-10,"max":20}]},` +
		`{"name":"r","select":["count(v)"],"min_clients":1,"max_groups":100000,"groups_per_client":1,"rows_per_group":1}],` +
		`"privacy":{"noise_multiplier":1,"epsilon":10,"delta":0.000001,"selection_delta":1e-7}}`
	restored, err := new(Rule).WithSettings([]byte(recorded))
	require.NoError(t, err)
	fold := beginIn(t, restored.(*Rule), 1, executor.Arithmetic{Version: 1})
	for lane := range 2 {
		var rows []row
		for i := range 3000 {
			rows = append(rows, from(fmt.Sprint(i%200), row{"g": i % 3, "v": float64((i+lane)%37) - 12.5}))
		}
		require.NoError(t, add(t, fold, lane, schemas.MaxRun, rows...))
	}
	result := finish(t, fold)
	require.Len(t, rowtest.Cells(t, result.Metrics["q"], "g"), 3)
	// The digest is from the release that had this arithmetic.
	assert.Equal(t, "81e1a55ca24b4fba", fmt.Sprintf("%.8x", sha256.Sum256(stored(t, []any{result.Metrics, result.Stats}))))
}

func TestATrialOfNewerQueriesRunsOnRoundsOfArithmeticOne(t *testing.T) {
	for _, query := range []Query{listedQuery, {Name: "q", Select: []string{"count"}}} {
		rule := ruleOf(t, usualNoise, query)
		assert.Same(t, rule, rule.inFirstArithmetic())
	}
}
