package isolation

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor/analytics"
	"github.com/fedstreamer/streamer/internal/testkit/rowtest"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/sources"
	"github.com/fedstreamer/streamer/sources/files"
)

const (
	window, grace = 5 * time.Second, 3 * time.Second
	day, year     = 24 * time.Hour, 365 * day
)

// The ways in which a log is read.
const (
	live     = "live"
	outage   = "after an outage"
	untilEnd = "until its end"
	fromFile = "from a file"
	history  = "as history"
)

// clockCase is a fleet in which each device sends a row at a steady pace.
type clockCase struct {
	devices, partitions int
	// errors has how far ahead each of the wrong clocks is.
	errors        []time.Duration
	every, length time.Duration
	reading       string
	brokerTime    bool
	// An outage lasts from downAt until the fleet has sent everything, or for downFor.
	downAt, downFor time.Duration
	// speed is how many times faster than it was made a history is loaded.
	speed      time.Duration
	crashEvery int64
	fetchBytes int
	// event is what happens to a history, and liveFirst has the fleet send live rows before it.
	event     string
	liveFirst bool
}

// reading is a row that is sent at some time after the start.
type reading struct {
	device       int
	sent, offset time.Duration
}

func (r reading) row(start time.Time) rowtest.Row {
	return rowtest.Row{"client_id": fmt.Sprint("d", r.device), "time": start.Add(r.sent + r.offset), "sound": r.offset == 0}
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func within(random *rand.Rand, limit time.Duration) time.Duration {
	return time.Duration(random.Int64N(limit.Milliseconds())) * time.Millisecond
}

func eachSeed(t *testing.T, usually string, play func(t *testing.T, random *rand.Rand, seed uint64)) {
	seeds, err := strconv.Atoi(cmp.Or(os.Getenv("STREAMER_SCHEDULES"), usually))
	require.NoError(t, err, "STREAMER_SCHEDULES")
	for seed := range uint64(seeds) {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { play(t, rand.New(rand.NewPCG(seed, 0)), seed) })
		})
	}
}

func TestWrongClocksLoseNoRowOfASoundDevice(t *testing.T) {
	eachSeed(t, "50", func(t *testing.T, random *rand.Rand, seed uint64) { newClockCase(random, seed).play(t, random) })
}

func TestFastClocksMakeNoBacklogLate(t *testing.T) {
	for _, brokerTime := range []bool{true, false} {
		for _, reading := range []string{live, outage} {
			synctest.Test(t, func(t *testing.T) {
				c := clockCase{
					devices: 80, partitions: 4, errors: slices.Repeat([]time.Duration{10 * time.Second}, 8),
					every: time.Second, length: 30 * time.Second, reading: reading, brokerTime: brokerTime, downFor: time.Minute,
				}
				require.Equal(t, int64(2400), c.play(t, rand.New(rand.NewPCG(1, 0))), "%+v", c)
			})
		}
	}
}

// newClockCase goes through the readings and sizes in turn, and leaves the rest to chance.
func newClockCase(random *rand.Rand, seed uint64) clockCase {
	readings, sizes := []string{live, outage, untilEnd, fromFile, history}, []int{4, 10, 30, 250, 7, 80, 14, 4, 20, 2000}
	c := clockCase{
		reading: readings[seed%5], devices: sizes[seed/5%10], partitions: pick(random, 1, 3, 8), brokerTime: random.IntN(2) == 0,
		every: pick(random, time.Second, 4*time.Second, 12*time.Second), length: 30 * time.Second,
		downAt: pick(random, 0, within(random, 20*time.Second)), downFor: pick(random, 15*time.Second, time.Minute),
		speed: pick[time.Duration](random, 10, 1e6), crashEvery: pick[int64](random, 0, 0, 3, 5), fetchBytes: pick(random, 0, 5000),
	}
	if c.devices > 200 {
		c.every = pick(random, 12*time.Second, 30*time.Second)
	}
	anyError := func() time.Duration {
		return pick[time.Duration](random, 1, 1, -1) * pick(random, 2*time.Second, 10*time.Second, 17*time.Second, 10*time.Minute, 3*time.Hour, 20*year)
	}
	shared, agree := anyError(), random.IntN(3) > 0
	for range c.devices * 3 / 10 {
		if !agree {
			shared = anyError()
		}
		c.errors = append(c.errors, shared)
	}
	return c
}

