package ledger

import (
	"slices"

	"github.com/fedstreamer/streamer/internal/format/cursor"
)

// Packer packs single windows for keeping in memory, where one device may have hundreds
// of thousands open. The zero Packer is ready for use.
type Packer struct {
	// list has the partitions of every window, and the rest of the last.
	list PackedWindows
	// chunks is shared by the windows of one chunked value.
	chunks *[]*Chunks
}

// PackedWindow is a Window less its start. Only the Packer that made it can read it.
type PackedWindow struct {
	data   string
	chunks *[]*Chunks
}

// Pack keeps none of the window's memory that later rows change.
func (p *Packer) Pack(window Window) PackedWindow {
	p.list = PackedWindows{Data: p.list.Data[:0], Partitions: p.list.Partitions, last: Window{Start: window.Start}}
	p.list.pack(window)
	if p.chunks == nil || !slices.Equal(*p.chunks, p.list.Chunks) {
		p.chunks = new(p.list.Chunks)
	}
	return PackedWindow{string(p.list.Data), p.chunks}
}

// Unpack gives the window with that start.
func (p *Packer) Unpack(start int64, packed PackedWindow) Window {
	list, in := PackedWindows{Partitions: p.list.Partitions, Chunks: *packed.chunks}, cursor.New([]byte(packed.data))
	// What Pack wrote is not damaged.
	window, _ := list.unpack(&in, Window{Start: start})
	return window
}
