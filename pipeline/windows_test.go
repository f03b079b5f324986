package pipeline_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor/analytics"
	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/internal/format/chunk"
	"github.com/fedstreamer/streamer/internal/testkit/rowtest"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
	"github.com/fedstreamer/streamer/sources"
)

// history starts some months before a Driver's clock and synctest's.
var history = time.Date(1999, 6, 1, 0, 0, 0, 0, time.UTC)

func hourly(t require.TestingT, grace time.Duration) pipeline.Config {
	rule, err := analytics.New(analytics.Settings{Window: time.Hour, Queries: []analytics.Query{{Name: "q", Select: []string{"count", "sum(v)"}}}})
	require.NoError(t, err)
	config := withStores(pipeline.Config{Rule: rule, Rounds: pipeline.Rounds{Mode: "window", Window: time.Hour, Grace: grace}})
	config.Source = sources.NewMemory(3)
	return config
}

// reading is a client's row at some minutes into the history.
func reading(client string, minutes int, v float64) rowtest.Row {
	return rowtest.Row{"client_id": client, "time": history.Add(time.Duration(minutes) * time.Minute), "v": v}
}

func inBatch(id string, rows ...rowtest.Row) []rowtest.Row {
	for _, row := range rows {
		row["update_id"] = id
	}
	return rows
}

func report(t *testing.T, d *pipeline.Driver, partition int32, rows ...rowtest.Row) {
	t.Helper()
	require.NoError(t, d.SendRecord(partition, sources.Record{Value: rowtest.Encode(t, rows...)}))
}

func load(t require.TestingT, config pipeline.Config, partition int32, rows ...rowtest.Row) {
	config.Source.(*sources.Memory).Append(partition, sources.Record{Value: rowtest.Encode(t, rows...)})
}

// sums maps each released window's hour of the history to its sum.
func sums(t require.TestingT, releases []sinks.KeyedValue) map[int]float64 {
	all := map[int]float64{}
	for _, release := range releases {
		cells := rowtest.Cells(t, release.Value, "window_start", "v_sum")[0]
		hour := int(cells[0].(time.Time).Sub(history) / time.Hour)
		require.NotContains(t, all, hour, "a window was released twice")
		all[hour] = cells[1].(float64)
	}
	return all
}

func TestAWindowClosesWhenTwoDevicesPassItsGrace(t *testing.T) {
	d := drive(t, hourly(t, 10*time.Minute))
	report(t, d, 0, reading("a", 5, 1), reading("a", 70, 10), reading("a", 500, 100))
	report(t, d, 1, reading("b", 69, 20), reading("b", -1, 5))
	report(t, d, 1, reading("c", 59, 2))
	assert.Equal(t, map[int]float64{-1: 5}, sums(t, d.Releases()), "a record's own rows never make it late")
	report(t, d, 1, reading("b", 70, 30))
	report(t, d, 0, reading("c", 59, 4), reading("c", 60, 40))
	assert.Equal(t, map[int]float64{-1: 5, 0: 3}, sums(t, d.Releases()))
	assert.Equal(t, []schemas.Reason{schemas.ReasonLate}, reasons(d.Rejected()))
}

func TestAWrongClockClosesNoWindow(t *testing.T) {
	for name, wrong := range map[string]time.Time{
		"2099": time.Date(2099, 1, 1, 0, 0, 0, 0, time.UTC), "last month": history.AddDate(0, 6, 0), "right": history,
	} {
		t.Run(name, func(t *testing.T) {
			d := drive(t, hourly(t, 0))
			for hour := range 4 {
				report(t, d, 0, rowtest.Row{"client_id": "wrong", "time": wrong, "v": 0.0})
				report(t, d, 0, reading("a", 60*hour+1, 1))
				report(t, d, 0, reading("b", 60*hour+2, 2))
			}
			assert.Equal(t, map[int]float64{0: 3, 1: 3, 2: 3}, sums(t, d.Releases()))
		})
	}
}