func (c clockCase) readings(random *rand.Rand) (all []reading) {
	for device := range c.devices {
		r := reading{device: device}
		if device < len(c.errors) {
			r.offset = c.errors[device]
		}
		for r.sent = within(random, c.every); r.sent < c.length; r.sent += c.every {
			all = append(all, r)
		}
	}
	slices.SortStableFunc(all, func(a, b reading) int { return cmp.Compare(a.sent, b.sent) })
	return all
}

// play demands each window's rows of sound devices, and gives the number of all that count.
func (c clockCase) play(t *testing.T, random *rand.Rand) (counted int64) {
	rule, err := analytics.New(analytics.Settings{Window: window, Queries: []analytics.Query{{Name: "q", Select: []string{"count"}, GroupBy: []string{"sound"}}}})
	require.NoError(t, err)
	j := newJob(t, pipeline.Config{Rounds: pipeline.Rounds{Mode: "window", Window: window, Grace: grace}, Rule: rule}, c.partitions, c.brokerTime)
	j.ledger.crashEvery, j.topic.maxBytes = c.crashEvery, c.fetchBytes
	// The fake clock starts too near the epoch for a clock that is decades slow.
	time.Sleep(25*year + within(random, window))
	start, readings := time.Now(), c.readings(random)
	if c.event == fastFirst {
		bringFastForward(readings, 0)
	}
	c.deliver(j, start, readings, random)

	want, got := map[time.Duration]int64{}, map[time.Duration]int64{}
	first := start.Truncate(window)
	for _, r := range readings {
		if r.offset == 0 {
			want[start.Add(r.sent).Truncate(window).Sub(first)]++
		}
	}
	for _, release := range j.released.Values() {
		for _, cells := range rowtest.Cells(t, release.Value, "window_start", "sound", "count") {
			counted += cells[2].(int64)
			if cells[1] == "true" {
				got[cells[0].(time.Time).Sub(first)] += cells[2].(int64)
			}
		}
	}
	c.errors = slices.Compact(c.errors[:min(len(c.errors), 10)])
	require.Equal(t, want, got, "%+v", c)
	return counted
}

func (c clockCase) deliver(j *job, start time.Time, readings []reading, random *rand.Rand) {
	partitions := random.Perm(c.devices)
	send := func(r reading, at time.Time) {
		time.Sleep(time.Until(at))
		if !c.brokerTime && c.reading != history {
			at = at.Add(r.offset)
		}
		j.topic.Append(int32(partitions[r.device]%c.partitions), sources.Record{Timestamp: at.UnixMilli(), Value: rowtest.Encode(j.t, r.row(start))})
	}
	sendUntil := func(end time.Duration) {
		for len(readings) > 0 && readings[0].sent < end {
			send(readings[0], start.Add(readings[0].sent))
			readings = readings[1:]
		}
		time.Sleep(time.Until(start.Add(end)))
	}
	switch c.reading {
	case live:
		j.start()
	case outage:
		j.start()
		sendUntil(c.downAt)
		j.stop()
		sendUntil(c.downAt + c.downFor)
		j.start()
	case history:
		c.loadHistory(j, start, readings, send)
		readings = nil
	case fromFile:
		time.Sleep(day)
		j.config.Source, readings = openFile(j.t, start, readings), nil
		fallthrough
	case untilEnd:
		sendUntil(time.Minute)
		j.config.UntilEnd = true
		require.NoError(j.t, j.run(j.t.Context()))
		return
	}
	sendUntil(c.length)
	time.Sleep(time.Minute)
	j.stop()
}

func openFile(t *testing.T, start time.Time, readings []reading) sources.Source {
	var text strings.Builder
	text.WriteString("client_id,time,sound\n")
	for _, r := range readings {
		fmt.Fprintf(&text, "d%d,%d,%t\n", r.device, start.Add(r.sent+r.offset).UnixMilli(), r.offset == 0)
	}
	dir := t.TempDir()
	path := filepath.Join(dir, "rows.csv")
	require.NoError(t, os.WriteFile(path, []byte(text.String()), 0o666))
	source, err := files.Open(t.Context(), files.Options{Paths: []string{path}, Dir: filepath.Join(dir, "spool"), Logger: quiet})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, source.Close()) })
	return source
}
