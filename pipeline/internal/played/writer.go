package played

import (
	"cmp"
	"math"
	"slices"

	"github.com/fedstreamer/streamer/pipeline/internal/cut"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/sources"
)

// Writer makes the steps of a play from production's rounds. Add them all before the first record.
type Writer struct {
	play Play
	// runs has the counted rows of the records that have yet to be sent.
	runs     map[sources.Partition]*runs
	releases []release
	// revisions counts the releases by pane, and final is for the next.
	revisions map[int64]int64
	final     []int64
	// empty has the panes that have closed since the last round and made none. Other queries may find rows in them.
	empty   []int64
	blocked []ledger.Client
	parts   []Part
	begun   bool
}

// release is a round, and how far production had read.
type release struct {
	Release
	cursors []ledger.Cursor
}

// NewWriter starts after a book. The next sliding windows need its closed panes, and a pane
// closes only with a window, so those windows are released too.
func NewWriter(book *cut.Book, blocked []ledger.Client) *Writer {
	w := &Writer{play: Play{Judged: math.MinInt64}, runs: map[sources.Partition]*runs{}, revisions: map[int64]int64{}}
	for _, pane := range book.Panes() {
		if pane.Admitted != nil {
			w.addRelease(pane.Start, pane.Admitted, book.Cursors())
		}
	}
	w.blocked = blocked
	return w
}

// Leading counts the windows that are released before the first round's.
func (w *Writer) Leading() int { return len(w.releases) }

// AddEntry takes production's next entry, and its window if it is a round.
func (w *Writer) AddEntry(entry *ledger.Entry, window ledger.Period) {
	if entry.Kind == ledger.Block || entry.Kind == ledger.Unblock {
		w.setBlocked(entry.Client, entry.Kind == ledger.Block)
	}
	if entry.Windows == nil {
		return
	}
	w.empty = append(w.empty, entry.Windows.Done...)
	w.final = append(w.final, entry.Windows.Forgotten...)
	if entry.Kind == ledger.Round {
		w.play.Rounds, w.play.Judged = entry.Rounds, max(w.play.Judged, window.End)
		if released := entry.Released(); released != nil && released.Overlap != nil {
			window.Start = released.Overlap.Last
		}
		w.addEmpty(window.Start, entry.Resume.Cursors)
		w.addRelease(window.Start, entry.Admitted, entry.Resume.Cursors)
	}
	for _, pane := range entry.Windows.Kept {
		if !pane.Open && !pane.Stale {
			w.final = append(w.final, pane.Start)
		}
	}
}

func (w *Writer) setBlocked(client ledger.Client, blocked bool) {
	// Earlier releases share the list.
	w.blocked = slices.DeleteFunc(slices.Clone(w.blocked), func(other ledger.Client) bool { return other == client })
	if blocked {
		w.blocked = append(w.blocked, client)
		slices.Sort(w.blocked)
	}
}

// addEmpty closes the panes that production closed before the one that it released.
func (w *Writer) addEmpty(released int64, cursors []ledger.Cursor) {
	for _, pane := range w.empty {
		if pane != released {
			w.releases = append(w.releases, release{Release{cut.Order{Pane: pane}, w.blocked}, cursors})
		}
	}
	w.empty = nil
}

// AddRefused takes a row that production's rule refused, which staging's own then judges.
func (w *Writer) AddRefused(at ledger.Position) {
	run := ledger.Run{Offset: at.Offset, Records: 1, Row: at.Row, Rows: 1}
	w.addCounted([]*ledger.Admitted{{Partition: at.Partition.Value(), Runs: []ledger.Run{run}}})
}

func (w *Writer) addRelease(pane int64, counted []*ledger.Admitted, cursors []ledger.Cursor) {
	w.releases = append(w.releases, release{Release{cut.Order{Pane: pane, Revision: w.revisions[pane], Final: w.final}, w.blocked}, cursors})
	w.revisions[pane]++
	w.final = nil
	w.addCounted(counted)
}

func (w *Writer) addCounted(rows []*ledger.Admitted) {
	for _, admitted := range rows {
		if w.runs[admitted.Partition] == nil {
			w.runs[admitted.Partition] = new(runs)
		}
		all := w.runs[admitted.Partition]
		all.later = append(all.later, admitted.Runs...)
	}
}

// Begin ends the rounds.
func (w *Writer) Begin(columns []byte, brokerTime bool) {
	w.play.Columns, w.play.BrokerTime = columns, brokerTime
	for _, all := range w.runs {
		slices.SortFunc(all.later, func(a, b ledger.Run) int { return cmp.Compare(a.Offset, b.Offset) })
	}
}

// AddRecord takes the next record of one of production's partitions, and where it is sent to.
func (w *Writer) AddRecord(from sources.Partition, offset int64, to int32, newOffset int64) {
	at := slices.IndexFunc(w.parts, func(part Part) bool { return part.Partition == to })
	if at < 0 {
		at, w.parts = len(w.parts), append(w.parts, Part{Partition: to})
	}
	part, rows := &w.parts[at], w.runs[from].rowsAt(offset)
	part.End = newOffset + 1
	if rows == nil {
		return
	}
	if n := len(part.Counted); n > 0 {
		if last := &part.Counted[n-1]; last.Offset+last.Records == newOffset && slices.Equal(last.Rows, rows) {
			last.Records++
			return
		}
	}
	part.Counted = append(part.Counted, Stretch{Offset: newOffset, Records: 1, Rows: rows})
}

// Releases reports whether production had closed its next round when it had read as far as the player has.
func (w *Writer) Releases(unsent func(sources.Partition) int64) bool {
	if len(w.releases) == 0 {
		return false
	}
	return !slices.ContainsFunc(w.releases[0].cursors, func(c ledger.Cursor) bool { return unsent(c.Partition) < c.Offset+int64(min(c.Row, 1)) })
}

// Step describes the records since the step before.
func (w *Writer) Step(unsent func(sources.Partition) int64, last bool) Step {
	step := Step{Version: Version, Parts: w.parts, Last: last}
	if !w.begun {
		step.Play = &w.play
	}
	w.parts, w.begun = nil, true
	for w.Releases(unsent) {
		step.Releases, w.releases = append(step.Releases, w.releases[0].Release), w.releases[1:]
	}
	return step
}

// runs sweeps over a partition's counted rows, in the order of their offsets.
type runs struct{ current, later []ledger.Run }

func (r *runs) rowsAt(offset int64) (rows [][2]int) {
	if r == nil {
		return nil
	}
	for ; len(r.later) > 0 && r.later[0].Offset <= offset; r.later = r.later[1:] {
		r.current = append(r.current, r.later[0])
	}
	r.current = slices.DeleteFunc(r.current, func(run ledger.Run) bool { return run.Offset+run.Records <= offset })
	slices.SortFunc(r.current, func(a, b ledger.Run) int { return cmp.Compare(a.Row, b.Row) })
	for _, run := range r.current {
		if n := len(rows); n > 0 && run.Row <= rows[n-1][1] {
			rows[n-1][1] = max(rows[n-1][1], run.Row+run.Rows)
		} else {
			rows = append(rows, [2]int{run.Row, run.Row + run.Rows})
		}
	}
	return rows
}
