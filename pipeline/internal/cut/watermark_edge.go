package cut

import (
	"math"
	"slices"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
)

// latestDevices is how many devices tell where a history has got to.
const latestDevices = 64

// summarize works out the latest time that a history has reached. When its loading
// pauses, the windows beyond that hold only fast clocks' rows, and must stay open.
func (w *windows) summarize(q *quorum) ledger.Recent {
	if len(q.devices) == 0 {
		return q.saved
	}
	if q.summary == nil {
		reached, step := q.position()
		if step > 0 && q.disordered {
			// Rows may be out of order by as much as the grace.
			step = max(step, w.open.grace)
		}
		q.summary = &ledger.Recent{Devices: q.size(), Edge: w.findEdge(q, reached, step), Step: step}
	}
	return *q.summary
}

// isAhead reports whether a window lies beyond where some devices' history has got to.
func (w *windows) isAhead(q *quorum, start int64) bool {
	recent := w.summarize(q)
	return recent.Devices > 0 && start > recent.Edge
}

// isPartlyHeard reports whether too few devices have been heard since a restart to stand for the rest.
func (q *quorum) isPartlyHeard() bool { return 2*len(q.devices) <= min(q.saved.Devices, latestDevices) }

// position gives a time that most of the devices heard last have reached, and the usual
// time between a device's rows, or 0 if most have sent only one.
func (q *quorum) position() (reached, step int64) {
	if q.saved.Step > 0 && q.isPartlyHeard() {
		return q.saved.Edge, q.saved.Step
	}
	latest := slices.SortedFunc(slices.Values(q.devices), latestFirst)[:min(len(q.devices), latestDevices)]
	step = max(median(latest, func(c deviceClock) int64 { return c.step }), q.saved.Step)
	if step == 0 && len(q.devices) >= largeSample {
		// In a large fleet, others are heard long before a device is heard again.
		step = 3 * majorityWidth(latest)
	}
	return median(latest, func(c deviceClock) int64 { return c.time }), step
}

// findEdge allows for the end of a history, which only a few of its devices reach. A
// device is fast if it keeps the usual pace, and most devices would have been heard again
// before its time. If that cannot be told, it is fast if an empty window lies between.
func (w *windows) findEdge(q *quorum, reached, step int64) int64 {
	// Devices that have not been heard since a restart may be fast.
	edge, unsure, someAreFast := reached, int64(never), q.saved.Step > 0 && q.isPartlyHeard()
	for _, clock := range q.devices {
		heardOnce := clock.step == 0 && q.saved.Step == 0 && len(q.devices) < largeSample
		switch {
		case clock.highest <= reached+step:
			edge = max(edge, clock.highest)
		case step == 0 || heardOnce || clock.step > 2*step || clock.time < clock.highest:
			unsure = max(unsure, clock.highest)
		default:
			someAreFast = true
		}
	}
	if !someAreFast {
		unsure = math.MaxInt64
	}
	return max(edge, min(unsure, w.open.lastBeforeGap(w.open.startOf(reached+w.open.grace))))
}

// lastBeforeGap gives the start of the last open window that follows one with no gap.
func (w *openWindows) lastBeforeGap(start int64) int64 {
	for {
		next := w.late.skip(w.endOf(start))
		if w.byStart[next] == nil {
			return start
		}
		start = next
	}
}

func latestFirst(a, b deviceClock) int { return b.heard - a.heard }

func sortedBy(devices []deviceClock, value func(deviceClock) int64) []int64 {
	values := make([]int64, len(devices))
	for i, clock := range devices {
		values[i] = value(clock)
	}
	slices.Sort(values)
	return values
}

func median(devices []deviceClock, value func(deviceClock) int64) int64 {
	return sortedBy(devices, value)[len(devices)/2]
}

// majorityWidth is the shortest stretch of time in which most of the devices are.
func majorityWidth(devices []deviceClock) int64 {
	times := sortedBy(devices, func(c deviceClock) int64 { return c.time })
	width, half := int64(math.MaxInt64), len(times)/2
	for i := half; i < len(times); i++ {
		width = min(width, times[i]-times[i-half])
	}
	return width
}
