package cut

import (
	"container/heap"
	"maps"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/schemas"
)

// openWindows says where the rows of each open window lie. The rows stay in the
// log, and a window keeps only a few spans of offsets, so its size does not follow
// the number of rows.
type openWindows struct {
	layout
	rules rounds.Settings
	grace int64

	byStart map[int64]*openWindow
	rows    int
	// backfill has the windows that opened when devices had passed them already, and
	// starts has the others.
	backfill map[int64]*openWindow
	starts   earliestFirst
	// filled has the starts of those that have left backfill because they closed.
	filled earliestFirst
	// shared has the starts of the windows with rows from several devices, and
	// alone counts the others by device.
	shared earliestFirst
	alone  map[uint64]int
	// deferred has the closed windows that wait until there is nothing else
	// to do, oldest first, and deferring counts them by device.
	deferred  []deferredWindow
	deferring map[uint64]int
	// urgent has the starts of the closed panes that go first, in order, since a sliding window needs them.
	urgent earliestFirst
	// draining is set while a finite input waits for all of them to be released.
	draining bool
	// unpacked has the windows of one device that have had rows since such windows were last packed.
	unpacked []*openWindow
	packer   ledger.Packer
	// opening follows the opening of windows whose time has already passed.
	opening activity
	// closed is the time before which the windows in starts have closed.
	closed int64
	// late has the times for which no window may open.
	late periods
	// liveEnd is the end of the newest live window that has closed in this term.
	liveEnd int64
	// changed, done and skipped are what the next entry must record.
	changed map[int64]bool
	done    []int64
	skipped []ledger.Period
}

