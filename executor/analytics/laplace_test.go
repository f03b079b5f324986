package analytics

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/internal/testkit/rowtest"
)

var laplaceNoise = &privacy.Settings{NoiseMultiplier: 1, Epsilon: 10, Delta: 1e-6, Laplace: true}

// Half of ε each for a count and a centred sum would give the count a variance of 8.
func TestUnderLaplaceACountAndASumShareOneRowsWorthOfNoise(t *testing.T) {
	query := Query{Name: "q", Select: []string{"count(v)", "sum(v)", "mean(v)"}, Clamp: []Range{{"v", -10, 10}}, StandardErrors: true}
	result := run(t, ruleOf(t, laplaceNoise, query), crowd(1, 1000))
	cells := rowtest.Cells(t, result.Metrics, "v_count_stderr", "v_sum_stderr", "v_mean")[0]
	assert.InEpsilon(t, 2/0.99, cells[0], 1e-4)
	assert.InEpsilon(t, 20/0.99, cells[1], 1e-4)
	assert.InDelta(t, 3, cells[2], 0.1)
}

func TestLaplaceChoosesGroupsByItsOwnTail(t *testing.T) {
	rule := ruleOf(t, laplaceNoise, Query{Name: "q", Select: []string{"count"}, GroupBy: []string{"g"}, GroupsPerClient: 2})
	// Ten releases share half of δ, for two groups each.
	chance, scale := 1e-6/2/10/2, 2/0.99
	devices, _ := rule.Smallest(0)
	assert.Equal(t, int(1+scale*math.Log(0.5/chance))+1, devices)
	assert.InDelta(t, 110, len(rowtest.Cells(t, run(t, rule, crowd(200, devices)).Metrics, "g")), 30)
}

func TestLaplaceRefusesADeviceThatChangesTooManyNumbers(t *testing.T) {
	query := Query{Name: "q", Select: []string{"median(v)"}, GroupBy: []string{"g"}, Clamp: []Range{{"v", 0, 1}}, GroupsPerClient: 1000, RowsPerGroup: 10}
	_, err := New(Settings{Window: time.Hour, Privacy: laplaceNoise, Queries: []Query{query}})
	require.ErrorContains(t, err, "queries[0].groups_per_client: lets a device change more than 16384 numbers")
}

// The first arithmetic has sensitivities in L2 norm.
func TestATrialOfLaplaceNeverTakesTheFirstArithmetic(t *testing.T) {
	gaussian, laplace := ruleOf(t, usualNoise, boundedQuery), ruleOf(t, laplaceNoise, boundedQuery)
	assert.NotSame(t, gaussian, gaussian.inFirstArithmetic())
	assert.Same(t, laplace, laplace.inFirstArithmetic())
}
