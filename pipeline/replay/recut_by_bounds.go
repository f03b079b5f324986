package replay

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/pipeline/internal/cut"
	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
)

// reopenWindows has a trial read the rows of production's open windows again, if it cannot
// take those windows over. The rows of earlier windows are then missing from its own.
func (r *replay) reopenWindows(ctx context.Context, env *setup.Env, from *history.History) error {
	saved := from.Book.Save()
	if saved.Windows == nil {
		return nil
	}
	book, err := saved.Open()
	if err != nil {
		return err
	}
	if _, refusal := cut.New(env.Rounds, book, from.Tip.Pipeline, time.Time{}); refusal == nil && r.Trial.Columns == nil {
		return nil
	}
	bounds, err := env.Log().Bounds(ctx)
	if err != nil {
		return err
	}
	r.lacking = slices.Concat(r.lacking, saved.Windows.Late)
	saved.Windows, saved.Resume = nil, ledger.Resume{}
	earliest := book.Earliest()
	for _, cursor := range book.Cursors() {
		offset := max(earliest[cursor.Partition], bounds[cursor.Partition].Start)
		saved.Resume.Cursors = append(saved.Resume.Cursors, ledger.Cursor{Partition: cursor.Partition, Offset: offset})
	}
	from.Book, err = saved.Open()
	return err
}

// besideWindows runs a trial that cuts windows of its own. They need not come in
// production's order or number, so they are matched by their bounds.
func (r *replay) besideWindows(ctx context.Context, trial recut) error {
	released := map[Window]side{}
	err := r.eachRound(ctx, func(entry *ledger.Entry) error {
		released[windowIn(entry.Stats)] = sideOf(r.production)
		return nil
	})
	if err != nil {
		return err
	}
	results, err := r.tryWindows(ctx, trial, released)
	if err != nil {
		return err
	}
	var partial []ledger.Period
	for window, result := range results {
		if result.Partial {
			partial = append(partial, window.period())
		}
	}
	for window, production := range released {
		if _, tried := results[window]; !tried && !window.overlaps(partial...) {
			results[window] = r.differ().result(window, production, side{})
		}
	}
	for _, window := range slices.SortedFunc(maps.Keys(results), Window.compare) {
		if err := r.tell(results[window]); err != nil {
			return err
		}
	}
	return nil
}

// tryWindows emits the trial's whole windows that share some time with the selected ones.
func (r *replay) tryWindows(ctx context.Context, trial recut, released map[Window]side) (map[Window]Result, error) {
	results, extent := map[Window]Result{}, r.span.extent()
	openEnded := r.To == 0 && r.Until.IsZero()
	extent.End = max(extent.End, r.closedUntil)
	isPending := r.pendingInProduction(extent.End)
	for {
		closed, err := trial.term.NextRound(nil)
		if !closed {
			return results, err
		}
		tried := trial.term.History()
		window := windowIn(tried.Server.Stats)
		selected, later := window.overlaps(extent), window.period().Start >= extent.End
		switch {
		case later && !openEnded && r.hasReadFurther(tried):
			return results, nil
		case window.overlaps(r.lacking...):
			if selected {
				results[window] = Result{Window: window, Partial: true}
			}
		case selected || (openEnded && (later || r.span.first == 1)):
			if err := r.emit(ctx, tried, Round{Recut: true}); err != nil {
				return nil, err
			}
			// Production may only have yet to release a later window.
			if !later && (released[window].round != 0 || !isPending(window)) && !r.isUnselected(window, released) {
				results[window] = r.differ().result(window, released[window], sideOf(tried))
			}
		}
	}
}

// pendingInProduction gives a test for the windows that production, which has got to some time, may have yet to close.
func (r *replay) pendingInProduction(reached int64) func(Window) bool {
	var open []ledger.Window
	var size int64
	if saved := r.production.Book.Save().Windows; saved != nil {
		open, size = saved.Open, saved.Size
	}
	keepsShape := r.keepsShape()
	return func(window Window) bool {
		end := window.period().End
		return keepsShape && (end > reached || slices.ContainsFunc(open, func(pane ledger.Window) bool { return cmp.Or(pane.End, pane.Start+size) == end }))
	}
}

// isUnselected reports whether production released a window only in rounds that are not replayed.
func (r *replay) isUnselected(window Window, released map[Window]side) bool {
	_, selected := released[window]
	return !selected && slices.ContainsFunc(r.span.windows, func(w releasedWindow) bool { return w.Window == window })
}

// hasReadFurther reports whether a trial has read records that production's rounds so far have not.
func (r *replay) hasReadFurther(tried *history.History) bool {
	read := offsetsOf(r.production.Book.Cursors())
	return slices.ContainsFunc(tried.Book.Cursors(), func(cursor ledger.Cursor) bool { return cursor.Offset > read[cursor.Partition] })
}
