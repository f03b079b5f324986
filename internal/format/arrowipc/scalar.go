package arrowipc

import (
	"encoding/hex"
	"math"
	"math/big"
	"slices"
	"strconv"
	"time"
)

// UUID is the name of Arrow's extension type for UUIDs.
const UUID = "arrow.uuid"

// maxScale bounds a decimal's scale either way, and so the length of its text.
const maxScale = 128

// IsUUID reports whether the field holds UUIDs, as 16 bytes each.
func (f *Field) IsUUID() bool { return f.Kind == FixedBinary && f.Width == 16 && f.Extension == UUID }

// AppendUUID writes value i of a field of UUIDs in the usual five groups.
func (a *Array) AppendUUID(text []byte, i int) []byte {
	value := a.values[16*i:]
	text = hex.AppendEncode(text, value[:4])
	for _, group := range [...][]byte{value[4:6], value[6:8], value[8:10], value[10:16]} {
		text = hex.AppendEncode(append(text, '-'), group)
	}
	return text
}

// Unscaled gives value i of a Decimal array times ten to its scale, if that fits.
func (a *Array) Unscaled(i int) (unscaled int64, fits bool) {
	width := a.Field.Width
	value := a.values[i*width:][:width]
	unscaled = Number{Int, min(width, 8)}.Int(value, 0)
	for at := 8; at < width; at += 8 {
		if int64(le.Uint64(value[at:])) != unscaled>>63 {
			return 0, false
		}
	}
	return unscaled, true
}

func (a *Array) appendUnscaled(text []byte, i int) []byte {
	if unscaled, fits := a.Unscaled(i); fits {
		return strconv.AppendInt(text, unscaled, 10)
	}
	value := slices.Clone(a.values[i*a.Field.Width:][:a.Field.Width])
	slices.Reverse(value)
	unscaled := new(big.Int).SetBytes(value)
	if value[0] >= 0x80 {
		unscaled.Sub(unscaled, new(big.Int).Lsh(big.NewInt(1), uint(8*len(value))))
	}
	return unscaled.Append(text, 10)
}

// AppendDecimal writes value i of a Decimal array exactly, with as many decimals
// as its scale and no exponent.
func (a *Array) AppendDecimal(text []byte, i int) []byte {
	start, scale := len(text), a.Field.Scale
	text = a.appendUnscaled(text, i)
	if text[start] == '-' {
		start++
	}
	for ; scale < 0 && text[start] != '0'; scale++ {
		text = append(text, '0')
	}
	if scale <= 0 {
		return text
	}
	for len(text)-start <= scale {
		text = slices.Insert(text, start, '0')
	}
	return slices.Insert(text, len(text)-scale, '.')
}

// Decimal gives the float64 that is nearest to value i of a Decimal array.
func (a *Array) Decimal(i int) float64 {
	// Within these bounds both operands are exact, so the quotient rounds once.
	const exactInteger, exactScale = 1 << 53, 22
	unscaled, fits := a.Unscaled(i)
	if scale := a.Field.Scale; fits && -exactInteger <= unscaled && unscaled <= exactInteger && 0 <= scale && scale <= exactScale {
		return float64(unscaled) / math.Pow10(scale)
	}
	x, _ := strconv.ParseFloat(string(a.AppendDecimal(nil, i)), 64) // maxScale keeps it in range
	return x
}

// Seconds gives value i of a Duration array, or of a TimeOfDay array since midnight.
// Nanoseconds have the sign of the seconds.
func (a *Array) Seconds(i int) (seconds, nanoseconds int64) {
	ticks, perSecond := Number{Int, a.Field.Width}.Int(a.values, i), int64(time.Second)/a.Field.tick
	return ticks / perSecond, ticks % perSecond * a.Field.tick
}

// AppendTimeOfDay writes value i of a TimeOfDay array as in 09:58:00.25.
func (a *Array) AppendTimeOfDay(text []byte, i int) []byte {
	return time.Unix(a.Seconds(i)).UTC().AppendFormat(text, "15:04:05.999999999")
}