func TestTimesAheadOfTheServerWitnessNothing(t *testing.T) {
	d := drive(t, hourly(t, 0))
	at := func(client string, after time.Duration) rowtest.Row {
		return rowtest.Row{"client_id": client, "time": d.Now().Add(after), "v": 1.0}
	}
	report(t, d, 0, at("a", 0), at("b", time.Hour), at("c", time.Hour), at("d", 2*time.Hour))
	assert.Empty(t, d.Releases())
	assert.Equal(t, []schemas.Reason{schemas.ReasonEarly}, reasons(d.Rejected()))
	require.NoError(t, d.Advance(2*time.Hour))
	assert.Len(t, d.Releases(), 2)
}

func TestIdleWindowsCloseByTheClockAndLeaveLaterOnesOpen(t *testing.T) {
	d := drive(t, hourly(t, 0))
	report(t, d, 0, reading("a", 0, 1))
	require.NoError(t, d.Advance(50*time.Second))
	report(t, d, 0, reading("stuck", 0, 1))
	require.NoError(t, d.Advance(50*time.Second))
	report(t, d, 0, reading("stuck", 0, 1))
	assert.Empty(t, d.Releases())
	require.NoError(t, d.Advance(10*time.Second))
	assert.Equal(t, map[int]float64{0: 3}, sums(t, d.Releases()), "one device holds nothing")

	report(t, d, 0, reading("a", 600, 7))
	require.NoError(t, d.Advance(time.Minute))
	assert.Equal(t, map[int]float64{0: 3, 10: 7}, sums(t, d.Releases()))
	assert.Equal(t, []int64{1, 2}, keys(d.Releases()), "empty windows make no rounds")
}

func TestAResentBatchCountsOnceInEachOfItsWindows(t *testing.T) {
	d := drive(t, hourly(t, 0))
	batch := inBatch("1", reading("a", 1, 1), reading("a", 1, 1), reading("a", 61, 10), reading("a", 2, 1))
	report(t, d, 1, batch...)
	report(t, d, 0, append(inBatch("1", reading("b", 3, 100)), batch...)...)
	report(t, d, 0, reading("b", 62, 200))
	require.NoError(t, d.Restart())
	report(t, d, 2, batch...)
	require.NoError(t, d.Advance(time.Minute))
	assert.Equal(t, map[int]float64{0: 103, 1: 210}, sums(t, d.Releases()))
	const duplicate, late = schemas.ReasonDuplicate, schemas.ReasonLate
	assert.Equal(t, []schemas.Reason{duplicate, duplicate, duplicate, late, late, late, duplicate, duplicate}, reasons(d.Rejected()))
}

func TestBadRowsHarmOnlyThemselves(t *testing.T) {
	d := drive(t, hourly(t, 0))
	report(t, d, 0, inBatch("1", rowtest.Row{"client_id": "a", "time": history, "v": "text"})...)
	require.NoError(t, d.SendRecord(0, sources.Record{Value: []byte("hello world")}))
	report(t, d, 0, inBatch("1", reading("a", 0, 1), reading("", 0, 50), rowtest.Row{"client_id": "a", "v": 50.0}, reading("a", 0, 2))...)
	report(t, d, 0, rowtest.Row{"client_id": "a", "time": history.Add(time.Hour), "v": "text"})
	require.NoError(t, d.Advance(time.Minute))
	assert.Equal(t, map[int]float64{0: 3}, sums(t, d.Releases()))
	assert.Equal(t, append([]schemas.Reason{schemas.ReasonMalformed}, slices.Repeat([]schemas.Reason{schemas.ReasonSchema}, 4)...), reasons(d.Rejected()))
	require.NoError(t, d.Restart())
}

