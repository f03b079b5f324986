package arrowipc

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/internal/kernels/half"
)

// Kind is a family of Arrow types that are read alike.
type Kind uint8

// The kinds.
const (
	Null Kind = iota
	Bool
	Int
	Uint
	Float
	// BFloat is no Arrow type: it is what metadata can make of 16-bit integers.
	BFloat
	// Instant is a timestamp or date.
	Instant
	Decimal
	Duration
	TimeOfDay
	// Opaque is an interval, which only Array.Cell reads, or a fixed-width type that has no reading here.
	Opaque
	FixedBinary
	Binary
	BinaryView
	List
	ListView
	FixedList
	Struct
	// Dictionary and RunEnd are encodings, which Array.Resolve looks through.
	Dictionary
	RunEnd
)

// Field is a column, a struct's member or a list's item.
type Field struct {
	Name string
	Kind Kind
	// TypeName is Arrow's word for the type, for messages.
	TypeName string
	// Width is the size in bytes of a value, offset, view or dictionary index.
	Width int
	// Text marks a Binary or BinaryView that holds UTF-8.
	Text     bool
	Children []*Field
	// Scale counts a Decimal's digits after the point. It may be negative.
	Scale int
	// Extension is the name of the field's extension type, if any.
	Extension string

	extensionMetadata, shape, dtype string

	// frequency is that of a Period.
	frequency string

	listSize int
	// tick is the nanoseconds in the unit of an Instant, Duration or TimeOfDay.
	tick int64
	// unsignedIndex and dictionary describe a Dictionary.
	unsignedIndex bool
	dictionary    *dictionary
}

// Decoded gives the field that describes the values behind any encoding.
func (f *Field) Decoded() *Field {
	for {
		switch f.Kind {
		case Dictionary:
			f = f.dictionary.values
		case RunEnd:
			f = f.Children[1]
		default:
			return f
		}
	}
}

// IsList reports whether the field is a list of any kind.
func (f *Field) IsList() bool { return f.Kind == List || f.Kind == ListView || f.Kind == FixedList }

// IsBytes reports whether the field is a string or binary of any kind.
func (f *Field) IsBytes() bool {
	return f.Kind == Binary || f.Kind == BinaryView || f.Kind == FixedBinary
}

// IsNumber reports whether the field is an integer or a float.
func (f *Field) IsNumber() bool { return f.Kind == Int || f.Kind == Uint || f.Kind == Float }

// Tick is the unit of an Instant, Duration or TimeOfDay.
func (f *Field) Tick() time.Duration { return time.Duration(f.tick) }

// ListSize is the length of each list of a FixedList.
func (f *Field) ListSize() int { return f.listSize }

// Annotations gives the field's metadata that bears on its values, in pairs.
func (f *Field) Annotations() (keys, values []string) {
	for _, pair := range [][2]string{
		{"ARROW:extension:name", f.Extension}, {"ARROW:extension:metadata", f.extensionMetadata}, {"shape", f.shape}, {"dtype", f.dtype},
	} {
		if pair[1] != "" {
			keys, values = append(keys, pair[0]), append(values, pair[1])
		}
	}
	return keys, values
}

// Innermost gives the field of the elements inside all lists and encodings.
func (f *Field) Innermost() *Field {
	for f = f.Decoded(); f.IsList(); {
		f = f.Children[0].Decoded()
	}
	return f
}

// Number is the type of a tensor's elements.
type Number struct {
	// Kind is Int, Uint, Float or BFloat.
	Kind  Kind
	Width int
}

// Int gives element i of integers. A uint64 wraps around.
func (n Number) Int(data []byte, i int) int64 {
	var bits uint64
	switch n.Width {
	case 8:
		return int64(le.Uint64(data[8*i:]))
	case 4:
		bits = uint64(le.Uint32(data[4*i:]))
	case 2:
		bits = uint64(le.Uint16(data[2*i:]))
	default:
		bits = uint64(data[i])
	}
	if n.Kind == Int {
		unused := 64 - 8*uint(n.Width)
		return int64(bits<<unused) >> unused
	}
	return int64(bits)
}

// Float gives element i, which rounds integers beyond 2^53.
func (n Number) Float(data []byte, i int) float64 {
	switch {
	case n.Kind == Int:
		return float64(n.Int(data, i))
	case n.Kind == Uint:
		return float64(uint64(n.Int(data, i)))
	case n.Width == 8:
		return math.Float64frombits(le.Uint64(data[8*i:]))
	case n.Width == 4:
		return float64(math.Float32frombits(le.Uint32(data[4*i:])))
	case n.Kind == BFloat:
		return float64(half.FromBFloat16(le.Uint16(data[2*i:])))
	default:
		return float64(half.FromFloat16(le.Uint16(data[2*i:])))
	}
}

