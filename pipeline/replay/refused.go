package replay

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/internal/format/window"
	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/schemas"
)

// The ledger lists only the rows that counted. The code here finds those that production's rule
// refused, since another rule may take them.

// isRefusal reports whether a reason may depend on the rule.
func isRefusal(reason schemas.Reason) bool {
	return !slices.Contains([]schemas.Reason{
		schemas.ReasonLate, schemas.ReasonEarly, schemas.ReasonStale, schemas.ReasonDuplicate, schemas.ReasonIncomplete,
		schemas.ReasonExpired, schemas.ReasonNotSelected, schemas.ReasonResting, schemas.ReasonBlocked,
	}, reason)
}

// refusals is what the ledger shows of them.
type refusals struct {
	counted bool
	// empty has the starts of the panes that closed with no row that counted.
	empty map[int64]bool
	// before has the times of those that did so before the first round of all.
	before []ledger.Period
}

func (r *replay) readRefusals(ctx context.Context) (refusals, error) {
	found := refusals{empty: map[int64]bool{}}
	if saved := r.production.Book.Save().Windows; saved != nil && r.span.first == 1 {
		found.before = saved.Late
	}
	err := r.eachEntry(ctx, func(entry *ledger.Entry) {
		for reason := range entry.Rejected {
			found.counted = found.counted || isRefusal(reason)
			if isRefusal(reason) && r.span.reshaped != 0 && entry.Round > r.span.reshaped && entry.Kind == ledger.Round {
				// A rehearsal keeps the variables that it began with, so it cannot judge these.
				r.doubts[cutKey{round: entry.Round}] = byReshape
			}
		}
		if entry.Windows == nil {
			return
		}
		for _, start := range entry.Windows.Done {
			if len(entry.Admitted) == 0 || start != lastPaneOf(entry) {
				found.empty[start] = true
			}
		}
	})
	return found, err
}

func (f refusals) exist() bool { return f.counted || len(f.empty)+len(f.before) > 0 }

// lastPaneOf gives the start of the pane whose rows a round admits.
func lastPaneOf(entry *ledger.Entry) int64 {
	if released := entry.Released(); released != nil && released.Overlap != nil {
		return released.Overlap.Last
	}
	return windowIn(entry.Stats).period().Start
}

// patient gives settings under which a rehearsal finds no row late that production took in time.
func patient(settings Trial) Trial {
	const century = 100 * 365 * window.Day
	if settings.Rounds.Mode == rounds.Window && settings.Rounds.AmendFor == 0 {
		settings.Rounds = new(*settings.Rounds)
		settings.Rounds.Grace = century
	}
	return settings
}

// eachRefused visits the rows that a recorded rule refuses, some perhaps more than once.
func (r *replay) eachRefused(ctx context.Context, adjust func(Trial) Trial, visit func(ledger.Position)) error {
	for _, recorded := range r.span.settings {
		settings, err := r.recordedTrial(recorded)
		if err != nil {
			return err
		}
		err = r.rehearse(ctx, adjust(settings), func(at ledger.Position, _ []byte, why *schemas.Rejection) {
			if why != nil && isRefusal(why.Reason) {
				visit(at)
			}
		}, func(*history.History) {})
		if err != nil {
			return err
		}
	}
	return nil
}

// regainedRow is one that a trial's rule takes from a record in which production's refused some.
type regainedRow struct {
	ledger.Position
	client string
}

// regainedRows gives those that another rule or other columns take, by window, and whether some
// are left over that make no round. Adjust alters the settings of each rehearsal.
func (r *replay) regainedRows(ctx context.Context, tried Trial, adjust func(Trial) Trial) (regained map[Window][]regainedRow, leftOver bool, err error) {
	placeOf := func(at ledger.Position) updatePlace {
		if r.span.windows != nil {
			// A record that is refused whole is reported once.
			at.Row = 0
		}
		return updatePlace{at.Partition, at.Offset, at.Row}
	}
	refused := map[updatePlace]bool{}
	err = r.eachRefused(ctx, adjust, func(at ledger.Position) { refused[placeOf(at)] = true })
	if err != nil || len(refused) == 0 {
		return nil, false, err
	}
	settings, err := r.recordedTrial(r.span.settings[len(r.span.settings)-1])
	if err != nil {
		return nil, false, err
	}
	settings.Columns = tried.Columns
	if tried.Rule != nil {
		settings.Rule = tried.Rule
	}
	var rows []regainedRow
	regained = map[Window][]regainedRow{}
	err = r.rehearse(ctx, adjust(settings), func(at ledger.Position, client []byte, why *schemas.Rejection) {
		if why == nil && refused[placeOf(at)] {
			rows = append(rows, regainedRow{at, string(client)})
		}
	}, func(h *history.History) {
		if rows != nil {
			regained[windowIn(h.Server.Stats)], rows = rows, nil
		}
	})
	return regained, rows != nil, err
}

// paneGrid is that of the last selected round.
func (r *replay) paneGrid() (*window.Grid, error) {
	settings, err := r.span.settings[len(r.span.settings)-1].cutBy()
	if err != nil {
		return nil, err
	}
	return window.NewGrid(cmp.Or(settings.Slide, settings.Window), settings.Zone)
}

// findRegained looks for rows that only the trial's rule takes. They join production's own
// windows. Where they would make other rounds, it has the trial cut its own.
func (r *replay) findRegained(ctx context.Context) error {
	shown, err := r.readRefusals(ctx)
	if err != nil || !shown.exist() {
		return err
	}
	var leftOver bool
	r.regained, leftOver, err = r.regainedRows(ctx, Trial{Rule: r.Trial.Rule}, patient)
	if err != nil || r.span.windows == nil {
		r.recuts = len(r.regained) > 0 || leftOver
		return err
	}
	grid, err := r.paneGrid()
	if err != nil {
		return err
	}
	for w := range r.regained {
		pane, _ := grid.Around(w.End.UnixMilli() - 1)
		if shown.empty[pane] || (Window{time.UnixMilli(pane), w.End}).overlaps(shown.before...) {
			r.recuts = true
			r.closedUntil = max(r.closedUntil, w.End.UnixMilli())
		}
	}
	return nil
}

// withRegained gives a round's rows with those of the others that had arrived in time, in the order of the log.
func withRegained(entry *ledger.Entry, regained []regainedRow, production *history.History) []*ledger.Admitted {
	if released := entry.Released(); len(regained) == 0 || (released != nil && released.Overlap != nil && !released.Overlap.Folded) {
		return entry.Admitted
	}
	rows := map[updatePlace]ledger.Position{}
	for _, admitted := range entry.Admitted {
		for at := range admitted.All() {
			rows[updatePlace{at.Partition, at.Offset, at.Row}] = at
		}
	}
	for _, row := range regained {
		if liesBefore(row.Position, entry.Resume.Cursors) && !production.Roster.IsBlocked(row.client) {
			rows[updatePlace{row.Partition, row.Offset, row.Row}] = row.Position
		}
	}
	all := ledger.Positions{}
	inOrder := func(a, b ledger.Position) int {
		return cmp.Or(cmp.Compare(a.Offset, b.Offset), cmp.Compare(a.Row, b.Row))
	}
	for _, at := range slices.SortedFunc(maps.Values(rows), inOrder) {
		all.Add(&at, 1)
	}
	return all.Take()
}
