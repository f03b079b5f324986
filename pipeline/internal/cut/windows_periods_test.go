package cut

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
)

func TestPeriodsStayFewAndForgetNoTime(t *testing.T) {
	const far = 1 << 40
	set, random := periods{{Start: far, End: far + 1}}, rand.New(rand.NewPCG(1, 0))
	var added []int64
	for range 4 * maxPeriods {
		start := random.Int64N(1 << 20)
		set.add(ledger.Period{Start: start, End: start + 1})
		added = append(added, start)
		require.LessOrEqual(t, len(set), maxPeriods+maxPeriods/4)
	}
	for _, start := range added {
		require.True(t, set.has(start))
	}
	assert.False(t, set.has(far-1), "the longest gap stays open")
	assert.False(t, set.has(-1))
}

func TestAnOlderLedgerClosesAllBeforeItsTime(t *testing.T) {
	var index windowIndex
	require.NoError(t, index.apply(&ledger.Windows{Shape: ledger.Shape{Size: 10}, Closed: 100}))
	require.NoError(t, index.apply(&ledger.Windows{Shape: ledger.Shape{Size: 10}, Closed: 200, Sparse: true, Done: []int64{100, 190}}))
	assert.Equal(t, periods{{Start: never, End: 110}, {Start: 190, End: 200}}, index.late)
}
