package cut

import (
	"container/heap"
	"slices"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
)

// A window that has one device's rows alone is still a round. So a device's windows of
// that kind are limited, take little memory, and do not hold up the others'.
const (
	// maxAlone is how many a device may have open in a live pipeline.
	maxAlone = 10_000
	// deferAlone is the number from which they wait for those of the others there.
	deferAlone = 1000
	// maxUnpacked is how many are kept ready for more rows.
	maxUnpacked = 1024
)

// deferredWindow names the device that had the window alone when it closed.
type deferredWindow struct {
	start  int64
	device uint64
}

// takeClosed removes the oldest window that has closed. One that is deferred comes only
// when a live pipeline is idle, or a finite one is draining.
func (w *openWindows) takeClosed(finite, idle bool) (_ ledger.Window, closed bool) {
	for len(w.urgent) == 0 {
		window := w.nextClosed()
		if window == nil {
			return w.takeDeferred(finite, idle)
		}
		if w.defers(window.Device, finite) {
			w.deferred, window.deferred = append(w.deferred, deferredWindow{window.Start, window.Device}), true
			w.deferring[window.Device]++
		} else {
			w.hurry(window.Start)
		}
	}
	return w.remove(w.byStart[heap.Pop(&w.urgent).(int64)]), true
}

// hurry has a closed pane released next, but after the deferred ones that its window holds,
// and those that theirs hold in turn.
func (w *openWindows) hurry(start int64) {
	heap.Push(&w.urgent, start)
	from := w.windowStart(start)
	for len(w.deferred) > 0 && start > from {
		start = w.startOf(start - 1)
		if pane := w.byStart[start]; pane != nil && pane.deferred {
			pane.deferred, from = false, w.windowStart(start)
			heap.Push(&w.urgent, start)
		}
	}
	if len(w.urgent) == 1 {
		return
	}
	w.deferred = slices.DeleteFunc(w.deferred, func(window deferredWindow) bool {
		hurried := !w.byStart[window.start].deferred
		if hurried {
			decrement(w.deferring, window.device)
		}
		return hurried
	})
	w.draining = w.draining && len(w.deferred) > 0
}

func (w *openWindows) takeDeferred(finite, idle bool) (_ ledger.Window, closed bool) {
	due := w.draining || (idle && !finite)
	if len(w.deferred) == 0 || !due {
		return ledger.Window{}, false
	}
	oldest := w.deferred[0]
	w.deferred = w.deferred[1:]
	w.draining = w.draining && len(w.deferred) > 0
	decrement(w.deferring, oldest.device)
	return w.remove(w.byStart[oldest.start]), true
}

// defers reports whether a device's windows wait for the others'. A finite input is often
// a sparse history, which keeps its order unless nine tenths of it are that device's.
func (w *openWindows) defers(device uint64, finite bool) bool {
	alone, all := w.alone[device], len(w.byStart)
	switch {
	case w.deferring[device] > 0:
		return true
	case finite:
		return alone >= maxAlone && alone < all && 10*alone >= 9*all
	default:
		return alone >= deferAlone
	}
}

// drain has the deferred windows released, and reports whether there are any.
func (w *openWindows) drain() bool {
	w.draining = len(w.deferred) > 0
	return w.draining
}

// lacksRoom reports whether max_waiting keeps a device from opening a window.
func (w *openWindows) lacksRoom(start int64, device uint64) bool {
	return w.byStart[start] == nil && max(len(w.byStart), 2*w.alone[device]) >= w.rules.MaxWaiting
}

// packLater takes a window of one device that has just been opened or unpacked.
func (w *openWindows) packLater(window *openWindow) {
	if len(w.unpacked) == maxUnpacked {
		for _, older := range w.unpacked {
			// One that has been shared or removed since has no device.
			if older.Device != 0 {
				older.packed, older.Parts = w.packer.Pack(ledger.Window{Start: older.Start, Parts: older.Parts}), nil
			}
		}
		w.unpacked = nil
	}
	w.unpacked = append(w.unpacked, window)
}

func (w *openWindows) unpack(window *openWindow) {
	if window.isPacked() {
		window.Window, window.packed = w.whole(window), ledger.PackedWindow{}
		w.packLater(window)
	}
}

// whole gives a window with its Parts.
func (w *openWindows) whole(window *openWindow) ledger.Window {
	whole := window.Window
	if window.isPacked() {
		whole.Parts = w.packer.Unpack(window.Start, window.packed).Parts
	}
	return whole
}

func (w *openWindow) isPacked() bool { return w.packed != ledger.PackedWindow{} }