// plainTypes are the types without parameters, by their number in Schema.fbs.
var plainTypes = map[int]Field{
	1:  {TypeName: "null", Kind: Null},
	4:  {TypeName: "binary", Kind: Binary, Width: 4},
	5:  {TypeName: "string", Kind: Binary, Width: 4, Text: true},
	6:  {TypeName: "bool", Kind: Bool},
	12: {TypeName: "list", Kind: List, Width: 4},
	13: {TypeName: "struct", Kind: Struct},
	17: {TypeName: "map", Kind: List, Width: 4},
	19: {TypeName: "large_binary", Kind: Binary, Width: 8},
	20: {TypeName: "large_string", Kind: Binary, Width: 8, Text: true},
	21: {TypeName: "large_list", Kind: List, Width: 8},
	22: {TypeName: "run_end_encoded", Kind: RunEnd},
	23: {TypeName: "binary_view", Kind: BinaryView, Width: 16},
	24: {TypeName: "string_view", Kind: BinaryView, Width: 16, Text: true},
	25: {TypeName: "list_view", Kind: ListView, Width: 4},
	26: {TypeName: "large_list_view", Kind: ListView, Width: 8},
}

// Types with parameters, by their number in Schema.fbs.
const (
	typeInt         = 2
	typeFloat       = 3
	typeDecimal     = 7
	typeDate        = 8
	typeTime        = 9
	typeTimestamp   = 10
	typeInterval    = 11
	typeUnion       = 14
	typeFixedBinary = 15
	typeFixedList   = 16
	typeDuration    = 18
)

// readType reads one member of Schema.fbs's Type union.
func (f *flatbuffer) readType(number int, t table) (field Field, sound bool) {
	switch number {
	case typeInt:
		bits := f.int32(t, 0, 0)
		field = Field{TypeName: fmt.Sprint("uint", bits), Kind: Uint, Width: bits / 8}
		if f.uint8(t, 1) != 0 {
			field.TypeName, field.Kind = field.TypeName[1:], Int
		}
		return field, bits == 8 || bits == 16 || bits == 32 || bits == 64
	case typeFloat:
		width, sound := choose(f.int16(t, 0, 0), 2, 4, 8)
		return Field{TypeName: fmt.Sprint("float", 8*width), Kind: Float, Width: width}, sound
	case typeDecimal:
		field = Field{TypeName: "decimal", Kind: Decimal, Width: f.int32(t, 2, 128) / 8, Scale: f.int32(t, 1, 0)}
		if !slices.Contains([]int{4, 8, 16, 32}, field.Width) || max(field.Scale, -field.Scale) > maxScale {
			field.Kind = Opaque
		}
		return field, field.Width > 0
	case typeDate:
		return choose(f.int16(t, 0, 1),
			Field{TypeName: "date32", Kind: Instant, Width: 4, tick: 86400e9},
			Field{TypeName: "date64", Kind: Instant, Width: 8, tick: 1e6})
	case typeTime:
		field = f.withUnit(t, Field{TypeName: "time of day", Kind: TimeOfDay, Width: f.int32(t, 1, 32) / 8})
		return field, field.Width > 0
	case typeDuration:
		return f.withUnit(t, Field{TypeName: "duration", Kind: Duration, Width: 8}), true
	case typeTimestamp:
		tick, sound := choose[int64](f.int16(t, 0, 0), 1e9, 1e6, 1e3, 1)
		return Field{TypeName: "timestamp", Kind: Instant, Width: 8, tick: tick}, sound
	case typeInterval:
		width, sound := choose(f.int16(t, 0, 0), 4, 8, 16)
		return Field{TypeName: "interval", Kind: Opaque, Width: width}, sound
	case typeFixedBinary:
		width := f.int32(t, 0, 0)
		return Field{TypeName: "fixed_size_binary", Kind: FixedBinary, Width: width}, width >= 0
	case typeFixedList:
		size := f.int32(t, 0, 0)
		return Field{TypeName: "fixed_size_list", Kind: FixedList, listSize: size}, size >= 0
	default:
		field, sound = plainTypes[number]
		return field, sound
	}
}

// withUnit completes a Duration or TimeOfDay. One with an unknown unit or width
// is Opaque, since it does no harm in a column that nothing reads.
func (f *flatbuffer) withUnit(t table, field Field) Field {
	tick, known := choose[int64](f.int16(t, 0, 1), 1e9, 1e6, 1e3, 1)
	field.tick = tick
	if !known || (field.Width != 4 && field.Width != 8) {
		field.Kind = Opaque
	}
	return field
}

func choose[T any](index int, options ...T) (option T, found bool) {
	if index < 0 || index >= len(options) {
		return option, false
	}
	return options[index], true
}
