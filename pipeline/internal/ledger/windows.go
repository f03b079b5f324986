package ledger

import (
	"maps"
	"slices"

	"github.com/fedstreamer/streamer/sources"
)

// Windows is what a round did to the index of open windows. A checkpoint holds
// the whole index in the same form. Times are Unix milliseconds.
type Windows struct {
	Shape
	// Closed is the time before which the open windows have closed, except for Backfill.
	Closed int64 `json:"closed"`
	// Sparse says that a window with no rows is closed only if Done or Late has named it.
	// Before ledger version 3, all were that lay before Closed.
	Sparse bool `json:"sparse,omitempty"`
	// Done lists the starts of the windows that left the index, and so take no more rows.
	Done []int64 `json:"done,omitempty"`
	// Late lists other times for which no window may open.
	Late []Period `json:"late,omitempty"`
	// Recent is of all devices, and Backfilling of those with rows in windows of Backfill.
	Recent      Recent `json:"recent,omitzero"`
	Backfilling Recent `json:"backfilling,omitzero"`
	// Open holds those that gained rows, each whole.
	Open []Window `json:"open,omitempty"`
	// Packed holds those that come after the first maxPlain.
	Packed *PackedWindows `json:"packed,omitempty"`
	// Forgotten lists, in order, the panes that are no longer kept, and Kept those that are new or have changed.
	Forgotten []int64 `json:"forgotten,omitempty"`
	Kept      []Pane  `json:"kept,omitempty"`
	// Release is set in a round.
	Release *Release `json:"release,omitempty"`
}

// Shape is where a pipeline's windows lie. If they slide, the index is of their panes.
type Shape struct {
	// Size is that of a pane, and Length that of a window, if it is longer.
	Size   int64 `json:"size"`
	Length int64 `json:"length,omitempty"`
	// Zone is set if panes are local days. They then differ from Size, so Late lists those that are Done too.
	Zone string `json:"zone,omitempty"`
}

// Recent is what a restart needs to know of the recent devices.
type Recent struct {
	Devices int `json:"devices"`
	// Edge is the latest time that their history has reached.
	Edge int64 `json:"edge"`
	// Step is the usual time between a device's rows, or 0 if it is not known.
	Step int64 `json:"step,omitempty"`
}

// Period runs from its start to before its end.
type Period struct {
	Start int64 `json:"start"`
	End   int64 `json:"end"`
}

// Window says where in the log the rows of an open window lie.
type Window struct {
	Start int64 `json:"start"`
	// End is set only with a Zone.
	End   int64  `json:"end,omitempty"`
	Rows  int    `json:"rows"`
	Parts []Part `json:"parts"`
	// Device is a hash of the one client that has rows in it, or 0 if several have.
	Device uint64 `json:"device,omitempty"`
	// Backfill says that it opened when devices had passed it already.
	Backfill bool `json:"backfill,omitempty"`
	// Live says that a row arrived in the window's own time.
	Live bool `json:"live,omitempty"`
}

// Part is a window's rows on one partition.
type Part struct {
	sources.Partition
	Spans []Span `json:"spans"`
	// Chunks is keyed by the offset that completed each chunked value.
	Chunks map[int64]*Chunks `json:"chunks,omitempty"`
	// OlderLimits is the offset before which records arrived under ledger version 2 or
	// earlier, and so were not held to the limits of today.
	OlderLimits int64 `json:"older_limits,omitempty"`
}

// Span runs from a row of one record to before a row of a later one, or the
// same. It may hold rows of other windows too.
type Span struct {
	First  int64 `json:"first"`
	Row    int   `json:"row"`
	Last   int64 `json:"last"`
	EndRow int   `json:"end_row"`
}

const (
	// maxSpans keeps a Part small however its rows are scattered.
	maxSpans = 32
	// shortGap is a number of records that is cheaper to read than to skip.
	shortGap = 16
)

// Add takes in rows that come after all before them.
func (p *Part) Add(offset int64, row, endRow int, chunks *Chunks) {
	if chunks != nil {
		p.addChunks(offset, chunks)
	}
	if n := len(p.Spans); n > 0 && offset-p.Spans[n-1].Last <= shortGap {
		p.Spans[n-1].Last, p.Spans[n-1].EndRow = offset, endRow
		return
	}
	p.Spans = append(p.Spans, Span{offset, row, offset, endRow})
	if len(p.Spans) > maxSpans {
		p.joinNearest()
	}
}

func (p *Part) addChunks(offset int64, chunks *Chunks) {
	if p.Chunks == nil {
		p.Chunks = map[int64]*Chunks{}
	}
	p.Chunks[offset] = chunks
}

func (p *Part) joinNearest() {
	gapBefore := func(i int) int64 { return p.Spans[i].First - p.Spans[i-1].Last }
	nearest := 1
	for i := 2; i < len(p.Spans); i++ {
		if gapBefore(i) < gapBefore(nearest) {
			nearest = i
		}
	}
	p.Spans[nearest-1].Last, p.Spans[nearest-1].EndRow = p.Spans[nearest].Last, p.Spans[nearest].EndRow
	p.Spans = slices.Delete(p.Spans, nearest, nearest+1)
}

// AddRows takes in consecutive rows of a record. The parts are in order.
func AddRows(parts []Part, at Position, rows int) []Part {
	partition := at.Partition.Value()
	i, found := slices.BinarySearchFunc(parts, partition, func(p Part, q sources.Partition) int { return p.Compare(q) })
	if !found {
		parts = slices.Insert(parts, i, Part{Partition: partition})
	}
	parts[i].Add(at.Offset, at.Row, at.Row+rows, at.Chunks)
	return parts
}

// EndsOf gives the first row after each part.
func EndsOf(parts []Part) (ends []Cursor) {
	for _, part := range parts {
		last := part.Spans[len(part.Spans)-1]
		ends = append(ends, Cursor{Partition: part.Partition, Offset: last.Last, Row: last.EndRow})
	}
	return ends
}

// Clone gives a copy that later rows do not change.
func (w Window) Clone() Window {
	w.Parts = CloneParts(w.Parts)
	return w
}

// CloneParts gives a copy that later rows do not change.
func CloneParts(parts []Part) []Part {
	parts = slices.Clone(parts)
	for i, part := range parts {
		parts[i].Spans, parts[i].Chunks = slices.Clone(part.Spans), maps.Clone(part.Chunks)
	}
	return parts
}
