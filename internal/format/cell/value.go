// Package cell holds a row's values as their format had them, with nothing lost.
// A decoder of events hands its rows over in these terms, and knows nothing of
// what they mean.
package cell

import (
	"math"
	"math/big"
	"strconv"
	"time"
	"unsafe"
)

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
	Kind Kind
	// Implicit marks a zero that the format cannot tell from no value, as proto3 cannot.
	// It is no id and no round.
	Implicit bool
	// Parsed marks a Numeral whose float64 is in Bits.
	Parsed bool
	Scale  int32
	Bits   uint64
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

// OfNumeral makes a Numeral of a text, which it does not copy, and its value.
func OfNumeral(text string, x float64) Value {
	return Value{Kind: Numeral, Parsed: true, Bits: math.Float64bits(x), Bytes: unsafe.Slice(unsafe.StringData(text), len(text))}
}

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

var kindNames = [...]string{
	Null: "null", Bool: "bool", Int: "integer", Uint: "integer", Float32: "float32", Float64: "float64", Decimal: "decimal", Numeral: "number",
	Text: "string", Binary: "binary", UUID: "UUID", Untyped: "string", Time: "timestamp", TimeOfDay: "time of day", Duration: "duration",
	Date: "date", List: "list",
}

// TypeName is the value's type, for messages.
func (v *Value) TypeName() string {
	if v.Kind == Other {
		return string(v.Bytes)
	}
	return kindNames[v.Kind]
}

// Text gives Bytes with no copy, so it must not be kept.
func (v *Value) Text() string { return unsafe.String(unsafe.SliceData(v.Bytes), len(v.Bytes)) }

// Float gives a Float32 or Float64.
func (v *Value) Float() float64 { return math.Float64frombits(v.Bits) }

// Time gives a Time or Date, or a TimeOfDay on 1 January 1970.
func (v *Value) Time() time.Time {
	ticks := int64(v.Bits)
	if v.Kind == Date {
		return time.Unix(min(max(ticks, -1<<40), 1<<40)*86400, 0).UTC()
	}
	perSecond := int64(math.Pow10(int(v.Scale)))
	return time.Unix(ticks/perSecond, ticks%perSecond*(1e9/perSecond)).UTC()
}

// These are twice what the widest decimal of any format needs.
const (
	maxDecimalBytes = 64
	maxScale        = 256
)

// AppendDecimal spells a Decimal, or a Duration's seconds, as an integer and an exponent.
// A decimal of absurd width or scale is NaN.
func (v *Value) AppendDecimal(text []byte) []byte {
	digits := v.Bytes
	for len(digits) > 1 && digits[0] == byte(int8(digits[1])>>7) {
		digits = digits[1:]
	}
	switch {
	case v.Kind == Duration:
		text = strconv.AppendInt(text, int64(v.Bits), 10)
	case len(digits) > maxDecimalBytes, v.Scale > maxScale, v.Scale < -maxScale:
		return append(text, "NaN"...)
	case len(digits) > 8:
		n := new(big.Int).SetBytes(digits)
		if digits[0] >= 0x80 {
			n.Sub(n, new(big.Int).Lsh(big.NewInt(1), uint(8*len(digits))))
		}
		text = append(text, n.String()...)
	default:
		var n int64
		for _, b := range digits {
			n = n<<8 | int64(b)
		}
		unused := 64 - 8*len(digits)
		text = strconv.AppendInt(text, n<<unused>>unused, 10)
	}
	if v.Scale == 0 {
		return text
	}
	return strconv.AppendInt(append(text, 'e'), -int64(v.Scale), 10)
}
