package firstreading

import (
	"math"
	"time"
)

type kind uint8

const (
	nullKind kind = iota
	textKind
	// misfitKind is text where numbers belong. It is written as binary, which
	// rejects a row that needs the number, where text would be ignored.
	misfitKind
	boolKind
	intKind
	floatKind
	// timeKind is in Unix microseconds.
	timeKind
)

// value is a cell. A list's kind is that of its elements.
type value struct {
	kind kind
	// depth counts the levels of lists. The last has numbers, and others items.
	depth   uint8
	bits    uint64
	text    string
	numbers []float64
	items   []value
}

func floatValue(x float64) value  { return value{kind: floatKind, bits: math.Float64bits(x)} }
func intValue(n int64) value      { return value{kind: intKind, bits: uint64(n)} }
func textValue(s string) value    { return value{kind: textKind, text: s} }
func misfitValue(s string) value  { return value{kind: misfitKind, text: s} }
func timeValue(t time.Time) value { return value{kind: timeKind, bits: uint64(t.UnixMicro())} }

func boolValue(b bool) value {
	if b {
		return value{kind: boolKind, bits: 1}
	}
	return value{kind: boolKind}
}

// number reads a number or a bool.
func (v *value) number() (x float64, ok bool) {
	switch {
	case v.depth > 0:
		return 0, false
	case v.kind == floatKind:
		return math.Float64frombits(v.bits), true
	default:
		return float64(int64(v.bits)), v.kind == intKind || v.kind == boolKind
	}
}

// size is about the bytes that the value takes in a record.
func (v *value) size() int {
	size := 8 + len(v.text) + 8*len(v.numbers)
	for i := range v.items {
		size += v.items[i].size()
	}
	return size
}

// row is one row of a record. The visitor that gets it owns it. Rows with the
// same columns may share names.
type row struct {
	names []string
	cells []value
}
