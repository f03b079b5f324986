package pipeline_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/testkit/rowtest"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// amending has released the first hour, with a sum of 1.
func amending(t *testing.T, change func(*pipeline.Config)) (pipeline.Config, *pipeline.Driver) {
	config := hourly(t, 0)
	config.Rounds.AmendFor = 24 * time.Hour
	change(&config)
	d := drive(t, config)
	report(t, d, 0, inBatch("first", reading("a", 5, 1), reading("b", 5, 0))...)
	pass(t, d, 65, 0)
	return config, d
}

func firstHour(t *testing.T, d *pipeline.Driver) (sums []string) {
	for _, sum := range toldSums(t, d.Releases()) {
		if sum[0] == '0' {
			sums = append(sums, sum)
		}
	}
	return sums
}

func TestLateRowsGiveAWindowAgainThroughACrash(t *testing.T) {
	withAndWithoutCheckpoints(t, func(t *testing.T, state []pipeline.ProgramStateManager) {
		config, d := amending(t, func(c *pipeline.Config) { c.Checkpoints = state })
		report(t, d, 1, reading("c", 10, 10))
		report(t, d, 2, inBatch("first", reading("a", 5, 1))...)
		report(t, d, 2, rowtest.Row{"client_id": "d", "time": history, "v": "no number"})
		require.NoError(t, d.Advance(10*time.Second))
		require.NoError(t, d.Restart())
		assert.Equal(t, []string{"0r0=1"}, firstHour(t, d))
		require.NoError(t, d.Advance(time.Minute))
		report(t, d, 0, reading("c", 11, 100))
		require.NoError(t, d.Advance(2*time.Minute))
		assert.Equal(t, []string{"0r0=1", "0r1=11", "0r2=111"}, firstHour(t, d))
		assert.Equal(t, []schemas.Reason{"duplicate", "schema"}, reasons(d.Rejected()), "each row is rejected once")
		assertWindowsReplay(t, config, d.Releases())
	})
}

func TestAmendmentsEndByEventTimeOrByArrival(t *testing.T) {
	for name, wait := range map[string]func(*pipeline.Driver){
		"event time": func(d *pipeline.Driver) { pass(t, d, 25*60+5, 0) },
		"arrival":    func(d *pipeline.Driver) { require.NoError(t, d.Advance(24*time.Hour)) },
	} {
		t.Run(name, func(t *testing.T) {
			_, d := amending(t, func(*pipeline.Config) {})
			report(t, d, 0, reading("c", 10, 10))
			wait(d)
			report(t, d, 0, reading("c", 10, 100))
			require.NoError(t, d.Advance(time.Hour))
			assert.Equal(t, []string{"0r0=1", "0r1=11"}, firstHour(t, d))
			assert.Equal(t, []schemas.Reason{"late"}, reasons(d.Rejected()))
		})
	}
}

func TestOneDevicesTrickleOfLateRowsCostsAFewAmendments(t *testing.T) {
	_, d := amending(t, func(*pipeline.Config) {})
	const rows = 24 * 30
	for range rows {
		report(t, d, 0, reading("c", 10, 1))
		require.NoError(t, d.Advance(2*time.Minute))
	}
	require.NoError(t, d.Advance(24*time.Hour))
	sums := firstHour(t, d)
	assert.Equal(t, "0r11=721", sums[len(sums)-1])
}

func TestAnAmendmentNeverLacksRowsThatRetentionRemoved(t *testing.T) {
	for name, want := range map[string][]string{"copies": {"0r0=1", "0r1=11"}, "no copies": {"0r0=1"}} {
		t.Run(name, func(t *testing.T) {
			config, d := amending(t, func(c *pipeline.Config) {
				c.Checkpoints = fileState(t, t.TempDir())
				if name == "copies" {
					c.Copies = new(store.MemoryCopies)
				}
			})
			for range 6 {
				require.NoError(t, d.Advance(time.Second))
			}
			config.Source.(*sources.Memory).DeleteBefore(0, 1)
			report(t, d, 1, reading("c", 10, 10))
			require.NoError(t, d.Advance(time.Minute))
			require.NoError(t, d.Restart())
			assert.Equal(t, want, firstHour(t, d))
			if name == "no copies" {
				assert.Equal(t, []schemas.Reason{"expired"}, reasons(d.Rejected()))
			}
		})
	}
}

func TestALateRowAmendsEveryWindowThatHoldsIt(t *testing.T) {
	config := sliding(t, 0)
	config.Rounds.AmendFor = 24 * time.Hour
	load(t, config, 0, reading("a", 5, 1), reading("a", 25, 10))
	runToEnd(t, config)
	load(t, config, 0, reading("b", 45, 100))
	_, all := runToEnd(t, config)
	assert.Equal(t, []string{"-40r0=1", "-20r0=11", "0r0=11", "20r0=10", "0r1=111", "20r1=110", "40r0=100"}, toldSums(t, all))
}

func TestALateRowOfALargeRecordsWindowKeepsTheOthers(t *testing.T) {
	config := hourly(t, 0)
	config.Rounds.AmendFor = 24 * time.Hour
	var rows []rowtest.Row
	for i := range 6000 {
		rows = append(rows, reading("a", 60*(i%3), 1))
	}
	d := drive(t, config)
	report(t, d, 0, rows...)
	pass(t, d, 65, 0)
	report(t, d, 0, reading("c", 0, 1))
	pass(t, d, 125, 0)
	require.NoError(t, d.Advance(time.Minute))
	assert.Equal(t, []string{"0r0=2000", "0r1=2001"}, firstHour(t, d))
}
