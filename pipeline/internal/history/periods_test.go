package history

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor/privacy"
)

func TestALongHistoryIsNotChargedForTheLivePeriodsBeforeIt(t *testing.T) {
	const live = 5 * maxPeriods
	var p periods
	var charged []span
	charge := func(from, to int64) {
		for start := from; start < to; start++ {
			period := span{start, start + 1}
			own, others := p.of(period)
			require.Zero(t, own.Spent().Plus(others), "period %d", start)
			p, charged = p.with(period, privacy.AccountOf(privacy.Cost{MuSquared: 1})), append(charged, period)
		}
	}
	charge(live, live+3)
	charge(0, maxPeriods+50)
	charge(live+3, live+50)
	assert.Len(t, p.accounts, maxPeriods)
	for _, period := range charged {
		own, others := p.of(period)
		require.GreaterOrEqual(t, own.Spent().Plus(others).MuSquared, 1.0, "period %d", period.start)
	}
}

func TestTheCostliestPeriodIncludesWhatWasSpentWithNone(t *testing.T) {
	life := privacy.Cost{MuSquared: 5}
	p := periods{}.covering(life, 10).with(span{10, 11}, privacy.AccountOf(privacy.Cost{MuSquared: 1}))
	assert.Equal(t, life, p.most)
}
