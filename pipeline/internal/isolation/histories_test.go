package isolation

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/fedstreamer/streamer/internal/testkit/rowtest"
	"github.com/fedstreamer/streamer/sources"
)

// What may happen to a history.
const (
	fastFirst    = "fast clocks come first"
	restarted    = "fast clocks come first after a restart"
	paused       = "it pauses"
	afterSlowRow = "a slow clock's later row has been released"
	afterLive    = "a live stream has begun"
)

// turn is where a history is interrupted, and lead how much of the fast clocks' rows comes first.
const turn, lead = 15 * time.Second, 14 * time.Second

func TestNoTurnInAHistoryLosesARowOfASoundDevice(t *testing.T) {
	eachSeed(t, "30", func(t *testing.T, random *rand.Rand, seed uint64) {
		c := newClockCase(random, seed)
		c.devices, c.every, c.reading, c.errors = pick(random, 7, 10, 30, 80), pick(random, time.Second, 4*time.Second), history, nil
		c.event = []string{fastFirst, restarted, paused, afterSlowRow, afterLive, paused}[seed%6]
		if c.event == fastFirst {
			c.reading = pick(random, history, fromFile)
		}
		c.liveFirst = c.event == afterLive || (c.reading == history && c.event != afterSlowRow && random.IntN(3) == 0)
		// A clock that is fast by less than the time between its rows looks sound at a pause.
		shared := pick(random, 10*time.Second, 17*time.Second, 10*time.Minute, 3*time.Hour)
		for i := range c.devices * 3 / 10 {
			c.errors = append(c.errors, shared)
			if i >= 2 && random.IntN(4) == 0 {
				c.errors[i] = -shared
			}
		}
		c.play(t, random)
	})
}

// bringFastForward puts the fast clocks' rows of some time before all others of that time.
func bringFastForward(readings []reading, from time.Duration) {
	rank := func(r reading) time.Duration {
		if r.offset > 0 && r.sent >= from && r.sent < from+lead {
			return from - 1
		}
		return r.sent
	}
	slices.SortStableFunc(readings, func(a, b reading) int { return cmp.Compare(rank(a), rank(b)) })
}

// loadHistory sends the readings a day after their time.
func (c clockCase) loadHistory(j *job, start time.Time, readings []reading, send func(reading, time.Time)) {
	time.Sleep(day)
	j.start()
	sendNow := func(device int, at time.Time) {
		row := reading{device: device, offset: 1}.row(at)
		j.topic.Append(0, sources.Record{Timestamp: time.Now().UnixMilli(), Value: rowtest.Encode(j.t, row)})
	}
	if c.event == afterSlowRow {
		sendNow(c.devices, start.Add(time.Hour))
		time.Sleep(time.Minute)
	}
	if c.liveFirst {
		for range 3 {
			for device := range c.devices {
				sendNow(device, time.Now())
			}
			time.Sleep(window)
		}
	}
	load := func(readings []reading, speed time.Duration) {
		began := time.Now()
		for _, r := range readings {
			send(r, began.Add((r.sent-readings[0].sent)/speed))
		}
	}
	// A pause within a window is that window's end, so this one lies between two.
	middle := start.Add(turn).Truncate(window).Sub(start)
	at := slices.IndexFunc(readings, func(r reading) bool { return r.sent >= middle })
	before, after := readings[:at], readings[at:]
	switch c.event {
	case fastFirst:
		j.stop()
		load(readings, c.speed)
		j.start()
	case restarted:
		load(before, c.speed)
		time.Sleep(2 * time.Second)
		j.stop()
		j.start()
		bringFastForward(after, middle)
		load(after, 10)
	case paused:
		load(before, c.speed)
		time.Sleep(10 * time.Minute)
		load(after, c.speed)
	default:
		load(readings, c.speed)
	}
}
