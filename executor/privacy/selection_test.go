package privacy

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestARaisedBudgetAllowsTheReleasesThatItPlansFor(t *testing.T) {
	var account Account
	released := int64(0)
	for _, epsilon := range []float64{1, 4, 4.2, 5, 8, 20} {
		s := Settings{NoiseMultiplier: 10, Epsilon: epsilon, Delta: 1e-7}.WithSelection()
		for {
			charge := account.Open(s)
			charge.FitSelection()
			if !s.Allows(charge.Settle().Spent()) {
				break
			}
			charged := s
			charged.SelectionDelta = charge.Settle().Spent().Delta - account.Spent().Delta
			require.InEpsilon(t, charged.Threshold(1, 1), keyFor(s).For(charge).Threshold(1, 1), 1e-6, "the threshold is that of the δ that is charged")
			account = charge.Settle()
			released++
		}
		assert.GreaterOrEqual(t, released, s.Releases())
		assert.LessOrEqual(t, float64(released), 1.01*float64(s.Releases())+1)
	}
	assert.Less(t, account.Spent().Delta, 0.51e-7)
}

func TestTheNoiseThatIsWorkedOutIsTheLeast(t *testing.T) {
	for _, s := range []Settings{
		{Epsilon: 1, Delta: 1e-6}, {Epsilon: 30, Delta: 1e-3, SelectionDelta: 1e-9}, {Epsilon: 4, Delta: 1e-10, MaxParticipations: 4, BLT: published(10)},
	} {
		for _, releases := range []int64{1, 7, 168} {
			found, err := s.WithNoiseFor(releases, 0)
			require.NoError(t, err)
			assert.GreaterOrEqual(t, found.Releases(), releases)
			found.NoiseMultiplier *= 0.998
			assert.Less(t, found.Releases(), releases)
		}
	}
}
