package ledger

import (
	"encoding/binary"
	"errors"
	"iter"
	"slices"
	"unique"

	"github.com/fedstreamer/streamer/internal/format/cursor"
	"github.com/fedstreamer/streamer/sources"
)

// Waiter is where an update for a later round lies in the log. A million may
// be held at once, so it is kept small.
type Waiter struct {
	Partition unique.Handle[sources.Partition]
	Offset    int64
	Round     int64
	Row       int32
	// Size is that of a record that is not chunked, for planning reads.
	Size int32
	// Device is a hash of the client's id, by which each has a share of the waiting
	// updates. It is 0 for one that takes no share.
	Device uint32
	// Chunks is nil unless the value is chunked.
	Chunks *Chunks
}

// Position is where the update lies.
func (w *Waiter) Position() Position {
	return Position{Partition: w.Partition, Offset: w.Offset, Row: int(w.Row), Size: int(w.Size), Chunks: w.Chunks}
}

// EncodeWaiters writes each waiter as signed varints: the index of its
// partition's cursor, its offset less the previous waiter's there, its row,
// round, size and chunk count, then each chunk's offset less its own.
func EncodeWaiters(waiters iter.Seq[Waiter], cursors []Cursor) (data, devices []byte) {
	indexes := make(map[unique.Handle[sources.Partition]]int, len(cursors))
	for i, cursor := range cursors {
		indexes[unique.Make(cursor.Partition)] = i
	}
	previous := make([]int64, len(cursors))
	for w := range waiters {
		i, size, chunks := indexes[w.Partition], int64(w.Size), []int64(nil)
		if w.Chunks != nil {
			size, chunks = w.Chunks.Size, w.Chunks.Offsets
		}
		for _, n := range [...]int64{int64(i), w.Offset - previous[i], int64(w.Row), w.Round, size, int64(len(chunks))} {
			data = binary.AppendVarint(data, n)
		}
		for _, offset := range chunks {
			data = binary.AppendVarint(data, offset-w.Offset)
		}
		previous[i] = w.Offset
		devices = binary.LittleEndian.AppendUint32(devices, w.Device)
	}
	return data, devices
}

// DecodeWaiters checks what EncodeWaiters wrote, and reads it without making a list.
// Before version 3 there are no devices.
func DecodeWaiters(data, devices []byte, cursors []Cursor) (iter.Seq[Waiter], error) {
	if !readWaiters(data, devices, cursors, func(Waiter) bool { return true }) {
		return nil, errors.New("the list of waiting updates is damaged")
	}
	return func(yield func(Waiter) bool) { readWaiters(data, devices, cursors, yield) }, nil
}

func readWaiters(data, devices []byte, cursors []Cursor, yield func(Waiter) bool) (sound bool) {
	if len(data) == 0 {
		return true
	}
	partitions := make([]unique.Handle[sources.Partition], len(cursors))
	for i, cursor := range cursors {
		partitions[i] = unique.Make(cursor.Partition)
	}
	previous := make([]int64, len(cursors))
	in := cursor.New(data)
	for in.Len() > 0 {
		i, step, row, round, size, count := in.Varint(), in.Varint(), in.Varint(), in.Varint(), in.Varint(), in.Count()
		if i < 0 || i >= int64(len(cursors)) {
			return false
		}
		previous[i] += step
		w := Waiter{Partition: partitions[i], Offset: previous[i], Round: round, Row: int32(row), Size: int32(size)}
		if len(devices) >= 4 {
			w.Device, devices = binary.LittleEndian.Uint32(devices), devices[4:]
		}
		if count > 0 {
			chunks := make([]int64, count)
			for c := range chunks {
				chunks[c] = w.Offset + in.Varint()
			}
			w.Size, w.Chunks = 0, &Chunks{Size: size, Offsets: chunks}
		}
		if !yield(w) {
			break
		}
	}
	return !in.Failed()
}

// Earliest is the lowest offset that the row is read from.
func (p Position) Earliest() int64 {
	if p.Chunks != nil {
		return slices.Min(p.Chunks.Offsets)
	}
	return p.Offset
}
