package replay

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"

	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/recording"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// A trial takes over what production made of the rows before the first selected round. Some of
// those belong to selected results: to a sliding window's earlier panes, to an amended window, or
// to one that was still to come. The code here doubts the results that may lack a rejected one.

// earlierDoubt covers the windows that overlap a period, or in training the rounds up to one.
type earlierDoubt struct {
	why     string
	period  ledger.Period
	toRound int64
}

func (d earlierDoubt) covers(result Result) bool {
	if result.Window == (Window{}) {
		return cmp.Or(result.Round, result.TrialRound) <= d.toRound
	}
	return result.Window.overlaps(d.period)
}

// readEarlier sums up the rejections before the selection. A ledger that begins in the middle
// needs that history, and what is known of the rounds before it.
func (s span) readEarlier(ctx context.Context, env *setup.Env, beginning *history.History, known recording.Earlier) (recording.Earlier, error) {
	found := recording.Earlier{From: known.From, Since: slices.Clone(known.Since), Last: map[schemas.Reason]recording.Moment{}}
	maps.Copy(found.Last, known.Last)
	selected := s.selectedPeriods()
	begun := beginning.Book != nil && hasPaneIn(beginning.Book.Save().Windows, selected)
	if !begun && beginning.Book != nil {
		found.From, found.Since = beginning.Book.Cursors(), nil
	}
	reached := beginning.Tip.Round
	err := env.Chain().Follow(ctx, beginning.Tip, func(entry *ledger.Entry, _ ledger.Tip) error {
		if reached >= s.first-1 {
			return ledger.ErrStop
		}
		reached = entry.Round
		begun = begun || hasPaneIn(entry.Windows, selected)
		if !begun && entry.Resume.Cursors != nil {
			found.From = entry.Resume.Cursors
		}
		for _, reason := range slices.Sorted(maps.Keys(entry.Rejected)) {
			if entry.Kind != ledger.Round || entry.Rejected[reason] == 0 {
				continue
			}
			found.Last[reason] = recording.Moment{Round: entry.Round, Time: entry.Time.UnixMilli()}
			if begun && !slices.Contains(found.Since, reason) {
				found.Since = append(found.Since, reason)
			}
		}
		return nil
	})
	return found, err
}

// hasPaneIn reports whether a pane in some periods has opened or closed.
func hasPaneIn(windows *ledger.Windows, periods []ledger.Period) bool {
	if windows == nil {
		return false
	}
	starts := slices.Clone(windows.Done)
	// A damaged index fails when the history is rebuilt.
	_ = windows.Each(func(open ledger.Window) { starts = append(starts, open.Start) })
	return slices.ContainsFunc(starts, func(start int64) bool {
		return windowOf(ledger.Period{Start: start, End: start + 1}).overlaps(periods...)
	}) ||
		slices.ContainsFunc(windows.Late, func(closed ledger.Period) bool { return windowOf(closed).overlaps(periods...) })
}

// refusedFrom gives where the refused rows of the selected windows may begin, or nil if there are none before the selection.
func refusedFrom(earlier recording.Earlier) map[sources.Partition]int64 {
	if !slices.ContainsFunc(earlier.Since, isRefusal) {
		return nil
	}
	offsets := map[sources.Partition]int64{}
	for _, cursor := range earlier.From {
		offsets[cursor.Partition] = cursor.Offset
	}
	return offsets
}

// doubtClosedPanes doubts each window that holds a pane which had closed before the selection.
func (r *replay) doubtClosedPanes(why string) {
	if saved := r.production.Book.Save().Windows; saved != nil {
		for _, closed := range saved.Late {
			r.earlierDoubts = append(r.earlierDoubts, earlierDoubt{why: why, period: closed})
		}
	}
}

// doubtEarlierArrivals is for the rows that production rejected as they arrived. No index has them.
func (r *replay) doubtEarlierArrivals() error {
	was, err := r.span.settings[0].cutBy()
	if err != nil {
		return err
	}
	is := was
	if r.Trial.Rounds != nil {
		is = r.Trial.Rounds.WithDefaults()
	}
	if is.MaxAhead > was.MaxAhead || is.MaxWaiting > was.MaxWaiting {
		r.doubtWithinReach(schemas.ReasonEarly, is)
	}
	if r.span.windows == nil {
		return nil
	}
	if r.changesTimes() {
		r.doubtWithinReach(schemas.ReasonMalformed, is)
		r.doubtWithinReach(schemas.ReasonSchema, is)
	}
	if closesLater(was, is) && (r.span.late || slices.Contains(r.earlier.Since, schemas.ReasonLate)) {
		r.doubtClosedPanes(byEarlier)
	}
	return nil
}

