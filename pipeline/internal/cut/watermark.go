package cut

import (
	"math"
	"slices"
	"unique"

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
)

// watermark is the end of the newest window that most devices have passed, on each
// partition and over all. It is not saved: after a restart, new rows raise it.
type watermark struct {
	needed     int
	overall    *quorum
	partitions map[unique.Handle[sources.Partition]]*quorum
}

func newWatermark(needed int) watermark {
	return watermark{needed: needed, overall: newQuorum(needed), partitions: map[unique.Handle[sources.Partition]]*quorum{}}
}

func (w *watermark) of(partition unique.Handle[sources.Partition]) int64 {
	if q := w.partitions[partition]; q != nil {
		return q.reached
	}
	return never
}

// note takes the end of the newest window that a device's row has passed.
func (w *watermark) note(partition unique.Handle[sources.Partition], device uint64, passed int64) {
	q := w.partitions[partition]
	if q == nil {
		q = newQuorum(w.needed)
		w.partitions[partition] = q
	}
	q.note(device, passed)
	w.overall.note(device, passed)
}

// forgetBehind drops the devices that a window's end has left behind. It follows a
// window that closed by the clock, so that devices which have gone hold up no more.
func (w *watermark) forgetBehind(end int64) {
	w.overall.forgetBehind(end)
	for _, q := range w.partitions {
		q.forgetBehind(end)
	}
}

// latestDevices is how many devices tell where a history has got to.
const latestDevices = 64

// mostAreBehind reports whether most of the devices heard last have yet to pass a time.
func (w *watermark) mostAreBehind(time int64) bool {
	devices := slices.SortedFunc(slices.Values(w.overall.devices), latestFirst)
	devices = devices[:min(len(devices), latestDevices)]
	behind := 0
	for _, clock := range devices {
		if clock.newest < time {
			behind++
		}
	}
	return 2*behind > len(devices)
}

func latestFirst(a, b deviceClock) int { return b.heard - a.heard }

// quorum finds the latest time that a majority of recent devices have passed.
type quorum struct {
	needed  int
	devices []deviceClock
	index   map[uint64]int
	// heard counts the rows noted, and changes those that told something new since
	// reached was worked out.
	heard, changes int
	// reached never falls.
	reached int64
}

// deviceClock is the lowest and the newest time that a device has passed.
type deviceClock struct {
	device         uint64
	lowest, newest int64
	heard          int
}

func newQuorum(needed int) *quorum {
	return &quorum{needed: needed, index: map[uint64]int{}, reached: never}
}

func (q *quorum) note(device uint64, passed int64) {
	q.heard++
	i, known := q.index[device]
	if !known {
		i = q.add(deviceClock{device: device, lowest: passed, newest: never})
	}
	clock := &q.devices[i]
	clock.heard = q.heard
	if passed == clock.newest {
		return
	}
	clock.lowest, clock.newest = min(clock.lowest, passed), passed
	// A large fleet's majority is worked out less often, so that each row costs the same.
	q.changes++
	if q.changes > len(q.devices)/16 {
		q.changes, q.reached = 0, max(q.reached, q.majority())
	}
}

// add makes room by forgetting the devices that have been silent longest.
func (q *quorum) add(clock deviceClock) (index int) {
	if len(q.devices) == recentDevices+recentDevices/4 {
		slices.SortFunc(q.devices, latestFirst)
		q.keep(q.devices[:recentDevices])
	}
	q.index[clock.device] = len(q.devices)
	q.devices = append(q.devices, clock)
	return len(q.devices) - 1
}

func (q *quorum) forgetBehind(end int64) {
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
	if 2*len(newest) <= len(q.devices) {
		return never
	}
	slices.Sort(newest)
	slices.Sort(lowest)
	for _, end := range slices.Backward(slices.Compact(slices.Clone(newest))) {
		passed, alwaysPast := countFrom(newest, end), countFrom(lowest, end)
		if passed >= q.needed && passed-alwaysPast > len(q.devices)-passed {
			return end
		}
	}
	return never
}

func countFrom(sorted []int64, least int64) int {
	before, _ := slices.BinarySearch(sorted, least)
	return len(sorted) - before
}
