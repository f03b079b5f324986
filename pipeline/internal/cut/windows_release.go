package cut

import (
	"time"

	"github.com/fedstreamer/streamer/internal/format/window"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
)

// The methods here lead from a pane that has closed to the round that releases the window
// which ends with it.

// closePane starts the first release of a window.
func (w *windows) closePane(pane ledger.Window, cause ledger.Cause, since time.Time) {
	c := newClosedWindow(pane, w.open.endOf(pane.Start), w.hasher, w.checks, &w.index)
	c.stragglers, c.cause, c.since, c.folds = w.passing.take(pane.Start), cause, since, true
	w.begin(c)
}

func (w *windows) closeEmpty(pane emptyPane, cause ledger.Cause) {
	if pane.since.IsZero() {
		pane.since = w.now
	}
	w.open.closePeriod(ledger.Period{Start: pane.start, End: w.open.endOf(pane.start)})
	w.closePane(ledger.Window{Start: pane.start, Backfill: pane.backfill, Device: pane.device}, cause, pane.since)
}

// amend starts a later release. A sliding window's last pane has a summary, so it is folded
// again only if it has late rows.
func (w *windows) amend(pane *ledger.Pane) {
	own, folds := ledger.Window{Start: pane.Start}, pane.Late > 0 || w.open.overlap == 1
	if folds {
		own.Parts = pane.Parts
	}
	// The index of large records has forgotten the pane.
	c := newClosedWindow(own, w.open.endOf(pane.Start), w.hasher, w.checks, new(rowIndex))
	c.cause, c.since, c.folds = ledger.LateRows, w.amendments.stale[pane.Start], folds
	c.revision, c.judgedBefore = pane.Releases, pane.Judged
	if c.folds {
		c.recalls = append(c.recalls, Recall{Pane: *pane})
	}
	for i := range c.spans {
		c.spans[i].Whole = true
	}
	w.begin(c)
}

func (w *windows) begin(c *closedWindow) {
	w.closing = c
	carried := w.carried()
	for i := range carried {
		if _, held := w.kept.summarized[carried[i].Round]; !held && carried[i].Round != 0 {
			c.recalls = append(c.recalls, Recall{Pane: carried[i], Summarize: true})
		}
	}
	w.skipIfEmpty()
}

// carried gives the panes that the closing window takes as earlier rounds folded them.
func (w *windows) carried() []ledger.Pane {
	c := w.closing
	if c.folds {
		return w.kept.within(w.open.windowStart(c.pane.Start), c.pane.Start)
	}
	return w.kept.within(w.open.windowStart(c.pane.Start), c.end)
}

func (w *windows) Advance() {
	c := w.closing
	if len(c.recalls) == 0 {
		c.spans = c.spans[1:]
	} else {
		w.finishRecall()
	}
	if w.closing != nil {
		w.skipIfEmpty()
	}
}

// finishRecall gives up the amendments that would lack rows which an earlier release had.
func (w *windows) finishRecall() {
	c := w.closing
	recall := c.recalls[0]
	c.recalls = c.recalls[1:]
	start := recall.Pane.Start
	switch {
	case !recall.Lost && recall.Summarize:
		w.kept.noteSummarized(&recall.Pane)
	case recall.Lost && recall.Summarize:
		w.amendments.giveUp(w.kept.within(start, w.open.reach(start)))
		w.kept.forget(func(other int64) bool { return other == start })
	case recall.Lost:
		w.amendments.giveUp(w.kept.within(start, start+1))
	}
	if recall.Lost && c.cause == ledger.LateRows {
		w.closing, w.unrecorded = nil, true
	}
}

// skipIfEmpty drops a window in which no row counts, since that makes no round.
func (w *windows) skipIfEmpty() {
	c := w.closing
	if len(c.recalls) > 0 || len(c.spans) > 0 {
		return
	}
	c.index.forget(c.pane.Start)
	if c.rows == 0 && c.revision == 0 && newestWithRows(w.carried()) == nil {
		w.keep(nil)
		w.closing, w.unrecorded = nil, true
	}
}

func (w *windows) Close(cursors []ledger.Cursor) Round {
	c := w.closing
	entry := &ledger.Entry{Cause: c.cause, Admitted: c.admitted.Take(), Resume: ledger.Resume{Cursors: cursors}}
	release := &ledger.Release{Start: w.open.windowStart(c.pane.Start), End: c.end, Revision: c.revision}
	if panes := w.open.overlap; panes > 1 {
		split := window.FloorDivide(w.open.grid.Number(c.pane.Start), panes) * panes
		release.Overlap = &ledger.Overlap{Last: c.pane.Start, Folded: c.folds, Split: w.open.grid.Start(split), Earliest: w.kept.earliest(w.carried())}
	}
	if pane := w.keep(entry.Admitted); pane != nil && w.amendments.period > 0 {
		pane.Releases, pane.Released = c.revision+1, w.now.UnixMilli()
	}
	if withRows := newestWithRows(w.kept.within(release.Start, release.End)); withRows != nil {
		w.trailing.follow(withRows, c.since)
	}
	entry.Windows = w.changes()
	entry.Windows.Release, w.closing = release, nil
	return Round{Entry: entry, Recounted: c.recounted}
}

// keep notes what later releases need of the closing pane. It gives nil if that is nothing.
func (w *windows) keep(admitted []*ledger.Admitted) *ledger.Pane {
	c, amends, slides := w.closing, w.amendments.period > 0, w.open.overlap > 1
	pane := w.kept.find(c.pane.Start)
	switch {
	case pane != nil:
		w.amendments.settle(pane)
	case amends:
		pane = w.kept.add(c.pane)
		if len(c.stragglers) == 0 {
			w.amendments.allow(pane, w.now)
		}
	case slides && len(admitted) > 0:
		pane = w.kept.add(c.pane)
	default:
		return nil
	}
	if c.folds && amends {
		pane.Judged = ledger.EndsOf(pane.Parts)
	}
	if c.folds && slides && (len(admitted) > 0 || pane.Round != 0) {
		w.kept.setRows(pane, w.book.round+1, admitted)
		w.amendments.spread(pane.Start, c.cause == ledger.LateRows, c.since)
	}
	return pane
}
