package history

import (
	"context"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/internal/format/window"
	"github.com/fedstreamer/streamer/pipeline/internal/cut"
	"github.com/fedstreamer/streamer/pipeline/internal/fold"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/rounds"
)

// Panes finishes rounds, and holds the summaries of the panes that sliding windows share. They
// follow from the log and one rule, and stay in memory: they have the keys of hidden groups.
type Panes struct {
	held window.Panes
	// finished counts the windows since summaries were last dropped.
	finished int
}

// Summarize folds a pane's rows again. The round is only borrowed for its form.
func (p *Panes) Summarize(ctx context.Context, folder *fold.Folder, round *Round, checks cut.Checks, pane *ledger.Pane) error {
	// The queries may have changed since the rows were admitted.
	folder.Open(round, cut.NewRecorded(rounds.Settings{Mode: rounds.Window}, pane.Round, "", checks), fold.Lenient{})
	if err := folder.Begin(); err != nil {
		return err
	}
	for _, admitted := range pane.Admitted {
		if err := folder.Admitted(ctx, admitted); err != nil {
			return err
		}
	}
	_, err := folder.FinishWindow(window.Window{Widen: func(form window.Form, own any) (any, int) {
		p.held.Add(pane.Round, pane.Start, own)
		return form.Zero(), 0
	}})
	return err
}

// carried gives the panes that a round takes as earlier ones folded them. The book is from
// before or after the round.
func carried(book *cut.Book, entry *ledger.Entry) (panes []*ledger.Pane) {
	release, kept := entry.Released(), book.Panes()
	if release == nil || release.Overlap == nil {
		return nil
	}
	end := release.End
	if release.Overlap.Folded {
		end = release.Overlap.Last
	}
	first, _ := ledger.FindPane(kept, release.Start)
	for i := first; i < len(kept) && kept[i].Start < end; i++ {
		if kept[i].Round != 0 && !entry.Windows.Forgets(kept[i].Start) {
			panes = append(panes, &kept[i])
		}
	}
	return panes
}

// Finish gives the result of a round whose rows a folder has had. The panes that it carries
// must have been summarized.
func (p *Panes) Finish(folder *fold.Folder, round *Round, book *cut.Book, entry *ledger.Entry) (executor.Result, error) {
	withheld, err := round.accountant.close(entry)
	if err != nil {
		return executor.Result{}, err
	}
	release := entry.Released()
	if release == nil {
		return folder.Finish()
	}
	w := window.Window{Start: release.Start, End: release.End, Revision: release.Revision, ShowRevision: round.rules.AmendFor > 0 || release.Revision > 0}
	if release.Overlap != nil {
		p.dropForgotten(book)
		w.Widen = func(form window.Form, own any) (any, int) { return p.merge(form, own, book, entry) }
	}
	if withheld {
		w.Widen = emptied(w.Widen)
	}
	return folder.FinishWindow(w)
}

// emptied gives a window as if it had no rows, and still keeps its pane for later ones.
func emptied(widen func(window.Form, any) (any, int)) func(window.Form, any) (any, int) {
	return func(form window.Form, own any) (any, int) {
		if widen != nil {
			widen(form, own)
		}
		return form.Zero(), 0
	}
}

func (p *Panes) merge(form window.Form, own any, book *cut.Book, entry *ledger.Entry) (whole any, devices int) {
	var ids []int64
	earlier := 0
	for _, pane := range carried(book, entry) {
		ids = append(ids, pane.Round)
		if pane.Start < entry.Released().Overlap.Split {
			earlier++
		}
	}
	if len(entry.Admitted) > 0 {
		p.held.Add(entry.Round, entry.Released().Overlap.Last, own)
		ids = append(ids, entry.Round)
	}
	return p.held.Merge(form, ids, earlier)
}

// dropForgotten does its work seldom enough that each window costs the same.
func (p *Panes) dropForgotten(book *cut.Book) {
	p.finished++
	if p.finished <= p.held.Len()/16 {
		return
	}
	p.finished = 0
	kept := map[int64]bool{}
	for _, pane := range book.Panes() {
		kept[pane.Round] = true
	}
	p.held.Keep(kept)
}
