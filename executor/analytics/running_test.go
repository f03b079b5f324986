package analytics

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestARunningWindowHasTheTotalsOfItsMergedPanes(t *testing.T) {
	rule, random := ruleOf(t, usualNoise, boundedQuery), rand.New(rand.NewPCG(1, 0))
	f := &form{Rule: rule}
	// A running window takes over the samples of its panes, so it gets copies.
	var summaries, copies []any
	for pane := range 12 {
		var rows []row
		for range 40 {
			rows = append(rows, from(fmt.Sprint(random.IntN(10)), row{"time": noon.Add(time.Duration(pane) * time.Second), "g": random.IntN(4), "v": 10 * random.NormFloat64()}))
		}
		summaries = append(summaries, summarize(t, rule, [][]row{rows}))
		copies = append(copies, summarize(t, rule, [][]row{rows}))
	}
	running, held := f.NewRunning(), make([]bool, len(summaries))
	for range 300 {
		pane := random.IntN(len(summaries))
		if held[pane] {
			running.Leave(int64(pane), copies[pane])
		} else {
			running.Enter(int64(pane), copies[pane])
		}
		held[pane] = !held[pane]
		merged := f.Zero()
		for i := range summaries {
			if held[i] {
				f.Absorb(merged, summaries[i])
			}
		}
		require.Equal(t, rule.plan.totalsOf(merged.(*accumulator)), rule.plan.totalsOf(running.Summary().(*accumulator)))
	}
}
