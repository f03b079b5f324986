package pipeline_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/testkit/rowtest"
	"github.com/fedstreamer/streamer/pipeline"
	past "github.com/fedstreamer/streamer/pipeline/replay"
	"github.com/fedstreamer/streamer/sources"
	"github.com/fedstreamer/streamer/sources/convert"
)

func built(client string, minute int, build any) rowtest.Row {
	row := reading(client, minute, 1)
	row["build"] = build
	return row
}

// lenient differs from picky only in the rows that it refuses.
func lenient(t *testing.T, settings pipeline.Rounds) pipeline.Config {
	config := windowed(t, settings)
	config.Rule = filtering(t, settings, "v > 0")
	return config
}

// oneByOne lets each row's window close before the next row comes.
func oneByOne(t *testing.T, d *pipeline.Driver, rows ...rowtest.Row) {
	for _, row := range rows {
		report(t, d, 0, row)
		require.NoError(t, d.Advance(10*time.Minute))
	}
}

// verdictsFrom gives whether a gate fails from a round on, by each way to select that round.
func verdictsFrom(t *testing.T, production, changed pipeline.Config, from int64) (failed []bool) {
	selection := pipeline.Selection{From: from}
	for _, run := range []replayer{
		past.Run, recorded(t, production, selection).Replay, recorded(t, production, pipeline.Selection{}).Replay,
		recorded(t, production, pipeline.Selection{From: from - 1}).Replay,
	} {
		results, _ := tryConfig(t, run, production, changed, selection)
		require.NotEmpty(t, results)
		failed = append(failed, slices.ContainsFunc(results, fails))
	}
	return failed
}

var alwaysFails, neverFails = []bool{true, true, true, true}, []bool{false, false, false, false}

func TestAGateDoesNotPassRowsThatWereRefusedBeforeTheSelection(t *testing.T) {
	slides := pipeline.Rounds{Window: time.Hour, Slide: 20 * time.Minute}
	amends := pipeline.Rounds{Window: time.Hour, AmendFor: 24 * time.Hour}
	both := pipeline.Rounds{Window: time.Hour, Slide: 20 * time.Minute, AmendFor: 24 * time.Hour}
	for name, c := range map[string]struct {
		rounds pipeline.Rounds
		// The rows of together come at once.
		together, later []rowtest.Row
		// holds is a round whose window holds the refused row, and clear one from which none does.
		holds, clear int64
	}{
		"in an earlier pane": {
			slides, []rowtest.Row{built("beta", 5, "beta"), built("a", 6, 12)},
			[]rowtest.Row{built("a", 25, 12), built("a", 45, 12), built("a", 65, 12)}, 3, 4,
		},
		"alone in an earlier pane": {
			slides, []rowtest.Row{built("beta", 5, "beta")},
			[]rowtest.Row{built("a", 25, 12), built("a", 45, 12), built("a", 65, 12)}, 2, 3,
		},
		"in an earlier revision": {
			amends, []rowtest.Row{built("beta", 5, "beta"), built("a", 6, 12)},
			[]rowtest.Row{built("a", 65, 12), built("b", 7, 12), built("a", 125, 12)}, 3, 4,
		},
		"in an earlier pane of an amended window": {
			both, []rowtest.Row{built("beta", 5, "beta"), built("a", 6, 12)},
			[]rowtest.Row{built("a", 25, 12), built("b", 26, 12), built("a", 45, 12), built("a", 65, 12)}, 3, 5,
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config, takesAll := picky(t, c.rounds), lenient(t, c.rounds)
			d := drive(t, config)
			for _, row := range c.together {
				report(t, d, 0, row)
			}
			require.NoError(t, d.Advance(10*time.Minute))
			oneByOne(t, d, c.later...)
			assert.Equal(t, alwaysFails, verdictsFrom(t, config, takesAll, c.holds))
			assert.Equal(t, neverFails, verdictsFrom(t, config, takesAll, c.clear))

			asPicky := config
			asPicky.Rule = filtering(t, c.rounds, "build > 1")
			assert.Equal(t, neverFails, verdictsFrom(t, config, asPicky, c.holds), "this query refuses the row too")
		})
	}
}

func TestAGateDoesNotPassRefusedRowsThatRetentionRemoved(t *testing.T) {
	slides := pipeline.Rounds{Window: time.Hour, Slide: 20 * time.Minute}
	config := picky(t, slides)
	oneByOne(t, drive(t, config), built("beta", 5, "beta"), built("a", 25, 12), built("a", 45, 12), built("a", 65, 12), built("a", 85, 12))
	config.Source.(*sources.Memory).DeleteBefore(0, 1)
	assert.Equal(t, alwaysFails, verdictsFrom(t, config, lenient(t, slides), 2))
	assert.Equal(t, neverFails, verdictsFrom(t, config, lenient(t, slides), 4))
}

func TestAGateDoesNotPassRowsThatWereLateForAnEarlierPane(t *testing.T) {
	config := windowed(t, pipeline.Rounds{Window: time.Hour, Slide: 20 * time.Minute})
	oneByOne(t, drive(t, config), reading("a", 5, 1), reading("b", 6, 1), reading("a", 25, 1), reading("a", 45, 1), reading("a", 65, 1))
	changed := config
	changed.Rounds.Idle = time.Hour
	assert.Equal(t, alwaysFails, verdictsFrom(t, config, changed, 3))
}

func TestAGateDoesNotPassRowsThatWereRejectedOnArrivalBeforeTheSelection(t *testing.T) {
	config := hourly(t, 0)
	d := drive(t, config)
	began := d.Now()
	at := func(client string, after time.Duration) rowtest.Row {
		return rowtest.Row{"client_id": client, "time": began.Add(after), "stamp": began.Add(after), "v": 1.0}
	}
	report(t, d, 0, at("fast", 3*time.Hour))
	report(t, d, 0, rowtest.Row{"client_id": "new", "stamp": began.Add(time.Hour), "v": 1.0})
	for hour := range 8 {
		report(t, d, 0, at("a", time.Duration(hour)*time.Hour))
		require.NoError(t, d.Advance(time.Hour+10*time.Minute))
	}
	further, remapped := config, config
	further.Rounds.MaxAhead = 3
	remapped.Columns = convert.Columns{Time: "stamp"}
	for _, changed := range []pipeline.Config{further, remapped} {
		assert.Equal(t, alwaysFails, verdictsFrom(t, config, changed, 2))
		assert.Equal(t, neverFails, verdictsFrom(t, config, changed, 7))
	}
}
