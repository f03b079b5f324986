package arrowipc

import "encoding/binary"

var le = binary.LittleEndian

// flatbuffer reads Arrow's metadata. A read out of bounds gives zero and sets
// damaged, so that callers check once after many reads.
type flatbuffer struct {
	bytes   []byte
	damaged bool
}

// table is a flatbuffer table. The zero table is absent and has no fields.
type table struct{ at, vtable, vtableSize int }

func (t table) absent() bool { return t.at == 0 }

// holds reports whether size bytes lie at that position.
func (f *flatbuffer) holds(at, size int) bool {
	if at < 0 || size > len(f.bytes)-at {
		f.damaged = true
		return false
	}
	return true
}

// follow reads the offset stored at a position and gives its target.
func (f *flatbuffer) follow(at int) int {
	if !f.holds(at, 4) {
		return 0
	}
	return at + int(le.Uint32(f.bytes[at:]))
}

// tableVia reads the table that the offset at a position points to.
func (f *flatbuffer) tableVia(offset int) table {
	at := f.follow(offset)
	if !f.holds(at, 4) {
		return table{}
	}
	vtable := at - int(int32(le.Uint32(f.bytes[at:])))
	if !f.holds(vtable, 4) {
		return table{}
	}
	size := int(le.Uint16(f.bytes[vtable:]))
	if !f.holds(vtable, size) {
		return table{}
	}
	return table{at, vtable, size}
}

// slot gives the position of a table's field, or 0 if it is absent.
func (f *flatbuffer) slot(t table, index int) int {
	entry := 4 + 2*index
	if entry+2 > t.vtableSize {
		return 0
	}
	offset := int(le.Uint16(f.bytes[t.vtable+entry:]))
	if offset == 0 {
		return 0
	}
	return t.at + offset
}

func (f *flatbuffer) uint8(t table, index int) int {
	if at := f.slot(t, index); at != 0 && f.holds(at, 1) {
		return int(f.bytes[at])
	}
	return 0
}

func (f *flatbuffer) int16(t table, index, fallback int) int {
	if at := f.slot(t, index); at != 0 && f.holds(at, 2) {
		return int(int16(le.Uint16(f.bytes[at:])))
	}
	return fallback
}

func (f *flatbuffer) int32(t table, index, fallback int) int {
	if at := f.slot(t, index); at != 0 && f.holds(at, 4) {
		return int(int32(le.Uint32(f.bytes[at:])))
	}
	return fallback
}

func (f *flatbuffer) int64(t table, index int) int {
	if at := f.slot(t, index); at != 0 && f.holds(at, 8) {
		return int(le.Uint64(f.bytes[at:]))
	}
	return 0
}

func (f *flatbuffer) table(t table, index int) table {
	if at := f.slot(t, index); at != 0 {
		return f.tableVia(at)
	}
	return table{}
}

// vector gives the position and number of a vector's elements.
func (f *flatbuffer) vector(t table, index, elementSize int) (first, count int) {
	at := f.slot(t, index)
	if at == 0 {
		return 0, 0
	}
	if at = f.follow(at); !f.holds(at, 4) {
		return 0, 0
	}
	if count = int(le.Uint32(f.bytes[at:])); !f.holds(at+4, count*elementSize) {
		return 0, 0
	}
	return at + 4, count
}

// inline gives the bytes of a string or of a vector of structs.
func (f *flatbuffer) inline(t table, index, elementSize int) []byte {
	first, count := f.vector(t, index, elementSize)
	return f.bytes[first : first+count*elementSize]
}

// lookUp finds a key in a vector of KeyValue tables.
func (f *flatbuffer) lookUp(t table, index int, key string) []byte {
	first, count := f.vector(t, index, 4)
	for i := range count {
		if pair := f.tableVia(first + 4*i); string(f.inline(pair, 0, 1)) == key {
			return f.inline(pair, 1, 1)
		}
	}
	return nil
}
