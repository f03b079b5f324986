package analytics

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestARunningWindowHasTheTotalsOfItsRowsInOrder(t *testing.T) {
	rule, random := ruleOf(t, usualNoise, boundedQuery), rand.New(rand.NewPCG(1, 0))
	f := &form{Rule: rule}
	var panes [][]row
	var summaries []any
	for range 12 {
		var rows []row
		for range 40 {
			rows = append(rows, from(fmt.Sprint(random.IntN(10)), row{"g": random.IntN(4), "v": 10 * random.NormFloat64()}))
		}
		panes, summaries = append(panes, rows), append(summaries, summarize(t, rule, [][]row{rows}))
	}
	running, held := f.NewRunning(), make([]bool, len(panes))
	for range 100 {
		pane := random.IntN(len(panes))
		if held[pane] {
			running.Leave(int64(pane), summaries[pane])
		} else {
			running.Enter(int64(pane), summaries[pane])
		}
		held[pane] = !held[pane]
		var rows []row
		for i := range panes {
			if held[i] {
				rows = slices.Concat(rows, panes[i])
			}
		}
		if rows != nil {
			q := rule.plan.queries[0]
			want, got := rule.plan.totalsOf(summarize(t, rule, [][]row{rows})), rule.plan.totalsOf(running.Summary().(*accumulator))
			require.Equal(t, q.parts(want[0], 1), q.parts(got[0], 1))
		}
	}
}