type openWindow struct {
	// Window lacks its Parts while it is packed.
	ledger.Window
	packed   ledger.PackedWindow
	deferred bool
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

func newOpenWindows(rules rounds.Settings, layout layout, committed *windowIndex, now time.Time) *openWindows {
	w := &openWindows{
		layout: layout, rules: rules, grace: rules.Grace.Milliseconds(),
		byStart: map[int64]*openWindow{}, closed: never, changed: map[int64]bool{}, alone: map[uint64]int{}, deferring: map[uint64]int{},
		backfill: map[int64]*openWindow{}, late: slices.Clone(committed.late), liveEnd: never,
	}
	if committed.shape.Size != 0 {
		w.closed = committed.closed
	}
	for window := range committed.all {
		w.insert(&openWindow{Window: window, activity: activity{now, window.Device}})
	}
	return w
}

func (w *openWindows) insert(window *openWindow) {
	w.byStart[window.Start] = window
	w.rows += window.Rows
	if window.Device != 0 {
		w.alone[window.Device]++
		w.packLater(window)
	}
	if window.Backfill {
		w.backfill[window.Start] = window
	} else {
		w.enqueue(window)
	}
}

// enqueue has a window close with those around it, or at once if they have closed.
func (w *openWindows) enqueue(window *openWindow) {
	window.Backfill = false
	delete(w.backfill, window.Start)
	heap.Push(&w.starts, window.Start)
	if window.Device == 0 {
		heap.Push(&w.shared, window.Start)
	}
}

// closeAlone closes a window of backfill, and no other.
func (w *openWindows) closeAlone(window *openWindow) {
	delete(w.backfill, window.Start)
	heap.Push(&w.filled, window.Start)
}

// endBackfill treats the windows from a time on as if they had opened in order.
func (w *openWindows) endBackfill(from int64) {
	for start, window := range w.backfill {
		if start >= from {
			w.enqueue(window)
			w.changed[start] = true
		}
	}
}

// isClosed is false for backfill that is deferred. A restart would open it again, and its
// spans might then come to hold a row that was rejected.
func (w *openWindows) isClosed(start int64) bool {
	if window := w.byStart[start]; window != nil {
		return !window.Backfill && start < w.closed
	}
	return w.late.has(start)
}

func errClosed(start int64) error {
	return schemas.Reject(schemas.ReasonLate, "the window from %s has closed", timeText(start))
}

// check gives a *schemas.Rejection if a window does not take a device's row,
// which arrived at that time.
func (w *openWindows) check(start int64, device uint64, arrived int64, finite bool) error {
	switch {
	case w.isClosed(start):
		return errClosed(start)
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

// isCrowded reports whether keeping more windows open could soon cost a device rows, or
// the releases their order.
func (w *openWindows) isCrowded(finite bool) bool {
	lone := len(w.starts) - len(w.shared)
	return 2*len(w.byStart) >= w.rules.MaxWaiting || (2*lone >= deferAlone && !finite)
}

func (w *openWindows) isTooFarAhead(start, now int64) bool {
	return (start-now+w.shape.Size-1)/w.shape.Size > w.rules.MaxAhead
}

func timeText(t int64) string { return time.UnixMilli(t).UTC().Format(time.RFC3339Nano) }

// add notes consecutive rows of a record. The device sent the first of them.
func (w *openWindows) add(window *openWindow, at ledger.Position, rows int, device uint64, now time.Time) {
	w.unpack(window)
	w.noteDevice(window, device, now)
	window.Parts = ledger.AddRows(window.Parts, at, rows)
	window.Rows += rows
	w.rows += rows
	w.changed[window.Start] = true
}

func (w *openWindows) begin(start int64, device uint64, backfill bool, now time.Time) *openWindow {
	window := &openWindow{Window: ledger.Window{Start: start, Device: device, Backfill: backfill}, activity: activity{now, device}}
	if w.shape.Zone != "" {
		window.End = w.endOf(start)
	}
	w.insert(window)
	if !backfill && w.isPast(window, now) {
		w.opening.note(device, now)
	}
	return window
}

// noteDevice notes that a device has a row in a window.
func (w *openWindows) noteDevice(window *openWindow, device uint64, now time.Time) {
	if window.Device != 0 && device != window.Device {
		w.endAlone(window)
		if !window.Backfill {
			heap.Push(&w.shared, window.Start)
		}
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
		return w.endOf(w.starts[0])
	case w.isIdle(w.opening, now) && w.oldestIsIdle(w.shared, now):
		// One device that keeps opening older windows must not hold back the others.
		return w.endOf(w.shared[0])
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
	return now.UnixMilli() >= w.endOf(window.Start)+w.grace
}

func (w *openWindows) isIdle(a activity, now time.Time) bool { return now.Sub(a.at) >= w.rules.Idle }

// closeUntil closes the open windows that end by some time, except backfill.
// It reports whether that is new.
func (w *openWindows) closeUntil(end int64) bool {
	moved := end > w.closed
	w.closed = max(w.closed, end)
	return moved
}

// closeOldest closes the oldest window if it has begun by the server's clock, as
// the end of the input does.
func (w *openWindows) closeOldest(now time.Time) bool {
	return len(w.starts) > 0 && w.starts[0] <= now.UnixMilli() && w.closeUntil(w.endOf(w.starts[0]))
}

func (w *openWindows) hasClosedInOrder() bool { return len(w.starts) > 0 && w.starts[0] < w.closed }

func (w *openWindows) nextClosed() *openWindow {
	if !w.hasClosedInOrder() {
		if len(w.filled) == 0 {
			return nil
		}
		return w.byStart[heap.Pop(&w.filled).(int64)]
	}
	window := w.byStart[heap.Pop(&w.starts).(int64)]
	if window.Device == 0 {
		heap.Pop(&w.shared)
	}
	if window.Live && w.rules.AmendFor == 0 && w.overlap == 1 {
		w.skipTo(window.Start)
	}
	return window
}

// skipTo closes the empty windows of a lull in a live stream, which ends with the window
// at start. Rows for those can only be stragglers. A longer gap is left for a history.
// If windows slide, each empty pane must close by itself, since its window may have rows.
func (w *openWindows) skipTo(start int64) {
	if w.liveEnd != never && start > w.liveEnd && (start-w.liveEnd)/w.shape.Size <= w.rules.MaxAhead {
		w.closePeriod(ledger.Period{Start: w.liveEnd, End: start})
	}
	w.liveEnd = max(w.liveEnd, w.endOf(start))
}

// closePeriod has no window open for some time.
func (w *openWindows) closePeriod(period ledger.Period) {
	w.late.add(period)
	w.skipped = append(w.skipped, period)
}

func (w *openWindows) remove(window *openWindow) ledger.Window {
	whole := w.whole(window)
	if window.Device != 0 {
		w.endAlone(window)
	}
	delete(w.byStart, window.Start)
	delete(w.changed, window.Start)
	w.rows -= window.Rows
	w.done = append(w.done, window.Start)
	period := ledger.Period{Start: window.Start, End: w.endOf(window.Start)}
	w.late.add(period)
	if w.shape.Zone != "" {
		w.skipped = append(w.skipped, period)
	}
	// The list of unpacked windows may still refer to it.
	window.Parts = nil
	return whole
}

// changes gives what the next entry must record, and starts afresh.
func (w *openWindows) changes() *ledger.Windows {
	changes := &ledger.Windows{Shape: w.shape, Closed: w.closed, Sparse: true, Done: w.done, Late: w.skipped}
	for _, start := range slices.Sorted(maps.Keys(w.changed)) {
		changes.Add(w.whole(w.byStart[start]))
	}
	w.changed, w.done, w.skipped = map[int64]bool{}, nil, nil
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
