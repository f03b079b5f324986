package training

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAStatedWeightCountsAsTheSettingsSay(t *testing.T) {
	for name, c := range map[string]struct {
		aggregate          Aggregate
		weight, mean, loss float64
	}{
		"max_weight": {Aggregate{MaxWeight: new(5.0)}, 8, 2.5, 5},
		"uniform":    {Aggregate{Weighting: uniform}, 3, 4.0 / 3, 8.0 / 3},
		"clipped":    {Aggregate{MaxWeight: new(5.0), Clip: &Bound{Norm: 2}}, 8, 1.25, 5},
		"krum":       {Aggregate{MaxWeight: new(5.0), Method: methodKrum, Keep: 3}, 8, 2.5, 5},
	} {
		update := func(x, weight float64) sent {
			return w(f64(x)).times(weight).measuring(map[string]float64{"loss": 2 * x})
		}
		s := zeroW(t, Settings{Aggregate: c.aggregate}, 1).round(update(0, 3), update(4, 1<<53), update(0, 0))
		assert.Equal(t, []float64{c.mean}, s.w(), name)
		assert.Equal(t, c.weight, s.Stats["weight"], name)
		assert.Equal(t, c.loss, s.Metrics["loss"], name)
	}
}

func TestDefaultWeightsAreNotRecorded(t *testing.T) {
	recorded := zeroW(t, Settings{Aggregate: Aggregate{Weighting: weighted}}, 1).rule.Settings()
	assert.Contains(t, string(recorded), `"aggregate":{"method":"mean"}`)
}

func TestImpossibleWeightSettingsNameTheirKey(t *testing.T) {
	_, err := New(Settings{Aggregate: Aggregate{Weighting: "equal"}})
	assert.ErrorContains(t, err, "aggregate.weighting: ")
	for _, limit := range []float64{0, -1, math.NaN(), math.Inf(1)} {
		_, err = New(Settings{Aggregate: Aggregate{MaxWeight: &limit}})
		assert.ErrorContains(t, err, "aggregate.max_weight: ")
	}
}
