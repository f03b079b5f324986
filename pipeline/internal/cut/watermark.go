package cut

import (
	"math"
	"slices"
	"unique"

	"github.com/fedstreamer/streamer/sources"
)

// never is before every time.
const never = math.MinInt64

// watermark is the end of the newest window that enough devices have passed, on
// each partition and over all. It is not saved: after a restart, new rows raise it.
type watermark struct {
	needed     int
	overall    *quorum
	partitions map[unique.Handle[sources.Partition]]*quorum
}

func newWatermark(needed int) watermark {
	return watermark{needed: needed, overall: newQuorum(), partitions: map[unique.Handle[sources.Partition]]*quorum{}}
}

func (w *watermark) of(partition unique.Handle[sources.Partition]) int64 {
	if q := w.partitions[partition]; q != nil {
		return q.reached
	}
	return never
}

func (w *watermark) raise(partition unique.Handle[sources.Partition], device ID, passed int64) {
	if w.partitions[partition] == nil {
		w.partitions[partition] = newQuorum()
	}
	w.partitions[partition].note(device, passed, w.needed)
	w.overall.note(device, passed, w.needed)
}

// quorum finds the latest time that some number of distinct devices have all
// reached, and remembers only that many.
type quorum struct {
	devices []ID
	times   []int64
	// reached is never until there are enough devices.
	reached int64
}

func newQuorum() *quorum { return &quorum{reached: never} }

func (q *quorum) note(device ID, time int64, needed int) {
	if time <= q.reached {
		return
	}
	switch at := slices.Index(q.devices, device); {
	case at >= 0:
		q.times[at] = max(q.times[at], time)
	case len(q.devices) < needed:
		q.devices, q.times = append(q.devices, device), append(q.times, time)
	default:
		at = slices.Index(q.times, q.reached)
		q.devices[at], q.times[at] = device, time
	}
	if len(q.devices) == needed {
		q.reached = slices.Min(q.times)
	}
}