func TestRowsThatRetentionTakesAreReported(t *testing.T) {
	config := hourly(t, 0)
	d := drive(t, config)
	report(t, d, 0, reading("a", 0, 1))
	report(t, d, 0, reading("b", 0, 2))
	config.Source.(*sources.Memory).DeleteBefore(0, 1)
	require.NoError(t, d.Advance(time.Minute))
	assert.Equal(t, map[int]float64{0: 2}, sums(t, d.Releases()))
	assert.Equal(t, []schemas.Reason{schemas.ReasonExpired}, reasons(d.Rejected()))
}

func TestAHistoryGivesFullWindowsHoweverItWasLoaded(t *testing.T) {
	const hours, devices = 30 * 24, 6
	want := map[int]float64{}
	for hour := range hours {
		want[hour] = devices
	}
	t.Run("partition by partition", func(t *testing.T) {
		config := hourly(t, 0)
		for partition := range devices / 2 {
			for hour := range hours {
				load(t, config, int32(partition), reading(fmt.Sprint("a", partition), 60*hour, 1), reading(fmt.Sprint("b", partition), 60*hour+59, 1))
			}
		}
		d := drive(t, config)
		require.NoError(t, d.Advance(time.Minute))
		assert.Equal(t, want, sums(t, d.Releases()))
	})
	t.Run("device by device", func(t *testing.T) {
		config := hourly(t, hours*time.Hour)
		config.Rounds.MaxWaiting = 2 * hours
		for device := range devices {
			var rows []rowtest.Row
			for hour := range hours {
				rows = append(rows, reading(fmt.Sprint(device), 60*hour, 1))
			}
			for day := range slices.Chunk(rows, 24) {
				load(t, config, 0, day...)
			}
		}
		summary, releases := runToEnd(t, config)
		assert.Equal(t, want, sums(t, releases))
		assert.Empty(t, summary.Rejected)
	})
}

// scattered gives records of rows out of order, some resent, bad or chunked.
func scattered(t *testing.T, random *rand.Rand, count int) (records [][]sources.Record) {
	for i := range count {
		var rows []rowtest.Row
		for client := fmt.Sprint(random.IntN(8)); len(rows) == 0 || random.IntN(4) > 0; {
			rows = append(rows, reading(client, 5*i+random.IntN(150), random.Float64()))
		}
		if random.IntN(10) == 0 {
			rows[0]["client_id"] = ""
		}
		value := rowtest.Encode(t, inBatch(fmt.Sprint(i), rows...)...)
		parts := []sources.Record{{Value: value}}
		if random.IntN(5) == 0 {
			parts = nil
			for part := range slices.Chunk(value, len(value)/2+1) {
				info := chunk.Info{ID: fmt.Sprint(i), Index: len(parts) + 1, Count: 2, CRC: chunk.Checksum(value)}
				parts = append(parts, sources.Record{Value: part, Headers: info.Headers()})
			}
		}
		if records = append(records, parts); random.IntN(5) == 0 {
			records = append(records, records[random.IntN(len(records))])
		}
	}
	return records
}

func TestWindowsSurviveRestartsAndReplay(t *testing.T) {
	for seed := range uint64(4) {
		random := rand.New(rand.NewPCG(seed, 0))
		steady, crashing := hourly(t, 100*time.Hour), hourly(t, 3*time.Hour)
		if seed%2 == 0 {
			crashing.Checkpoints, crashing.CheckpointEvery = fileState(t, t.TempDir()), time.Nanosecond
		}
		d := drive(t, crashing)
		for _, records := range scattered(t, random, 120) {
			partition := random.Int32N(3)
			for _, record := range records {
				steady.Source.(*sources.Memory).Append(partition, record)
				require.NoError(t, d.SendRecord(partition, record))
				if random.IntN(15) == 0 {
					require.NoError(t, d.Restart())
				}
			}
		}
		require.NotEmpty(t, d.Releases())
		require.NoError(t, d.Advance(time.Minute))
		_, want := runToEnd(t, steady)
		assert.InDeltaMapValues(t, sums(t, want), sums(t, d.Releases()), 1e-9)
		assert.Equal(t, d.Releases(), replay(t, crashing, pipeline.Selection{}, pipeline.Trial{}).memory.Values())
	}
}

