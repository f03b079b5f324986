package arrowipc

import (
	"math"
	"slices"

	"github.com/fedstreamer/streamer/internal/format/cell"
)

// bool8 is the name of Arrow's extension type for a bool in a byte.
const bool8 = "arrow.bool8"

// Digits is room for the widest decimal.
type Digits [32]byte

var someList = []byte("list")

// Cell gives a value that Resolve found. A decimal is copied into digits, and a list
// is of kind Other.
func (a *Array) Cell(i int, v *cell.Value, digits *Digits) (err error) {
	switch field := a.Field; field.Kind {
	case Binary, BinaryView, FixedBinary:
		*v = cell.Value{Kind: cell.Binary}
		if field.Text {
			v.Kind = cell.Text
		} else if field.IsUUID() {
			v.Kind = cell.UUID
		}
		v.Bytes, err = a.Bytes(i)
	case Int:
		*v = cell.OfInt(a.Int(i))
		switch field.Extension {
		case bool8:
			*v = cell.OfBool(v.Bits != 0)
		case Period:
			*v = periodStart(a.Int(i), field.frequency)
		}
	case Uint:
		*v = cell.OfUint(uint64(a.Int(i)))
	case Float:
		*v = cell.OfFloat64(a.Float(i))
		if field.Width < 8 {
			v.Kind = cell.Float32
		}
	case Bool:
		*v = cell.OfBool(a.Int(i) != 0)
	case Instant, TimeOfDay, Duration:
		*v = a.ticks(i)
	case Decimal:
		bigEndian := append(digits[:0], a.values[i*field.Width:][:field.Width]...)
		slices.Reverse(bigEndian)
		*v = cell.OfDecimal(bigEndian, int32(field.Scale))
	case List, ListView, FixedList:
		*v = cell.OfBytes(cell.Other, someList)
	default:
		*v = cell.OfBytes(cell.Other, []byte(field.TypeName))
		if field.TypeName == "interval" {
			*v = intervalLength(a.values[i*field.Width:][:field.Width])
		}
	}
	return err
}

func (a *Array) ticks(i int) cell.Value {
	const millisecondsPerDay = 86400e3
	field := a.Field
	ticks, kind := Number{Int, field.Width}.Int(a.values, i), cell.Time
	switch {
	case field.TypeName == "date32":
		return cell.OfDate(ticks)
	case field.TypeName == "date64" && ticks%millisecondsPerDay == 0:
		return cell.OfDate(ticks / millisecondsPerDay)
	case field.Kind == TimeOfDay:
		kind = cell.TimeOfDay
	case field.Kind == Duration:
		kind = cell.Duration
	}
	return cell.OfTicks(kind, ticks, int32(field.Decimals()))
}

// Decimals counts the decimals of a second in the unit of a timestamp, time of day or duration.
func (f *Field) Decimals() int {
	decimals := 9
	for tick := min(f.tick, math.MaxInt32); tick >= 1000; tick /= 1000 {
		decimals -= 3
	}
	return decimals
}
