package cut

import (
	"math"
	"slices"
	"unique"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/sources"
)

// never is before every time.
const never = math.MinInt64

const (
	// recentDevices is how many devices a quorum remembers. No rounds.min is larger.
	recentDevices = 1000
	// largeSample is a number of devices among which, if 30% of a fleet's clocks are
	// wrong, the wrong ones are a majority about once in a billion times.
	largeSample = 200
	// settlingRows is how many rows a term hears before it takes their devices for the
	// fleet. The first may all be from fast clocks.
	settlingRows = 50_000
)

// watermark is the end of the newest window that most devices have passed, on each
// partition and over all. Only ledger.Recent is saved: after a restart, new
// rows raise it.
type watermark struct {
	needed     int
	overall    *quorum
	partitions map[unique.Handle[sources.Partition]]*quorum
}

func newWatermark(needed int, saved ledger.Recent) watermark {
	return watermark{needed: needed, overall: newQuorum(needed, saved), partitions: map[unique.Handle[sources.Partition]]*quorum{}}
}

func (w *watermark) of(partition unique.Handle[sources.Partition]) int64 {
	if q := w.partitions[partition]; q != nil {
		return q.reached
	}
	return never
}

// sighting is what a row tells of its device's clock.
type sighting struct {
	device uint64
	// time is the row's, and passed the end of the newest window that it has passed.
	time, passed int64
	live         bool
	// backfill says that the row takes its device no further back.
	backfill bool
}

// note reports whether the device is new.
func (w *watermark) note(partition unique.Handle[sources.Partition], seen sighting) (isNew bool) {
	q := w.partitions[partition]
	if q == nil {
		q = newQuorum(w.needed, ledger.Recent{})
		w.partitions[partition] = q
	}
	for _, q := range [...]*quorum{q, w.overall} {
		isNew = q.note(seen)
		if isNew && !w.isSettled() && seen.passed < q.reached {
			q.reconsider()
		}
	}
	return isNew
}

// wasLiveAfter reports whether a device has sent a row that is later than t, in that row's own time.
func (w *watermark) wasLiveAfter(device uint64, t int64) bool {
	i, known := w.overall.index[device]
	return known && w.overall.devices[i].live > t
}

// isSettled reports whether so many rows have been heard that their devices stand for the fleet.
func (w *watermark) isSettled() bool { return w.overall.heard >= settlingRows }

// forgetBehind drops the devices that a window's end has left behind. It follows a
// window that closed by the clock, so that devices which have gone hold up no more.
func (w *watermark) forgetBehind(end int64) {
	w.overall.forgetBehind(end)
	for _, q := range w.partitions {
		q.forgetBehind(end)
	}
}

// quorum finds the latest time that a majority of recent devices have passed.
type quorum struct {
	needed int
	// saved is from before a restart, and summary is nil if a row has been noted since it was made.
	saved   ledger.Recent
	summary *ledger.Recent
	devices []deviceClock
	index   map[uint64]int
	// heard counts the rows noted, and changes those that told something new since
	// reached was worked out.
	heard, changes int
	// disordered says that some device has sent its rows out of order.
	disordered bool
	// reached falls only when it is reconsidered.
	reached int64
}

// deviceClock is the lowest and the newest time that a device has passed.
type deviceClock struct {
	device         uint64
	lowest, newest int64
	heard          int
	// time is that of its last row, highest that of any, and step the longest from one row to the next.
	time, highest, step int64
	// live is that of its newest row that arrived in its own time, or never.
	live int64
}

func newQuorum(needed int, saved ledger.Recent) *quorum {
	return &quorum{needed: needed, saved: saved, index: map[uint64]int{}, reached: never}
}

func (q *quorum) note(seen sighting) (isNew bool) {
	q.heard++
	q.summary = nil
	i, known := q.index[seen.device]
	if !known {
		i = q.add(deviceClock{device: seen.device, lowest: seen.passed, newest: never, time: seen.time, highest: seen.time, live: never})
	}
	clock := &q.devices[i]
	clock.heard = q.heard
	if seen.live {
		clock.live = max(clock.live, seen.time)
	}
	if seen.backfill && seen.time < clock.time {
		return false
	}
	q.disordered = q.disordered || seen.time < clock.time
	clock.step, clock.time = max(clock.step, seen.time-clock.time), seen.time
	clock.highest = max(clock.highest, seen.time)
	if seen.passed == clock.newest {
		return false
	}
	clock.lowest, clock.newest = min(clock.lowest, seen.passed), seen.passed
	// A large fleet's majority is worked out less often, so that each row costs the same.
	q.changes++
	if q.changes > len(q.devices)/16 {
		q.changes, q.reached = 0, max(q.reached, q.majority())
	}
	return !known
}

// size is the number of recent devices, with those that have not been heard since a restart.
func (q *quorum) size() int { return max(len(q.devices), min(q.saved.Devices, recentDevices)) }

// reconsider lowers reached if most devices turn out not to have passed it.
func (q *quorum) reconsider() {
	passed := 0
	for i := range q.devices {
		if q.devices[i].newest >= q.reached {
			passed++
		}
	}
	if 2*passed <= q.size() {
		q.reached = never
		q.reached = q.majority()
	}
}

// add makes room by forgetting the devices that have been silent longest.
func (q *quorum) add(clock deviceClock) (index int) {
	if len(q.devices) == recentDevices+recentDevices/4 {
		// Sorting the clocks themselves would take a twentieth of a large fleet's time.
		heard := sortedBy(q.devices, func(clock deviceClock) int64 { return int64(clock.heard) })
		oldestKept := int(heard[len(heard)-recentDevices])
		q.keep(slices.DeleteFunc(q.devices, func(clock deviceClock) bool { return clock.heard < oldestKept }))
	}
	q.index[clock.device] = len(q.devices)
	q.devices = append(q.devices, clock)
	return len(q.devices) - 1
}

func (q *quorum) forgetBehind(end int64) {
	q.saved, q.summary = ledger.Recent{}, nil
	q.keep(slices.DeleteFunc(q.devices, func(clock deviceClock) bool { return clock.newest < end }))
}

func (q *quorum) keep(devices []deviceClock) {
	q.devices = devices
	clear(q.index)
	for i, clock := range devices {
		q.index[clock.device] = i
	}
}

// majority is the latest time that at least the needed number of devices have passed,
// and that more have passed than not.
//
// The first few devices to be heard may all have fast clocks. So in a small sample only
// those count as a majority that were seen on both sides of the time.
func (q *quorum) majority() int64 {
	var newest, lowest []int64
	for _, clock := range q.devices {
		if clock.newest > q.reached {
			newest = append(newest, clock.newest)
		}
		if clock.lowest > q.reached && len(q.devices) < largeSample {
			lowest = append(lowest, clock.lowest)
		}
	}
	if 2*len(newest) <= q.size() {
		return never
	}
	slices.Sort(newest)
	slices.Sort(lowest)
	for _, end := range slices.Backward(slices.Compact(slices.Clone(newest))) {
		passed, alwaysPast := countFrom(newest, end), countFrom(lowest, end)
		if passed >= q.needed && 2*passed > q.size() && passed-alwaysPast > len(q.devices)-passed {
			return end
		}
	}
	return never
}

func countFrom(sorted []int64, least int64) int {
	before, _ := slices.BinarySearch(sorted, least)
	return len(sorted) - before
}