func TestWorkersFoldTheWindowsOfOneProcess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, random := newCrew(t, hourly(t, 100*time.Hour), 0, 0), rand.New(rand.NewPCG(1, 0))
		for _, records := range scattered(t, random, 100) {
			c.append(random.Int32N(crewPartitions), records...)
		}
		for worker := range 2 {
			config := c.config
			config.Exchange = c.exchange.client(fmt.Sprint("worker ", worker))
			c.running.Go(func() { assert.NoError(t, pipeline.RunWorker(t.Context(), config)) })
		}
		summary := c.runToEnd()
		alone := c.config
		alone.Ledger = nil
		wantSummary, want := runToEnd(t, alone)
		assert.Equal(t, sums(t, want), sums(t, c.released.Values()))
		assert.Equal(t, wantSummary, summary)
		assert.Equal(t, c.released.Values(), replay(t, c.config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())
	})
}

func TestTheEndOfInputLeavesOnlyFutureWindowsOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config := hourly(t, 0)
		load(t, config, 0, rowtest.Row{"client_id": "a", "time": time.Now()}, rowtest.Row{"client_id": "a", "time": time.Now().Add(time.Hour)})
		summary, releases := runToEnd(t, config)
		assert.Len(t, releases, 1)
		assert.Equal(t, 1, summary.Waiting)
	})
}

func TestTheWindowsLengthCannotChangeButCanBeTried(t *testing.T) {
	config := hourly(t, 0)
	load(t, config, 0, reading("a", 0, 1), reading("a", 60, 2))
	runToEnd(t, config)
	longer, err := analytics.New(analytics.Settings{Window: 2 * time.Hour, Queries: []analytics.Query{{Name: "q", Select: []string{"sum(v)"}}}})
	require.NoError(t, err)
	rounds := pipeline.Rounds{Mode: "window", Window: 2 * time.Hour}
	assert.Equal(t, map[int]float64{0: 3}, sums(t, replay(t, config, pipeline.Selection{}, pipeline.Trial{Rule: longer, Rounds: &rounds}).memory.Values()))

	config.Rounds = rounds
	_, err = pipeline.NewDriver(config)
	assert.ErrorContains(t, err, "the rule has windows of 1h0m0s and the rounds of 2h0m0s")
	config.Rule = longer
	_, err = pipeline.NewDriver(config)
	assert.ErrorContains(t, err, "windows of 1h0m0s have been released")
}

func TestPrivateWindowsSpendTheBudgetAndRepeatTheirNoise(t *testing.T) {
	config := hourly(t, 0)
	rule, err := analytics.New(analytics.Settings{
		Window: time.Hour, Privacy: &privacy.Settings{NoiseMultiplier: 1, Epsilon: 7.5, Delta: 1e-5},
		Queries: []analytics.Query{{Name: "q", Select: []string{"sum(v)"}, Clamp: []analytics.Range{{Column: "v", Max: 1}}}},
	})
	require.NoError(t, err)
	released := sinks.NewMemory()
	config.Rule, config.Secret, config.UntilEnd, config.Outputs = rule, secretOf(t, secretText), true, []pipeline.Output{{Manager: released}}
	for hour := range 3 {
		var rows []rowtest.Row
		for device := range 200 {
			rows = append(rows, reading(fmt.Sprint(device%100), 60*hour, 5))
		}
		load(t, config, 0, rows...)
	}
	for range 2 {
		_, err = pipeline.Run(t.Context(), config)
		require.ErrorContains(t, err, "budget")
	}
	got := sums(t, released.Values())
	assert.InDeltaMapValues(t, map[int]float64{0: 100, 1: 100}, got, 10)
	assert.NotEqual(t, got[0], got[1])
	assert.InDelta(t, 6.573, leaf(released.Values()[1], "stats/epsilon"), 0.001)
	assert.Equal(t, released.Values(), replay(t, config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())
}
