// Package cell holds a row's values as their format had them, with nothing lost.
// A decoder of events hands its rows over in these terms, and knows nothing of
// what they mean.
package cell

import "math"

// Kind is the type of a Value.
type Kind uint8

// The kinds, each with the fields of Value that hold it.
const (
	Null Kind = iota
	// Bool, Int and Uint are in Bits.
	Bool
	Int
	Uint
	// Float32 and Float64 have the bits of a float64 in Bits.
	Float32
	Float64
	// Decimal is Bytes, a big-endian integer in two's complement, times 10^-Scale.
	Decimal
	// Numeral is a number whose digits are in Bytes, as JSON writes them.
	Numeral
	// Text, Binary and UUID are in Bytes. A UUID has 16.
	Text
	Binary
	UUID
	// Untyped is Text from a format that has no types, as CSV has none.
	Untyped
	// Time is since 1970 in UTC, and TimeOfDay since midnight. They and Duration
	// have a signed count of 10^-Scale seconds in Bits, with a Scale from 0 to 9.
	Time
	TimeOfDay
	Duration
	// Date has the signed days since 1970 in Bits.
	Date
	// List is in List.
	List
	// Other is of no use in any role. Bytes names its type, for messages.
	Other
)

// Value is one cell. The zero Value is null.
type Value struct {
	Kind  Kind
	Scale int32
	Bits  uint64
	// Bytes is not copied. It points into the record, or comes from Rows.Keep.
	Bytes []byte
	List  *Items
}

// OfBool makes a Bool.
func OfBool(b bool) Value {
	if b {
		return Value{Kind: Bool, Bits: 1}
	}
	return Value{Kind: Bool}
}

// OfInt makes an Int.
func OfInt(n int64) Value { return Value{Kind: Int, Bits: uint64(n)} }

// OfUint makes a Uint.
func OfUint(n uint64) Value { return Value{Kind: Uint, Bits: n} }

// OfFloat32 makes a Float32.
func OfFloat32(x float32) Value { return Value{Kind: Float32, Bits: math.Float64bits(float64(x))} }

// OfFloat64 makes a Float64.
func OfFloat64(x float64) Value { return Value{Kind: Float64, Bits: math.Float64bits(x)} }

// OfBytes makes a Numeral, Text, Binary, UUID, Untyped or Other.
func OfBytes(kind Kind, data []byte) Value { return Value{Kind: kind, Bytes: data} }

// OfDecimal makes a Decimal.
func OfDecimal(bigEndian []byte, scale int32) Value {
	return Value{Kind: Decimal, Bytes: bigEndian, Scale: scale}
}

// OfTicks makes a Time, TimeOfDay or Duration. Scale is 3 for milliseconds.
func OfTicks(kind Kind, ticks int64, scale int32) Value {
	return Value{Kind: kind, Bits: uint64(ticks), Scale: scale}
}

// OfDate makes a Date.
func OfDate(days int64) Value { return Value{Kind: Date, Bits: uint64(days)} }
