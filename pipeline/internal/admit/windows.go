package admit

import (
	"container/heap"
	"fmt"
	"maps"
	"slices"
	"time"
	"unique"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// Windows decides which window a row belongs to, and when a window may close.
// Rows wait in the log until then. It keeps only a few spans of offsets for each
// open window, so its size does not follow the number of rows.
//
// Times are Unix milliseconds.
type Windows struct {
	rules       Rules
	size, grace int64
	hasher      *Hasher

	open   map[int64]*openWindow
	starts earliestFirst
	rows   int
	// shared has the starts of the open windows with rows from several devices,
	// and alone counts the others by device.
	shared earliestFirst
	alone  map[ID]int
	// backfill follows the opening of windows whose time has already passed.
	backfill activity
	// closed is the time before which every row is late.
	closed int64
	// changed and done list the starts that the next commit must record.
	changed map[int64]bool
	done    []int64

	// The quorums hold, for each device, the end of the newest window whose grace
	// it has passed. They are not saved: a restart only needs new witnesses.
	everywhere *quorum
	partitions map[unique.Handle[sources.Partition]]*quorum
}

type openWindow struct {
	ledger.Window
	activity
	// lone is set while all its rows are the last device's.
	lone bool
}

// activity is when a device other than the last acted, so that one device
// cannot keep anything from going idle.
type activity struct {
	stirred time.Time
	last    ID
}

func (a *activity) stir(device ID, now time.Time) {
	if device != a.last {
		a.stirred, a.last = now, device
	}
}

// NewWindows goes on from a book.
func NewWindows(rules Rules, book *Book, hasher *Hasher, now time.Time) (*Windows, error) {
	w := &Windows{
		rules: rules, size: rules.Window.Milliseconds(), grace: rules.Grace.Milliseconds(), hasher: hasher,
		open: map[int64]*openWindow{}, closed: Never, changed: map[int64]bool{}, alone: map[ID]int{},
		everywhere: newQuorum(), partitions: map[unique.Handle[sources.Partition]]*quorum{},
	}
	if index := &book.windows; index.size != 0 {
		if index.size != w.size {
			return nil, fmt.Errorf("rounds.window is %v, but windows of %v have been released: put that back, or start afresh under another name",
				rules.Window, time.Duration(index.size)*time.Millisecond)
		}
		w.closed = index.closed
		for start, window := range index.open {
			w.open[start] = &openWindow{Window: window.Clone(), activity: activity{stirred: now}}
			w.rows += window.Rows
			heap.Push(&w.shared, start)
			heap.Push(&w.starts, start)
		}
	}
	return w, nil
}

// Rows counts the rows in open windows.
func (w *Windows) Rows() int { return w.rows }

// Bounds gives the window that holds a time. It does not hold its end.
func (w *Windows) Bounds(t int64) (start, end int64) {
	start = t - (t%w.size+w.size)%w.size
	return start, start + w.size
}

// Judge says why a window does not take a client's row, or gives nil if it does.
func (w *Windows) Judge(start int64, client []byte, now time.Time) *schemas.Rejection {
	switch {
	case start < w.closed:
		return schemas.Reject(schemas.ReasonLate, "the window from %s has closed", timeText(start))
	case w.open[start] != nil:
		return nil
	case (start-now.UnixMilli()+w.size-1)/w.size > w.rules.MaxAhead:
		return schemas.Reject(schemas.ReasonEarly, "the window from %s is more than max_ahead (%d) past the server's clock; check the device's",
			timeText(start), w.rules.MaxAhead)
	case len(w.open) >= w.rules.MaxWaiting:
		return schemas.Reject(schemas.ReasonEarly, "max_waiting (%d) windows are open already", w.rules.MaxWaiting)
	case 2*w.alone[w.hasher.device(client)] >= w.rules.MaxWaiting:
		return schemas.Reject(schemas.ReasonEarly, "this device alone has half of max_waiting (%d) windows open; check its clock", w.rules.MaxWaiting)
	default:
		return nil
	}
}

func timeText(t int64) string { return time.UnixMilli(t).UTC().Format(time.RFC3339Nano) }

// Placed is consecutive rows of a record that lie in one window.
type Placed struct {
	Partition   sources.Partition
	Offset      int64
	Row, EndRow int
	Chunks      *ledger.Chunks
	// Client sent the first of them.
	Client []byte
}

// Place notes rows of a window that Judge has passed.
func (w *Windows) Place(start int64, rows Placed, now time.Time) {
	window := w.open[start]
	if window == nil {
		window = w.begin(start, w.hasher.device(rows.Client), now)
	} else {
		w.Hear(start, rows.Client, now)
	}
	at, found := slices.BinarySearchFunc(window.Parts, rows.Partition, func(p ledger.Part, q sources.Partition) int { return p.Compare(q) })
	if !found {
		window.Parts = slices.Insert(window.Parts, at, ledger.Part{Partition: rows.Partition})
	}
	window.Parts[at].Add(rows.Offset, rows.Row, rows.EndRow, rows.Chunks)
	window.Rows += rows.EndRow - rows.Row
	w.rows += rows.EndRow - rows.Row
	w.changed[start] = true
}

func (w *Windows) begin(start int64, device ID, now time.Time) *openWindow {
	window := &openWindow{Window: ledger.Window{Start: start}, activity: activity{now, device}, lone: true}
	w.open[start] = window
	w.alone[device]++
	heap.Push(&w.starts, start)
	if w.isPast(window, now) {
		w.backfill.stir(device, now)
	}
	return window
}

// Lone reports whether an open window has heard from only one device.
func (w *Windows) Lone(start int64) bool { return w.open[start].lone }

// Hear notes that a client has a row in an open window.
func (w *Windows) Hear(start int64, client []byte, now time.Time) {
	window, device := w.open[start], w.hasher.device(client)
	if window.lone && device != window.last {
		w.endLone(window)
		heap.Push(&w.shared, start)
	}
	window.stir(device, now)
}

func (w *Windows) endLone(window *openWindow) {
	window.lone = false
	if w.alone[window.last]--; w.alone[window.last] == 0 {
		delete(w.alone, window.last)
	}
}

// Passed is the end of the newest window that enough devices on a partition have passed.
func (w *Windows) Passed(partition unique.Handle[sources.Partition]) int64 {
	if q := w.partitions[partition]; q != nil {
		return q.reached
	}
	return Never
}

// News is the earliest time on a partition that is worth a Witness.
func (w *Windows) News(partition unique.Handle[sources.Partition]) int64 {
	return max(w.Passed(partition), w.closed) + w.size + w.grace
}

// Witness notes that a device has sent a time, unless that is in the future.
func (w *Windows) Witness(partition unique.Handle[sources.Partition], client []byte, t int64, now time.Time) {
	if t > now.UnixMilli() {
		return
	}
	if w.partitions[partition] == nil {
		w.partitions[partition] = newQuorum()
	}
	passed, _ := w.Bounds(t - w.grace)
	device := w.hasher.device(client)
	w.partitions[partition].witness(device, passed, w.rules.Min)
	w.everywhere.witness(device, passed, w.rules.Min)
}

// Due is the time up to which windows close once the partitions have caught up.
// It is Never if no more are due.
func (w *Windows) Due(now time.Time, mayIdle bool) (until int64, cause ledger.Cause) {
	if w.everywhere.reached > w.closed {
		return w.everywhere.reached, ledger.Watermark
	}
	switch {
	case !mayIdle:
		return Never, ""
	case w.oldestIsIdle(w.starts, now):
		// Only the oldest goes, since a history may be arriving long after its time.
		return w.starts[0] + w.size, ledger.Deadline
	case w.isIdle(w.backfill, now) && w.oldestIsIdle(w.shared, now):
		// One device that keeps opening older windows is no history, and holds nothing.
		return w.shared[0] + w.size, ledger.Deadline
	default:
		return Never, ""
	}
}

func (w *Windows) oldestIsIdle(starts earliestFirst, now time.Time) bool {
	if len(starts) == 0 {
		return false
	}
	oldest := w.open[starts[0]]
	return w.isPast(oldest, now) && w.isIdle(oldest.activity, now)
}

func (w *Windows) isPast(window *openWindow, now time.Time) bool {
	return now.UnixMilli() >= window.Start+w.size+w.grace
}

func (w *Windows) isIdle(a activity, now time.Time) bool { return now.Sub(a.stirred) >= w.rules.Idle }

// CloseUntil makes every row before a window's end late. It reports whether that is new.
func (w *Windows) CloseUntil(end int64) bool {
	moved := end > w.closed
	w.closed = max(w.closed, end)
	return moved
}

// CloseOldest closes the oldest window if it has begun by the server's clock, as
// the end of the input does.
func (w *Windows) CloseOldest(now time.Time) bool {
	return len(w.starts) > 0 && w.starts[0] <= now.UnixMilli() && w.CloseUntil(w.starts[0]+w.size)
}

// Take removes the oldest window, if it has closed.
func (w *Windows) Take() (_ ledger.Window, closed bool) {
	if len(w.starts) == 0 || w.starts[0] >= w.closed {
		return ledger.Window{}, false
	}
	window := w.open[heap.Pop(&w.starts).(int64)]
	if window.lone {
		w.endLone(window)
	} else {
		heap.Pop(&w.shared)
	}
	delete(w.open, window.Start)
	delete(w.changed, window.Start)
	w.rows, w.done = w.rows-window.Rows, append(w.done, window.Start)
	return window.Window, true
}

// Changes gives what a commit must record, and starts afresh.
func (w *Windows) Changes() *ledger.Windows {
	changes := &ledger.Windows{Size: w.size, Closed: w.closed, Done: w.done}
	for _, start := range slices.Sorted(maps.Keys(w.changed)) {
		changes.Open = append(changes.Open, w.open[start].Clone())
	}
	w.changed, w.done = map[int64]bool{}, nil
	return changes
}

// Batch gives the ID that the rows of a resent batch would share, if they have one.
func (w *Windows) Batch(u *schemas.Update) (id ID, named bool) { return w.hasher.Resend(u, Sync) }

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