// doubtWithinReach doubts the results that a row could be for, which was rejected for a reason before the selection.
func (r *replay) doubtWithinReach(reason schemas.Reason, is rounds.Settings) {
	last, rejected := r.earlier.Last[reason]
	if !rejected {
		return
	}
	doubt := earlierDoubt{why: byEarlier, period: ledger.Period{Start: math.MinInt64, End: math.MaxInt64}, toRound: math.MaxInt64}
	if pane := max(cmp.Or(is.Slide, is.Window).Milliseconds(), 1); is.MaxAhead < math.MaxInt64/4/pane {
		doubt.period.End, doubt.toRound = last.Time+(is.MaxAhead+1)*pane, last.Round+is.MaxAhead
	}
	r.earlierDoubts = append(r.earlierDoubts, doubt)
}

// doubtEarlierRefusals reads the selected windows' earlier rows again, and doubts the panes in which the
// trial takes one that production refused.
func (r *replay) doubtEarlierRefusals(ctx context.Context) error {
	from := refusedFrom(r.earlier)
	if from == nil || r.span.windows == nil || (r.Trial.Rule == nil && r.Trial.Columns == nil) {
		return nil
	}
	rewound, err := r.rewound(ctx, from)
	if err != nil {
		return err
	}
	regained, _, err := rewound.regainedRows(ctx, Trial{Rule: r.Trial.Rule, Columns: r.Trial.Columns}, func(settings Trial) Trial {
		settings.Rounds = new(*settings.Rounds)
		// An amendment would not tell of the rows that an earlier release has judged.
		settings.Rounds.AmendFor = 0
		return patient(settings)
	})
	if err != nil {
		return err
	}
	grid, err := r.paneGrid()
	if err != nil {
		return err
	}
	isSettled, err := r.settledRows()
	for w, rows := range regained {
		start, end := grid.Around(w.End.UnixMilli() - 1)
		if slices.ContainsFunc(rows, func(row regainedRow) bool { return isSettled(start, row.Position) }) {
			r.earlierDoubts = append(r.earlierDoubts, earlierDoubt{why: byEarlier, period: ledger.Period{Start: start, End: end}})
		}
	}
	return err
}

// rewound gives a replay that starts at some offsets, or at the first row that production still needs, with no window open or closed.
func (r *replay) rewound(ctx context.Context, from map[sources.Partition]int64) (*replay, error) {
	held, err := r.env.Log().Bounds(ctx)
	if err != nil {
		return nil, err
	}
	start, saved, gone := *r.production, r.production.Book.Save(), false
	saved.Windows, saved.Resume = nil, ledger.Resume{}
	needed := r.production.Book.Earliest()
	for _, cursor := range r.production.Book.Cursors() {
		offset, oldest := min(from[cursor.Partition], needed[cursor.Partition]), held[cursor.Partition].Start
		gone = gone || offset < oldest
		saved.Resume.Cursors = append(saved.Resume.Cursors, ledger.Cursor{Partition: cursor.Partition, Offset: max(offset, oldest)})
	}
	if gone {
		r.doubtClosedPanes(byRetention)
	}
	start.Server.Budget = start.Server.Budget.ForTrial()
	start.Book, err = saved.Open()
	return &replay{env: r.env, span: r.span, production: &start}, err
}

// settledRows gives a test for the rows that production had read before the selection, and that no trial judges again.
func (r *replay) settledRows() (isSettled func(pane int64, at ledger.Position) bool, err error) {
	open := map[int64][]ledger.Part{}
	if saved := r.production.Book.Save().Windows; saved != nil {
		err = saved.Each(func(pane ledger.Window) { open[pane.Start] = pane.Parts })
	}
	return func(pane int64, at ledger.Position) bool {
		waits := slices.ContainsFunc(open[pane], func(part ledger.Part) bool {
			return part.Partition == at.Partition.Value() &&
				slices.ContainsFunc(part.Spans, func(span ledger.Span) bool { return span.First <= at.Offset && at.Offset <= span.Last })
		})
		return !waits && liesBefore(at, r.production.Book.Cursors())
	}, err
}
