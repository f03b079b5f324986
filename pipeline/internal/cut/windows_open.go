package cut

import (
	"container/heap"
	"maps"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// A window that has one device's rows alone is still a round, so in a live pipeline
// such windows are limited.
const (
	// maxAlone is how many a device may have open.
	maxAlone = 10_000
	// deferAlone is the number from which its windows wait for those of the others.
	deferAlone = 1000
)

// openWindows says where the rows of each open window lie. The rows stay in the
// log, and a window keeps only a few spans of offsets, so its size does not follow
// the number of rows.
type openWindows struct {
	rules       rounds.Settings
	size, grace int64

	byStart map[int64]*openWindow
	starts  earliestFirst
	rows    int
	// shared has the starts of the windows with rows from several devices, and
	// alone counts the others by device.
	shared earliestFirst
	alone  map[uint64]int
	// deferred has the starts of closed windows that wait until there is nothing else
	// to do, oldest first, and deferring counts them by device.
	deferred  []int64
	deferring map[uint64]int
	// backfill follows the opening of windows whose time has already passed.
	backfill activity
	// closed is the time before which every row is late.
	closed int64
	// changed and done list the starts that the next entry must record.
	changed map[int64]bool
	done    []int64
}

type openWindow struct {
	ledger.Window
	activity
}

// activity is when a device other than the last one acted, so that one device
// cannot keep anything from going idle.
type activity struct {
	at   time.Time
	last uint64
}

func (a *activity) note(device uint64, now time.Time) {
	if device != a.last {
		a.at, a.last = now, device
	}
}

func newOpenWindows(rules rounds.Settings, committed *windowIndex, now time.Time) *openWindows {
	w := &openWindows{
		rules: rules, size: rules.Window.Milliseconds(), grace: rules.Grace.Milliseconds(),
		byStart: map[int64]*openWindow{}, closed: never, changed: map[int64]bool{}, alone: map[uint64]int{}, deferring: map[uint64]int{},
	}
	if committed.size != 0 {
		w.closed = committed.closed
	}
	for start, window := range committed.open {
		w.byStart[start] = &openWindow{Window: window.Clone(), activity: activity{now, window.Device}}
		w.rows += window.Rows
		heap.Push(&w.starts, start)
		if window.Device == 0 {
			heap.Push(&w.shared, start)
		} else {
			w.alone[window.Device]++
		}
	}
	return w
}

// startOf gives the start of the window that holds a time.
func (w *openWindows) startOf(t int64) int64 { return t - (t%w.size+w.size)%w.size }

// check gives a *schemas.Rejection if a window does not take a device's row,
// which arrived at that time.
func (w *openWindows) check(start int64, device uint64, arrived int64, finite bool) error {
	switch {
	case start < w.closed:
		return schemas.Reject(schemas.ReasonLate, "the window from %s has closed", timeText(start))
	case w.isTooFarAhead(start, arrived):
		return schemas.Reject(schemas.ReasonEarly, "the window from %s is more than max_ahead (%d) past the time when the row arrived; check the device's clock",
			timeText(start), w.rules.MaxAhead)
	case w.byStart[start] != nil:
		return nil
	case len(w.byStart) >= w.rules.MaxWaiting:
		return schemas.Reject(schemas.ReasonEarly, "max_waiting (%d) windows are open already", w.rules.MaxWaiting)
	case 2*w.alone[device] >= w.rules.MaxWaiting:
		return schemas.Reject(schemas.ReasonEarly, "this device alone has half of max_waiting (%d) windows open; check its clock", w.rules.MaxWaiting)
	case w.alone[device] >= maxAlone && !finite:
		return schemas.Reject(schemas.ReasonEarly, "this device alone has %d windows open; check its clock", maxAlone)
	default:
		return nil
	}
}

func (w *openWindows) isTooFarAhead(start, now int64) bool {
	return (start-now+w.size-1)/w.size > w.rules.MaxAhead
}

func timeText(t int64) string { return time.UnixMilli(t).UTC().Format(time.RFC3339Nano) }

// add notes consecutive rows of a record. The device sent the first of them.
func (w *openWindows) add(start int64, at ledger.Position, rows int, device uint64, now time.Time) *openWindow {
	window := w.byStart[start]
	if window == nil {
		window = w.begin(start, device, now)
	}
	w.noteDevice(window, device, now)
	partition := at.Partition.Value()
	i, found := slices.BinarySearchFunc(window.Parts, partition, func(p ledger.Part, q sources.Partition) int { return p.Compare(q) })
	if !found {
		window.Parts = slices.Insert(window.Parts, i, ledger.Part{Partition: partition})
	}
	window.Parts[i].Add(at.Offset, at.Row, at.Row+rows, at.Chunks)
	window.Rows += rows
	w.rows += rows
	w.changed[start] = true
	return window
}

func (w *openWindows) begin(start int64, device uint64, now time.Time) *openWindow {
	window := &openWindow{Window: ledger.Window{Start: start, Device: device}, activity: activity{now, device}}
	w.byStart[start] = window
	w.alone[device]++
	heap.Push(&w.starts, start)
	if w.isPast(window, now) {
		w.backfill.note(device, now)
	}
	return window
}

// noteDevice notes that a device has a row in a window.
func (w *openWindows) noteDevice(window *openWindow, device uint64, now time.Time) {
	if window.Device != 0 && device != window.Device {
		w.endAlone(window)
		heap.Push(&w.shared, window.Start)
	}
	window.note(device, now)
}

func (w *openWindows) endAlone(window *openWindow) {
	decrement(w.alone, window.Device)
	window.Device = 0
}

// idleUntil is the end of a window that is over by the server's clock and gets no
// more rows, or never.
func (w *openWindows) idleUntil(now time.Time) int64 {
	switch {
	case w.oldestIsIdle(w.starts, now):
		// Only the oldest closes, since a history may be arriving long after its time.
		return w.starts[0] + w.size
	case w.isIdle(w.backfill, now) && w.oldestIsIdle(w.shared, now):
		// One device that keeps opening older windows must not hold back the others.
		return w.shared[0] + w.size
	default:
		return never
	}
}

func (w *openWindows) oldestIsIdle(starts earliestFirst, now time.Time) bool {
	if len(starts) == 0 {
		return false
	}
	oldest := w.byStart[starts[0]]
	return w.isPast(oldest, now) && w.isIdle(oldest.activity, now)
}

func (w *openWindows) isPast(window *openWindow, now time.Time) bool {
	return now.UnixMilli() >= window.Start+w.size+w.grace
}

func (w *openWindows) isIdle(a activity, now time.Time) bool { return now.Sub(a.at) >= w.rules.Idle }

// closeUntil makes every row before a window's end late. It reports whether that is new.
func (w *openWindows) closeUntil(end int64) bool {
	moved := end > w.closed
	w.closed = max(w.closed, end)
	return moved
}

// closeOldest closes the oldest window if it has begun by the server's clock, as
// the end of the input does.
func (w *openWindows) closeOldest(now time.Time) bool {
	return len(w.starts) > 0 && w.starts[0] <= now.UnixMilli() && w.closeUntil(w.starts[0]+w.size)
}

// takeClosed removes the oldest window that has closed, but one that is deferred only
// if the pipeline is idle.
func (w *openWindows) takeClosed(finite, idle bool) (_ ledger.Window, closed bool) {
	for len(w.starts) > 0 && w.starts[0] < w.closed {
		window := w.byStart[heap.Pop(&w.starts).(int64)]
		if window.Device == 0 {
			heap.Pop(&w.shared)
		}
		if finite || (w.alone[window.Device] < deferAlone && w.deferring[window.Device] == 0) {
			return w.remove(window), true
		}
		w.deferred = append(w.deferred, window.Start)
		w.deferring[window.Device]++
	}
	if len(w.deferred) == 0 || !idle {
		return ledger.Window{}, false
	}
	window := w.byStart[w.deferred[0]]
	w.deferred = w.deferred[1:]
	decrement(w.deferring, window.Device)
	return w.remove(window), true
}

func (w *openWindows) remove(window *openWindow) ledger.Window {
	if window.Device != 0 {
		w.endAlone(window)
	}
	delete(w.byStart, window.Start)
	delete(w.changed, window.Start)
	w.rows -= window.Rows
	w.done = append(w.done, window.Start)
	return window.Window
}

// changes gives what the next entry must record, and starts afresh.
func (w *openWindows) changes() *ledger.Windows {
	changes := &ledger.Windows{Size: w.size, Closed: w.closed, Done: w.done}
	for _, start := range slices.Sorted(maps.Keys(w.changed)) {
		changes.Open = append(changes.Open, w.byStart[start].Clone())
	}
	w.changed, w.done = map[int64]bool{}, nil
	return changes
}

type earliestFirst []int64

func (h earliestFirst) Len() int           { return len(h) }
func (h earliestFirst) Less(i, j int) bool { return h[i] < h[j] }
func (h earliestFirst) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *earliestFirst) Push(x any)        { *h = append(*h, x.(int64)) }
func (h *earliestFirst) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
