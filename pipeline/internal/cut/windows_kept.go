package cut

import (
	"maps"
	"slices"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/sources"
)

// keptPanes has the closed panes that later releases may need: those of sliding windows,
// and those that late rows may amend. Their rows stay in the log.
type keptPanes struct {
	open *openWindows
	// panes is in order of time.
	panes []ledger.Pane
	// summarized has, by round, the panes whose summaries the caller holds, and where their rows begin.
	summarized map[int64][]ledger.Cursor
	// closedSince counts the panes that have been kept since the last pruning.
	closedSince int
	// changed and forgotten are what the next entry must record. A change is true if it is to the Parts.
	changed   map[int64]bool
	forgotten []int64
}

func newKeptPanes(open *openWindows, committed []ledger.Pane) *keptPanes {
	k := &keptPanes{open: open, panes: slices.Clone(committed), summarized: map[int64][]ledger.Cursor{}, changed: map[int64]bool{}}
	for i := range k.panes {
		k.panes[i].Parts = ledger.CloneParts(k.panes[i].Parts)
	}
	return k
}

// find gives nil for a pane that is not kept. The result is valid until one is added or forgotten.
func (k *keptPanes) find(start int64) *ledger.Pane {
	if i, found := ledger.FindPane(k.panes, start); found {
		return &k.panes[i]
	}
	return nil
}

// within gives the panes that start from one time to before another.
func (k *keptPanes) within(from, to int64) []ledger.Pane {
	first, _ := ledger.FindPane(k.panes, from)
	end, _ := ledger.FindPane(k.panes, to)
	return k.panes[first:max(first, end)]
}

func (k *keptPanes) add(window ledger.Window) *ledger.Pane {
	i, _ := ledger.FindPane(k.panes, window.Start)
	k.panes = slices.Insert(k.panes, i, ledger.Pane{Start: window.Start, Parts: window.Parts, Device: window.Device, Backfill: window.Backfill})
	k.changed[window.Start] = true
	k.closedSince++
	return &k.panes[i]
}

// touch notes a change to a pane that leaves its Parts alone.
func (k *keptPanes) touch(pane *ledger.Pane) {
	if _, noted := k.changed[pane.Start]; !noted {
		k.changed[pane.Start] = false
	}
}

// setRows replaces the rows that count in a pane by those that a round has just folded.
func (k *keptPanes) setRows(pane *ledger.Pane, round int64, admitted []*ledger.Admitted) {
	delete(k.summarized, pane.Round)
	pane.Round, pane.Admitted = 0, nil
	if len(admitted) > 0 {
		pane.Round, pane.Admitted = round, admitted
		k.noteSummarized(pane)
	}
	k.touch(pane)
}

func (k *keptPanes) noteSummarized(pane *ledger.Pane) {
	earliest := make([]ledger.Cursor, len(pane.Admitted))
	for i, admitted := range pane.Admitted {
		earliest[i] = ledger.Cursor{Partition: admitted.Partition, Offset: admitted.Earliest()}
	}
	k.summarized[pane.Round] = earliest
}

// earliest gives each partition's lowest offset in some panes that have been summarized.
func (k *keptPanes) earliest(panes []ledger.Pane) (earliest []ledger.Cursor) {
	for i := range panes {
		for j, cursor := range k.summarized[panes[i].Round] {
			// Most panes have the same partitions.
			if j >= len(earliest) || earliest[j].Partition != cursor.Partition {
				var found bool
				j, found = slices.BinarySearchFunc(earliest, cursor.Partition, compareCursor)
				if !found {
					earliest = slices.Insert(earliest, j, cursor)
				}
			}
			earliest[j].Offset = min(earliest[j].Offset, cursor.Offset)
		}
	}
	return earliest
}

func compareCursor(cursor ledger.Cursor, partition sources.Partition) int {
	return cursor.Compare(partition)
}

// mayPrune spaces the prunings so that each pane costs the same, however many are kept.
func (k *keptPanes) mayPrune() bool { return k.closedSince > len(k.panes)/16 }

// prune forgets the panes that no window needs which may yet be released.
func (k *keptPanes) prune() {
	k.closedSince = 0
	needless := map[int64]bool{}
	// amendableFrom is the start of the earliest window, of those seen, that may be released again.
	amendableFrom, anyAmendable := int64(0), false
	for i := len(k.panes) - 1; i >= 0; i-- {
		pane := &k.panes[i]
		if pane.Open || pane.Stale {
			amendableFrom, anyAmendable = k.open.windowStart(pane.Start), true
		}
		awaited := pane.Round != 0 && k.isAwaited(pane.Start)
		if !awaited && (!anyAmendable || pane.Start < amendableFrom) {
			needless[pane.Start] = true
		}
	}
	k.forget(func(start int64) bool { return needless[start] })
}

// isAwaited reports whether a window that holds a pane has yet to close. A pane of a
// history may still be open in a gap between closed periods that thinning has filled.
func (k *keptPanes) isAwaited(start int64) bool {
	reach := k.open.reach(start)
	if k.open.late.skip(start) < reach {
		return true
	}
	for later := k.open.endOf(start); later < reach; later = k.open.endOf(later) {
		if k.open.byStart[later] != nil {
			return true
		}
	}
	return false
}

func (k *keptPanes) forget(which func(start int64) bool) {
	k.panes = slices.DeleteFunc(k.panes, func(pane ledger.Pane) bool {
		if !which(pane.Start) {
			return false
		}
		delete(k.summarized, pane.Round)
		delete(k.changed, pane.Start)
		k.forgotten = append(k.forgotten, pane.Start)
		return true
	})
}

// takeChanges adds what the next entry must record, and starts afresh.
func (k *keptPanes) takeChanges(changes *ledger.Windows) {
	for _, start := range slices.Sorted(maps.Keys(k.changed)) {
		pane := *k.find(start)
		parts := pane.Parts
		pane.Parts, pane.Admitted = nil, nil
		if k.changed[start] {
			pane.Parts = ledger.CloneParts(parts)
		}
		changes.Kept = append(changes.Kept, pane)
	}
	slices.Sort(k.forgotten)
	changes.Forgotten, k.forgotten = k.forgotten, nil
	clear(k.changed)
}
