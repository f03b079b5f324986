package arrowipc

import (
	"math/bits"
	"sort"
	"time"
)

// Array is one field's values in one batch. Its buffers are known to be long
// enough for its length. Offsets and indexes are checked when they are used.
type Array struct {
	Field *Field
	// Children are a struct's members, or a list's items.
	Children []Array

	length int
	// plain is set if there are no nulls and no encoding.
	plain bool
	// validity is empty if no value is null.
	validity []byte
	// values holds the values, offsets, views or dictionary indexes.
	values []byte
	// extra holds a string's characters or a list view's sizes.
	extra    [][]byte
	segments []segment
}

// segment is the part of a dictionary that one batch brought.
type segment struct {
	first  int
	values *Array
}

var (
	errOffsets = malformed("its offsets point outside its data")
	errIndex   = malformed("its index points outside its dictionary or runs")
)

// Resolve looks through encodings to the array and index that hold value i.
// The array is nil if the value is null.
func (a *Array) Resolve(i int) (*Array, int, error) {
	for !a.hasNull(i, 1) {
		switch a.Field.Kind {
		case Dictionary:
			index := Number{Int, a.Field.Width}
			if a.Field.unsignedIndex {
				index.Kind = Uint
			}
			entry, segments := int(index.Int(a.values, i)), a.segments
			n := sort.Search(len(segments), func(n int) bool { return segments[n].first > entry })
			if n == 0 {
				return nil, 0, errIndex
			}
			a, i = segments[n-1].values, entry-segments[n-1].first
		case RunEnd:
			ends := &a.Children[0]
			run := sort.Search(ends.length, func(n int) bool { return ends.Int(n) > int64(i) })
			if run == ends.length {
				return nil, 0, errIndex
			}
			a, i = &a.Children[1], run
		default:
			return a, i, nil
		}
		if i >= a.length {
			return nil, 0, errIndex
		}
	}
	return nil, 0, nil
}

func (a *Array) hasNull(start, count int) bool {
	if len(a.validity) == 0 {
		return a.Field.Kind == Null
	}
	for i, end := start, start+count; i < end; {
		if i%8 == 0 && end-i >= 8 {
			if bits.OnesCount8(a.validity[i/8]) != 8 {
				return true
			}
			i += 8
		} else if bit(a.validity, i) == 0 {
			return true
		} else {
			i++
		}
	}
	return false
}

func bit(bitmap []byte, i int) byte { return bitmap[i/8] >> (i % 8) & 1 }

// Int gives value i of an Int, Uint or Bool array. A uint64 wraps around.
func (a *Array) Int(i int) int64 {
	if a.Field.Kind == Bool {
		return int64(bit(a.values, i))
	}
	return Number{a.Field.Kind, a.Field.Width}.Int(a.values, i)
}

// Float gives value i of an Int, Uint, Float or Bool array.
func (a *Array) Float(i int) float64 {
	if a.Field.Kind == Bool {
		return float64(bit(a.values, i))
	}
	return Number{a.Field.Kind, a.Field.Width}.Float(a.values, i)
}

// Time gives value i of an Instant array, in UTC.
func (a *Array) Time(i int) time.Time {
	const second = int64(time.Second)
	ticks, tick := Number{Int, a.Field.Width}.Int(a.values, i), a.Field.tick
	if tick >= second {
		return time.Unix(ticks*(tick/second), 0).UTC()
	}
	perSecond := second / tick
	return time.Unix(ticks/perSecond, ticks%perSecond*tick).UTC()
}

func (a *Array) offset(buffer []byte, i int) int {
	if a.Field.Width == 4 {
		return int(int32(le.Uint32(buffer[4*i:])))
	}
	return int(le.Uint64(buffer[8*i:]))
}

// Bytes gives value i of a string or binary array, or of any of a fixed width.
func (a *Array) Bytes(i int) ([]byte, error) {
	const longestInlineView = 12
	switch a.Field.Kind {
	case Binary:
		start, end := a.offset(a.values, i), a.offset(a.values, i+1)
		if start < 0 || end < start || end > len(a.extra[0]) {
			return nil, errOffsets
		}
		return a.extra[0][start:end], nil
	case BinaryView:
		view := a.values[16*i:]
		size, buffer, start := int(le.Uint32(view)), int(le.Uint32(view[8:])), int(le.Uint32(view[12:]))
		if size <= longestInlineView {
			return view[4 : 4+size], nil
		}
		if buffer >= len(a.extra) || start+size > len(a.extra[buffer]) {
			return nil, errOffsets
		}
		return a.extra[buffer][start : start+size], nil
	default:
		return a.values[i*a.Field.Width : (i+1)*a.Field.Width], nil
	}
}

// Items gives the range of Children[0] that list i holds.
func (a *Array) Items(i int) (start, count int, err error) {
	switch a.Field.Kind {
	case FixedList:
		return i * a.Field.listSize, a.Field.listSize, nil
	case List:
		start = a.offset(a.values, i)
		count = a.offset(a.values, i+1) - start
	default:
		start, count = a.offset(a.values, i), a.offset(a.extra[0], i)
	}
	if start < 0 || count < 0 || count > a.Children[0].length-start {
		return 0, 0, errOffsets
	}
	return start, count, nil
}

// Packed gives the bytes of a run of numbers, unless any is null or encoded.
func (a *Array) Packed(start, count int) (data []byte, ok bool) {
	if !a.Field.IsNumber() || a.hasNull(start, count) {
		return nil, false
	}
	return a.values[start*a.Field.Width : (start+count)*a.Field.Width], true
}
