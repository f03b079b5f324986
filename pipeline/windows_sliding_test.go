package pipeline_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor/analytics"
	"github.com/fedstreamer/streamer/internal/testkit/rowtest"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
	"github.com/fedstreamer/streamer/sources"
)

func queryOf(t require.TestingT, window time.Duration, aggregates ...string) *analytics.Rule {
	rule, err := analytics.New(analytics.Settings{Window: window, Queries: []analytics.Query{{Name: "q", Select: aggregates}}})
	require.NoError(t, err)
	return rule
}

// sliding has an hour's window every 20 minutes.
func sliding(t require.TestingT, grace time.Duration) pipeline.Config {
	config := hourly(t, grace)
	config.Rounds.Slide = 20 * time.Minute
	return config
}

// toldSums describes each release by its start in minutes of the history, any revision, and its sum.
func toldSums(t require.TestingT, releases []sinks.KeyedValue) (all []string) {
	for _, release := range releases {
		cells := rowtest.Cells(t, release.Value, "window_start", "v_sum")[0]
		text := fmt.Sprint(cells[0].(time.Time).Sub(history).Minutes())
		if revision := leaf(release, "stats/revision"); revision != nil {
			assert.Equal(t, [][]any{{revision}}, rowtest.Cells(t, release.Value, "revision"))
			text += fmt.Sprint("r", revision)
		}
		all = append(all, fmt.Sprint(text, "=", cells[1]))
	}
	return all
}

// pass has two devices send a value at some minutes, and so pass the windows before.
func pass(t *testing.T, d *pipeline.Driver, minutes int, v float64) {
	t.Helper()
	report(t, d, 0, reading("a", minutes, v), reading("b", minutes, 0))
}

