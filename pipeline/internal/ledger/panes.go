package ledger

import (
	"cmp"
	"slices"
)

// Release is the window that a round gives. Times are Unix milliseconds.
type Release struct {
	Start int64 `json:"start"`
	End   int64 `json:"end"`
	// Revision counts its earlier releases.
	Revision int64 `json:"revision,omitempty"`
	// Overlap is nil unless windows slide.
	Overlap *Overlap `json:"overlap,omitempty"`
}

// Overlap says how a sliding window is made of panes. The entry admits the rows of the
// last, or none. The others' are those that earlier rounds admitted, as Pane has them.
type Overlap struct {
	// Last is the start of the last pane, and Folded says that this round has folded it.
	Last   int64 `json:"last"`
	Folded bool  `json:"folded,omitempty"`
	// Split is where the later of the two blocks starts that the panes are merged in.
	Split int64 `json:"split"`
	// Earliest has each partition's lowest offset that the other panes need.
	Earliest []Cursor `json:"earliest,omitempty"`
}

// Pane is the last stretch of a window that has closed, or all of it unless windows slide.
// It is kept while later windows hold it, or late rows may amend one that does.
type Pane struct {
	Start int64 `json:"start"`
	// Parts is left out of an entry if it has not changed.
	Parts []Part `json:"parts,omitempty"`
	// Device and Backfill are as the Window had them.
	Device   uint64 `json:"device,omitempty"`
	Backfill bool   `json:"backfill,omitempty"`
	// Round last folded it, and counted the rows of Admitted. Only checkpoints list those.
	// Both are zero unless windows slide and some row counted.
	Round    int64       `json:"round,omitempty"`
	Admitted []*Admitted `json:"admitted,omitempty"`

	Amending
}

// Amending is where the amendments of the window that ends with a pane stand.
type Amending struct {
	// Releases counts those of the window, the last of which was at Released.
	Releases int64 `json:"releases,omitempty"`
	Released int64 `json:"released,omitempty"`
	// Open says that it takes late rows, for rounds.amend_for from EventTime and from Arrival.
	Open      bool  `json:"open,omitempty"`
	EventTime int64 `json:"event_time,omitempty"`
	Arrival   int64 `json:"arrival,omitempty"`
	// Stale says that it is to be released again, and Late counts the pane's own rows that wait for that.
	Stale bool `json:"stale,omitempty"`
	Late  int  `json:"late,omitempty"`
	// Judged has each partition's first row that no release has seen.
	Judged []Cursor `json:"judged,omitempty"`
}

// FindPane searches panes that are in order.
func FindPane(panes []Pane, start int64) (index int, found bool) {
	return slices.BinarySearchFunc(panes, start, func(pane Pane, start int64) int { return cmp.Compare(pane.Start, start) })
}

// Forgets reports whether a pane is no longer kept.
func (w *Windows) Forgets(start int64) bool {
	_, found := slices.BinarySearch(w.Forgotten, start)
	return found
}

// Released is nil unless the entry is a window's round, of version 3 or later.
func (e *Entry) Released() *Release {
	if e.Windows == nil {
		return nil
	}
	return e.Windows.Release
}

// Needs gives positions that reach as far back as the round's fold does.
func (e *Entry) Needs() []*Admitted {
	release := e.Released()
	if release == nil || release.Overlap == nil {
		return e.Admitted
	}
	needs := slices.Clone(e.Admitted)
	for _, earliest := range release.Overlap.Earliest {
		needs = append(needs, &Admitted{Partition: earliest.Partition, Runs: []Run{{Offset: earliest.Offset, Records: 1, Rows: 1}}})
	}
	return needs
}
