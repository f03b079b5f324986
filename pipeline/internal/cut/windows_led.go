package cut

import (
	"container/heap"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
)

// Led is a Cutter of windows that can repeat another pipeline's releases. Its caller then uses
// Follow in place of Tick, so that nothing closes by devices or by the clock.
type Led interface {
	Cutter
	// Follow starts on a release, unless that is nil or has been made. No window may be closing if it is not nil.
	Follow(now time.Time, order *Order)
}

// Order is a release that another pipeline made.
type Order struct {
	// Pane is the start of the window, or of its last pane if windows slide.
	Pane int64 `json:"pane"`
	// Revision counts the earlier orders for it.
	Revision int64 `json:"revision,omitempty"`
	// Final lists the panes whose windows could no longer be amended by then.
	Final []int64 `json:"final,omitempty"`
}

func (w *windows) Follow(now time.Time, order *Order) {
	w.now, w.finite = now, true
	if order == nil {
		return
	}
	for _, start := range order.Final {
		w.amendments.giveUp(w.kept.within(start, start+1))
	}
	if w.kept.mayPrune() {
		w.prune()
	}
	switch open, kept := w.open.byStart[order.Pane], w.kept.find(order.Pane); {
	case open != nil:
		w.closePane(w.open.takeOut(open), ledger.Played, now)
	case !w.open.late.has(order.Pane):
		w.closeEmpty(emptyPane{start: order.Pane}, ledger.Played)
	case kept != nil && w.amendments.period > 0 && kept.Releases <= order.Revision:
		w.amend(kept)
	}
}

// takeOut removes a window out of turn.
func (w *openWindows) takeOut(window *openWindow) ledger.Window {
	delete(w.backfill, window.Start)
	for _, queue := range []*earliestFirst{&w.starts, &w.shared} {
		if at := slices.Index(*queue, window.Start); at >= 0 {
			heap.Remove(queue, at)
		}
	}
	return w.remove(window)
}
