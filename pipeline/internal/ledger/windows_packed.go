package ledger

import (
	"encoding/binary"
	"errors"
	"maps"
	"slices"

	"github.com/fedstreamer/streamer/internal/format/cursor"
	"github.com/fedstreamer/streamer/sources"
)

// maxPlain is how many windows are listed as JSON, which takes ten times the bytes of packing.
const maxPlain = 1000

// The flags of a packed window.
const packedBackfill, packedLive, packedEnd = 1, 2, 4

// PackedWindows is a long list of windows, as one record with a row in each can open.
type PackedWindows struct {
	// Data has varints, in the order in which pack writes them. They refer to
	// Partitions and Chunks by index.
	Data       []byte              `json:"data"`
	Partitions []sources.Partition `json:"partitions"`
	Chunks     []*Chunks           `json:"chunks,omitempty"`

	last       Window
	chunkIndex map[*Chunks]int
}

// Add lists an open window, and keeps none of its memory that later rows change.
func (w *Windows) Add(window Window) {
	if len(w.Open) < maxPlain {
		w.Open = append(w.Open, window.Clone())
		return
	}
	if w.Packed == nil {
		w.Packed = &PackedWindows{}
	}
	w.Packed.pack(window)
}

// Each visits the open windows.
func (w *Windows) Each(visit func(Window)) error {
	for _, window := range w.Open {
		visit(window)
	}
	if w.Packed == nil {
		return nil
	}
	var window Window
	for in := cursor.New(w.Packed.Data); in.Len() > 0; {
		var ok bool
		if window, ok = w.Packed.unpack(&in, window); !ok {
			return errors.New("the list of open windows is damaged")
		}
		visit(window)
	}
	return nil
}

func (p *PackedWindows) put(numbers ...int64) {
	for _, n := range numbers {
		p.Data = binary.AppendUvarint(p.Data, uint64(n))
	}
}

func (p *PackedWindows) pack(w Window) {
	var flags int64
	if w.Backfill {
		flags |= packedBackfill
	}
	if w.Live {
		flags |= packedLive
	}
	if w.End != 0 {
		flags |= packedEnd
	}
	p.put(w.Start-p.last.Start, int64(w.Device^p.last.Device), flags)
	if w.End != 0 {
		p.put(w.End - w.Start)
	}
	p.put(int64(w.Rows), int64(len(w.Parts)))
	p.last = Window{Start: w.Start, Device: w.Device}
	for _, part := range w.Parts {
		if !slices.Contains(p.Partitions, part.Partition) {
			p.Partitions = append(p.Partitions, part.Partition)
		}
		p.put(int64(slices.Index(p.Partitions, part.Partition)), part.OlderLimits, int64(len(part.Spans)), int64(len(part.Chunks)))
		for _, span := range part.Spans {
			p.put(span.First, int64(span.Row), span.Last-span.First, int64(span.EndRow))
		}
		for _, offset := range slices.Sorted(maps.Keys(part.Chunks)) {
			p.put(offset, int64(p.indexOf(part.Chunks[offset])))
		}
	}
}

func (p *PackedWindows) indexOf(chunks *Chunks) int {
	index, known := p.chunkIndex[chunks]
	if !known {
		if p.chunkIndex == nil {
			p.chunkIndex = map[*Chunks]int{}
		}
		index = len(p.Chunks)
		p.Chunks, p.chunkIndex[chunks] = append(p.Chunks, chunks), index
	}
	return index
}

func (p *PackedWindows) unpack(in *cursor.Cursor, last Window) (w Window, ok bool) {
	next := func() int64 { return int64(in.Uvarint()) }
	// Each item takes a byte at least, which bounds what a damaged count can allocate.
	count := func() int { return int(min(in.Uvarint(), uint64(in.Len()))) }
	w = Window{Start: last.Start + next(), Device: last.Device ^ in.Uvarint()}
	flags := next()
	if flags&packedEnd != 0 {
		w.End = w.Start + next()
	}
	w.Backfill, w.Live, w.Rows = flags&packedBackfill != 0, flags&packedLive != 0, int(next())
	w.Parts = make([]Part, count())
	for i := range w.Parts {
		partition := in.Uvarint()
		if partition >= uint64(len(p.Partitions)) {
			return w, false
		}
		part := Part{Partition: p.Partitions[partition], OlderLimits: next(), Spans: make([]Span, count())}
		chunked := count()
		for j := range part.Spans {
			first := next()
			part.Spans[j] = Span{First: first, Row: int(next()), Last: first + next(), EndRow: int(next())}
		}
		for range chunked {
			offset, index := next(), in.Uvarint()
			if index >= uint64(len(p.Chunks)) {
				return w, false
			}
			part.addChunks(offset, p.Chunks[index])
		}
		w.Parts[i] = part
	}
	return w, !in.Failed()
}