func assertWindowsReplay(t *testing.T, config pipeline.Config, releases []sinks.KeyedValue) {
	t.Helper()
	assert.Equal(t, releases, replay(t, config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())
	half := len(releases) / 2
	assert.Equal(t, releases[half:], replay(t, config, pipeline.Selection{From: int64(half + 1)}, pipeline.Trial{}).memory.Values())
}

func TestARowCountsInEveryWindowThatHoldsIt(t *testing.T) {
	config := sliding(t, 0)
	d := drive(t, config)
	pass(t, d, 5, 1)
	report(t, d, 0, reading("c", 6, 0))
	pass(t, d, 25, 10)
	report(t, d, 1, reading("c", 19, 1000))
	pass(t, d, 205, 100)
	assert.Equal(t, []string{"-40=1", "-20=11", "0=11", "20=10"}, toldSums(t, d.Releases()), "a window with no rows makes no round")
	assert.Equal(t, []schemas.Reason{"late"}, reasons(d.Rejected()), "its first window had closed")
	var clients []any
	for _, release := range d.Releases() {
		clients = append(clients, leaf(release, "stats/clients"))
	}
	assert.Equal(t, []any{int64(3), int64(3), int64(3), int64(2)}, clients)
	assertWindowsReplay(t, config, d.Releases())

	d.Close()
	_, all := runToEnd(t, config)
	assert.Equal(t, []string{"160=100", "180=100", "200=100"}, toldSums(t, all[4:]))
}

func TestAnEmptyPaneWaitsAWindowsLengthForDelayedRows(t *testing.T) {
	d := drive(t, sliding(t, 0))
	pass(t, d, 5, 1)
	require.NoError(t, d.Advance(time.Minute))
	require.NoError(t, d.Advance(50*time.Minute))
	assert.Equal(t, []string{"-40=1"}, toldSums(t, d.Releases()))
	pass(t, d, 25, 10)
	require.NoError(t, d.Advance(time.Minute))
	require.NoError(t, d.Restart())
	require.NoError(t, d.Advance(time.Hour))
	assert.Equal(t, []string{"-40=1", "-20=11", "0=11", "20=10"}, toldSums(t, d.Releases()))
	assert.Empty(t, d.Rejected())
}

func TestAHistoryThatIsLoadedLaterSlidesInOrder(t *testing.T) {
	d := drive(t, sliding(t, 0))
	for _, minutes := range []int{1000, 1020, 1040} {
		pass(t, d, minutes, 0)
	}
	for i, minutes := range []int{5, 45, 65} {
		pass(t, d, minutes, math.Pow(10, float64(i)))
	}
	for range 4 {
		require.NoError(t, d.Advance(time.Minute))
	}
	require.NoError(t, d.Advance(time.Hour))
	var loaded []sinks.KeyedValue
	for _, release := range d.Releases() {
		if leaf(release, "stats/window_start").(string) < "1999-06-01T10" {
			loaded = append(loaded, release)
		}
	}
	assert.Equal(t, []string{"-40=1", "-20=1", "0=11", "20=110", "40=110", "60=100"}, toldSums(t, loaded))
}

func TestOneDevicesScatteredRowsDoNotHoldUpSlidingWindows(t *testing.T) {
	config := hourly(t, 0)
	config.Rule, config.Rounds.Window, config.Rounds.Slide = queryOf(t, 5*time.Hour, "sum(v)"), 5*time.Hour, time.Minute
	const scattered, overlap = 6, 300
	for day := range scattered {
		load(t, config, 0, reading("odd", -(day+1)*24*60, 0))
	}
	load(t, config, 0, reading("a", 0, 1), reading("b", 0, 1))
	_, releases := runToEnd(t, config)
	assert.Len(t, releases, (scattered+1)*overlap)
	assert.Equal(t, 1000+scattered, slices.Index(toldSums(t, releases), "-299=2"))
}

func TestChangedQueriesCoverTheWholeOfTheNextWindow(t *testing.T) {
	withAndWithoutCheckpoints(t, func(t *testing.T, state []pipeline.ProgramStateManager) {
		config := sliding(t, 0)
		config.Checkpoints, config.Rule = state, queryOf(t, time.Hour, "count")
		d := drive(t, config)
		pass(t, d, 5, 1)
		report(t, d, 0, rowtest.Row{"client_id": "a", "time": history, "v": "no number"})
		pass(t, d, 25, 10)
		pass(t, d, 45, 100)
		d.Close()
		trial := replay(t, config, pipeline.Selection{From: 2}, pipeline.Trial{Rule: queryOf(t, time.Hour, "sum(v)")})
		assert.Equal(t, []string{"-20=11"}, toldSums(t, trial.memory.Values()))

		config.Rule = queryOf(t, time.Hour, "sum(v)")
		_, all := runToEnd(t, config)
		assert.Equal(t, []string{"0=111", "20=110", "40=100"}, toldSums(t, all[len(all)-3:]))
		assert.Len(t, replay(t, config, pipeline.Selection{}, pipeline.Trial{}).rounds, 5)
	})
}

func TestSlidingWindowsAfterRetention(t *testing.T) {
	for name, want := range map[string][]string{"copies": {"-20=11", "0=111"}, "no copies": {"-20=10", "0=110"}} {
		t.Run(name, func(t *testing.T) {
			config := sliding(t, 0)
			config.Checkpoints = fileState(t, t.TempDir())
			if name == "copies" {
				config.Copies = new(store.MemoryCopies)
			}
			d := drive(t, config)
			pass(t, d, 5, 1)
			pass(t, d, 25, 10)
			for range 6 {
				require.NoError(t, d.Advance(time.Second))
			}
			config.Source.(*sources.Memory).DeleteBefore(0, 1)
			require.NoError(t, d.Restart())
			pass(t, d, 45, 100)
			require.NoError(t, d.Restart())
			pass(t, d, 65, 0)
			assert.Equal(t, want, toldSums(t, d.Releases()[1:]))
			assert.Equal(t, name == "copies", len(d.Rejected()) == 0)
		})
	}
}

func TestEachOverlappingReleaseIsCharged(t *testing.T) {
	config := privateHourly(t, 100, 0)
	config.Rounds.Slide = 20 * time.Minute
	loadFleet(t, config, 0, 0, 100)
	_, releases := runToEnd(t, config)
	require.Len(t, releases, 3)
	seen, spent := map[any]bool{}, 0.0
	for _, release := range releases {
		sum := rowtest.Cells(t, release.Value, "v_sum")[0][0]
		assert.InDelta(t, 100, sum, 10, "a device's bound holds across the window")
		assert.Greater(t, leaf(release, "stats/epsilon"), spent+1)
		seen[sum], spent = true, leaf(release, "stats/epsilon").(float64)
	}
	assert.Len(t, seen, 3, "each has noise of its own")
	assertWindowsReplay(t, config, releases)
}

func TestWindowsThatCannotBePrivateOrCannotChangeAreRefused(t *testing.T) {
	capped, amended, released := privateHourly(t, 5, 2), privateHourly(t, 5, 0), hourly(t, 0)
	load(t, released, 0, reading("a", 0, 1))
	runToEnd(t, released)
	capped.Rounds.Slide, amended.Rounds.AmendFor, released.Rounds.Slide = time.Minute, time.Hour, time.Minute
	for want, config := range map[string]pipeline.Config{
		"cannot be used with rounds.slide": capped, "cannot be used with privacy": amended,
		"1h0m0s with a slide of 1m0s, but windows of 1h0m0s have been released": released,
	} {
		_, err := pipeline.NewDriver(config)
		assert.ErrorContains(t, err, want)
	}
}

// lastRevisions gives the results of each window's newest release, which must be its highest.
func lastRevisions(t *testing.T, releases []sinks.KeyedValue, columns ...string) map[time.Time][]any {
	last, counts := map[time.Time][]any{}, map[time.Time]int64{}
	for _, release := range releases {
		cells := rowtest.Cells(t, release.Value, append([]string{"window_start"}, columns...)...)[0]
		start := cells[0].(time.Time)
		revision, _ := leaf(release, "stats/revision").(int64)
		require.Equal(t, counts[start], revision, "the window from %v", start)
		counts[start]++
		last[start] = append(cells[1:], leaf(release, "stats/clients"))
	}
	return last
}

func TestEveryWindowEndsWithExactlyItsRows(t *testing.T) {
	for seed := range uint64(24) {
		random := rand.New(rand.NewPCG(seed, 1))
		config := hourly(t, 0)
		config.Rule = queryOf(t, time.Hour, "count", "sum(v)", "distinct(client_id)", "p50(v)", "variance(v)", "top1(client_id)")
		config.Rounds.Slide = time.Hour / []time.Duration{1, 2, 5, 12}[seed%4]
		config.Rounds.AmendFor = []time.Duration{0, time.Hour, 1000 * time.Hour}[seed%3]
		if seed%5 < 3 {
			config.Checkpoints, config.CheckpointEvery = fileState(t, t.TempDir()), time.Nanosecond
		}
		d := drive(t, config)
		type sent struct {
			client  string
			minutes int
		}
		accepted := map[float64]sent{}
		for i := range 150 {
			row := sent{fmt.Sprint(i % 5), 2 * i}
			if i > 5 && random.IntN(5) == 0 {
				row.minutes = random.IntN(2 * i)
			}
			rejected := len(d.Rejected())
			report(t, d, random.Int32N(3), reading(row.client, row.minutes, float64(i)))
			if len(d.Rejected()) == rejected {
				accepted[float64(i)] = row
			}
			require.NoError(t, d.Advance(time.Duration(random.IntN(20))*time.Second))
			if random.IntN(20) == 0 {
				require.NoError(t, d.Restart())
			}
		}
		live := d.Releases()
		d.Close()
		_, after := runToEnd(t, config)
		releases := append(live, after[len(after)-int(after[len(after)-1].Key.(int64)-live[len(live)-1].Key.(int64)):]...)
		assertWindowsReplay(t, config, releases)
		assert.Equal(t, config.Rounds.AmendFor > time.Hour, len(accepted) == 150, "seed %d", seed)

		want := map[time.Time][]any{}
		for start := -time.Hour; start < 6*time.Hour; start += config.Rounds.Slide {
			count, sum, clients := int64(0), 0.0, map[string]bool{}
			for v, row := range accepted {
				if at := time.Duration(row.minutes) * time.Minute; at >= start && at < start+time.Hour {
					count, sum, clients[row.client] = count+1, sum+v, true
				}
			}
			if count > 0 {
				want[history.Add(start)] = []any{count, sum, int64(len(clients)), int64(len(clients))}
			}
		}
		assert.Equal(t, want, lastRevisions(t, releases, "count", "v_sum", "client_id_distinct"), "seed %d", seed)
	}
}

func TestASlidingWindowHasTheResultsOfATumblingOne(t *testing.T) {
	// The tumbling windows' rows are moved by half an hour, to compare windows that are merged from two blocks.
	run := func(slide time.Duration, shift int) (releases []sinks.KeyedValue) {
		config, random := hourly(t, 5*time.Hour), rand.New(rand.NewPCG(1, 0))
		config.Rounds.Slide = slide
		config.Rule = queryOf(t, time.Hour, "count", "sum(v)", "min(v)", "p90(v)", "histogram(v 10 100)", "distinct(id)", "distinct(v)", "top3(v)")
		for minutes := 0; minutes < 180; minutes += 5 {
			rows := make([]rowtest.Row, 500)
			for i := range rows {
				rows[i] = reading(fmt.Sprint(random.IntN(3000)), minutes+shift, float64(random.IntN(300)))
				rows[i]["id"] = fmt.Sprint(random.Int())
			}
			load(t, config, random.Int32N(3), rows...)
		}
		_, releases = runToEnd(t, config)
		return releases
	}
	overlapping, tumbling := run(5*time.Minute, 0), run(0, 30)
	require.Len(t, tumbling, 4)
	for i, want := range tumbling {
		got := overlapping[12*i+5]
		assert.Equal(t, leaf(want, "metrics/q").(schemas.Table).Columns[2:], leaf(got, "metrics/q").(schemas.Table).Columns[2:])
		assert.Equal(t, leaf(want, "stats/clients"), leaf(got, "stats/clients"))
	}
}

func TestWorkersSlideAndAmendAsOneProcessDoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config := sliding(t, 0)
		config.Rounds.AmendFor = 1000 * time.Hour
		config.Rule = queryOf(t, time.Hour, "count", "sum(v)", "p50(v)", "variance(v)", "top2(client_id)")
		c, random := newCrew(t, config, 0, 0), rand.New(rand.NewPCG(1, 0))
		for worker := range 2 {
			config := c.config
			config.Exchange = c.exchange.client(fmt.Sprint("worker ", worker))
			c.running.Go(func() { assert.NoError(t, pipeline.RunWorker(t.Context(), config)) })
		}
		alone := c.config
		alone.Ledger, alone.Exchange = new(pipeline.MemoryLedger), nil
		var want []sinks.KeyedValue
		for range 2 {
			for _, records := range scattered(t, random, 40) {
				c.append(random.Int32N(crewPartitions), records...)
			}
			c.runToEnd()
			_, want = runToEnd(t, alone)
		}
		releases := c.released.Values()
		assert.Contains(t, toldSums(t, releases)[len(releases)-1], "r1=")
		assert.Equal(t, toldSums(t, want), toldSums(t, releases))
		assertWindowsReplay(t, c.config, releases)
	})
}
