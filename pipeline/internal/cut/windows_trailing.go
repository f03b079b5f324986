package cut

import (
	"cmp"
	"container/heap"
	"time"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
)

// trailing closes the sliding windows that have rows, but none in their last pane. No open
// pane stands for those. The next after each kept pane waits here, so a restart finds them again.
type trailing struct {
	open *openWindows
	kept *keptPanes
	// patience is how long the clock leaves an empty pane open. Its rows may only be delayed.
	patience time.Duration
	// inOrder has the starts of those that close with the panes around them. All are in byClock too.
	inOrder earliestFirst
	byClock soonestFirst
	// All that had arrived by readUpTo has been read. mark is set while that is sought for markedAt.
	readUpTo, markedAt time.Time
	mark               Mark
	// lone counts, by device, the empty panes that have closed for its rows alone.
	lone map[uint64]int
}

// emptyPane closes by the clock at due. since is when the pane before it that has rows closed.
type emptyPane struct {
	start              int64
	due, since         time.Time
	backfill, deferred bool
	// device had that pane alone, as a history. The windows that follow from it are part of its share.
	device uint64
}

func newTrailing(kept *keptPanes, now time.Time) *trailing {
	t := &trailing{open: kept.open, kept: kept, patience: min(kept.open.rules.Window, longestHold), lone: map[uint64]int{}}
	for i, pane := range kept.panes {
		if pane.Round != 0 && !hasRowsBefore(kept.panes[i+1:], t.open.late.skip(pane.Start)) {
			t.follow(&pane, now)
		}
	}
	return t
}

func hasRowsBefore(panes []ledger.Pane, end int64) bool {
	for i := 0; i < len(panes) && panes[i].Start < end; i++ {
		if panes[i].Round != 0 {
			return true
		}
	}
	return false
}

// after gives the first pane that has yet to close, if it is empty and its window holds a pane with rows.
func (t *trailing) after(withRows *ledger.Pane) (start int64, found bool) {
	start = t.open.late.skip(withRows.Start)
	return start, start < t.open.reach(withRows.Start) && t.open.byStart[start] == nil
}

// follow has the next window that holds a pane's rows released, even if no more rows come.
func (t *trailing) follow(withRows *ledger.Pane, since time.Time) {
	start, found := t.after(withRows)
	if !found {
		return
	}
	due := time.UnixMilli(t.open.endOf(start) + t.open.grace)
	if least := since.Add(max(t.patience, t.open.rules.Idle)); due.Before(least) {
		due = least
	}
	pane := emptyPane{start: start, due: due, since: since}
	if withRows.Backfill {
		pane.backfill, pane.device = true, withRows.Device
	}
	heap.Push(&t.byClock, pane)
	if !withRows.Backfill {
		heap.Push(&t.inOrder, start)
	}
}

func (t *trailing) isEmpty(start int64) bool {
	return t.open.byStart[start] == nil && !t.open.late.has(start)
}

// takePassed gives an empty pane that must close before the next that has rows.
func (t *trailing) takePassed(progress Progress) (_ emptyPane, found bool) {
	for len(t.inOrder) > 0 && t.inOrder[0] < t.open.closed {
		if len(t.open.starts) > 0 && t.open.starts[0] < t.inOrder[0] {
			return emptyPane{}, false
		}
		start := heap.Pop(&t.inOrder).(int64)
		switch {
		case !t.isEmpty(start):
		case t.defers(start):
			heap.Push(&t.byClock, emptyPane{start: start, deferred: true})
		default:
			return emptyPane{start: start}, true
		}
	}
	return t.takePassedByHistory(progress)
}

// defers reports whether a window waits until there is nothing else to do. One row makes as
// many windows as overlap, so those that have one device's rows alone count towards its share.
func (t *trailing) defers(start int64) bool {
	var device uint64
	panes := t.kept.within(t.open.windowStart(start), start)
	for i := range panes {
		switch pane := &panes[i]; {
		case pane.Round == 0:
		case pane.Device == 0 || (device != 0 && pane.Device != device):
			return false
		default:
			device = pane.Device
		}
	}
	if len(t.lone) > maxLags {
		clear(t.lone)
	}
	t.lone[device]++
	return t.lone[device] > deferAlone && len(t.open.byStart) > t.open.alone[device]
}

// takePassedByHistory does the same for a history, which so leaves no panes behind that wait for the clock.
func (t *trailing) takePassedByHistory(progress Progress) (_ emptyPane, found bool) {
	var next int64
	switch {
	case t.open.hasClosedInOrder():
		return emptyPane{}, false
	case len(t.open.filled) > 0:
		next = t.open.filled[0]
	case len(t.open.deferred) > 0:
		next = t.open.deferred[0].start
	default:
		return emptyPane{}, false
	}
	withRows := newestWithRows(t.kept.within(never, next))
	if withRows == nil || !withRows.Backfill || (withRows.Device != 0 && !progress.Idle()) {
		// One device's scattered rows must not hold up the others' windows.
		return emptyPane{}, false
	}
	start, found := t.after(withRows)
	return emptyPane{start: start, backfill: true, device: withRows.Device}, found && start < next
}

func newestWithRows(panes []ledger.Pane) *ledger.Pane {
	for i := len(panes) - 1; i >= 0; i-- {
		if panes[i].Round != 0 {
			return &panes[i]
		}
	}
	return nil
}

// takeOverdue gives an empty pane that closes by the clock, once all that had arrived by then has
// been read. It may take the next mark.
func (t *trailing) takeOverdue(now time.Time, progress Progress, mark *Mark) (_ emptyPane, found bool) {
	if t.mark != 0 && allCaughtUp(progress, *mark) {
		t.readUpTo, t.mark = t.markedAt, 0
	}
	for len(t.byClock) > 0 && !t.isEmpty(t.byClock[0].start) {
		heap.Pop(&t.byClock)
	}
	switch {
	case len(t.byClock) == 0 || t.byClock[0].due.After(now) || progress.Finite():
	case !t.byClock[0].due.After(t.readUpTo):
		if next := t.byClock[0]; progress.Idle() || (!next.backfill && !next.deferred) {
			return heap.Pop(&t.byClock).(emptyPane), true
		}
	case t.mark == 0:
		*mark++
		t.mark, t.markedAt = *mark, now
	}
	return emptyPane{}, false
}

// takeBegun gives an empty pane that has begun by the server's clock, as the end of the input closes those.
func (t *trailing) takeBegun(now time.Time) (_ emptyPane, found bool) {
	for len(t.byClock) > 0 {
		if pane := heap.Pop(&t.byClock).(emptyPane); t.isEmpty(pane.start) && pane.start <= now.UnixMilli() {
			return pane, true
		}
	}
	return emptyPane{}, false
}

type soonestFirst []emptyPane

func (h soonestFirst) Len() int { return len(h) }
func (h soonestFirst) Less(i, j int) bool {
	return cmp.Or(h[i].due.Compare(h[j].due), cmp.Compare(h[i].start, h[j].start)) < 0
}
func (h soonestFirst) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *soonestFirst) Push(x any)   { *h = append(*h, x.(emptyPane)) }
func (h *soonestFirst) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
