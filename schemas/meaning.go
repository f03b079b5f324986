package schemas

import (
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/fedstreamer/streamer/internal/format/cell"
	"github.com/fedstreamer/streamer/internal/format/spelling"
)

// The functions here give a cell its meaning in a role. They see the cell and the
// layout, and never its format or another row. An error reads well after the column's
// name, and does not quote text.

// errWrongType is for the caller to explain, since it knows what it needs.
var errWrongType = errors.New("has the wrong type")

var errDecimalMark = errors.New("has a number that may have decimals or thousands; set source.columns.decimal to point or comma")

var errListKey = errors.New("has a list, which is no key")

// maxSpelling is the most bytes of text that may be a number or a time.
const maxSpelling = 1024

func isText(v *cell.Value) bool { return v.Kind == cell.Text || v.Kind == cell.Untyped }

// settle turns text into the number, bool or null that it spells.
func settle(v *cell.Value, decimal spelling.Marks) error {
	if !isText(v) {
		return nil
	}
	if len(v.Bytes) > maxSpelling {
		return errWrongType
	}
	text := strings.TrimSpace(v.Text())
	numeral, isNumber := spelling.ReadNumeral(text)
	if spelling.IsPadded(text) {
		numeral.Plain = text
		numeral.Value, isNumber = spelling.PlainNumber(text)
	}
	if isNumber {
		numeral, settled := numeral.With(decimal)
		if !settled {
			return errDecimalMark
		}
		*v = cell.OfNumeral(numeral.Plain, numeral.Value)
	} else if truth, isBool := spelling.ReadBool(text); isBool {
		*v = cell.OfBool(truth)
	} else if spelling.IsMissing(text) {
		*v = cell.Value{}
	} else {
		return errWrongType
	}
	return nil
}

// numberOf gives the float64 nearest to a number. A bool is 0 or 1, and a duration is in seconds.
func numberOf(v *cell.Value) (x float64, isNumber bool) {
	switch v.Kind {
	case cell.Float32, cell.Float64:
		return v.Float(), true
	case cell.Int, cell.Bool:
		return float64(int64(v.Bits)), true
	case cell.Uint:
		return float64(v.Bits), true
	case cell.Numeral:
		if v.Parsed {
			return v.Float(), true
		}
		return spelling.PlainNumber(v.Text())
	case cell.Decimal, cell.Duration:
		var room [32]byte
		x, _ := strconv.ParseFloat(string(v.AppendDecimal(room[:0])), 64) // its bounds keep it in range
		return x, true
	default:
		return 0, false
	}
}

// appendInteger spells a whole number of a type that keeps every digit.
func appendInteger(text []byte, v *cell.Value) (_ []byte, exact bool) {
	switch v.Kind {
	case cell.Int:
		return strconv.AppendInt(text, int64(v.Bits), 10), true
	case cell.Uint:
		return strconv.AppendUint(text, v.Bits, 10), true
	case cell.Numeral:
		return appendWhole(text, v.Text(), 0)
	case cell.Decimal:
		digits, _, _ := strings.Cut(string(v.AppendDecimal(nil)), "e")
		return appendWhole(text, digits, int(v.Scale))
	default:
		return text, false
	}
}

// appendWhole spells an integer times 10^-scale with no leading zeros, if that is whole.
func appendWhole(text []byte, integer string, scale int) (_ []byte, whole bool) {
	if !spelling.IsInteger(integer) {
		return text, false
	}
	digits := strings.TrimLeft(spelling.Unsigned(integer), "0")
	if digits == "" {
		return append(text, '0'), true
	}
	if len(digits)-len(strings.TrimRight(digits, "0")) < scale {
		return text, false
	}
	if integer[0] == '-' {
		text = append(text, '-')
	}
	text = append(text, digits[:len(digits)-max(scale, 0)]...)
	return append(text, strings.Repeat("0", max(-scale, 0))...), true
}

// wholeOf also reads floats, since pandas turns integers with a gap into floats with a
// NaN. A float must be below exactBelow, or it may not have kept every digit.
func wholeOf(v *cell.Value, exactBelow float64) (n int64, present bool, _ error) {
	switch v.Kind {
	case cell.Null:
		return 0, false, nil
	case cell.Int:
		return int64(v.Bits), true, nil
	case cell.Bool, cell.Duration:
		return 0, false, errWrongType
	}
	var room [32]byte
	if digits, exact := appendInteger(room[:0], v); exact {
		n, err := strconv.ParseInt(string(digits), 10, 64)
		if err != nil {
			return 0, false, fmt.Errorf("%.40s does not fit an int64", string(digits))
		}
		return n, true, nil
	}
	x, isNumber := numberOf(v)
	switch {
	case !isNumber:
		return 0, false, errWrongType
	case math.IsNaN(x):
		return 0, false, nil
	case x != math.Trunc(x) || math.Abs(x) >= exactBelow:
		return 0, false, fmt.Errorf("is the %s %v, which is not an exact whole number", v.TypeName(), x)
	}
	return int64(x), true, nil
}

// appendID spells an id, so that 7, 7.0 and "7" are one client.
func appendID(id []byte, v *cell.Value, exactBelow float64) (_ []byte, present bool, _ error) {
	switch v.Kind {
	case cell.Text, cell.Untyped, cell.Binary:
		return append(id, v.Bytes...), true, nil
	case cell.UUID:
		return appendUUID(id, v.Bytes), true, nil
	}
	if spelled, exact := appendInteger(id, v); exact {
		return spelled, true, nil
	}
	n, present, err := wholeOf(v, exactBelow)
	if !present {
		return id, false, err
	}
	return strconv.AppendInt(id, n, 10), true, nil
}

func appendUUID(text, uuid []byte) []byte {
	for i := range uuid {
		if i == 4 || i == 6 || i == 8 || i == 10 {
			text = append(text, '-')
		}
		text = hex.AppendEncode(text, uuid[i:i+1])
	}
	return text
}

// timeOf gives the zero time for a null.
func timeOf(v *cell.Value, layout *cell.Layout, decimal spelling.Marks, texts *settledTexts) (time.Time, error) {
	switch {
	case v.Kind == cell.Time || v.Kind == cell.Date:
		return v.Time(), nil
	case !isText(v):
		return numberedTimeOf(v)
	case len(v.Bytes) > maxSpelling:
		return time.Time{}, spelling.ErrNoTime
	}
	text := strings.TrimSpace(v.Text())
	if t, isTime := spelling.ReadISO(text); isTime {
		return t, nil
	}
	if t, isTime := spelling.ReadCompact(text); isTime {
		return t, nil
	}
	if texts.settle(v, decimal) != nil {
		t, _, err := spelling.ReadTime(text, layout.DateOrder)
		return t, err
	}
	if days, isNumber := numberOf(v); isNumber && layout.Days {
		if t, plausible := spelling.SpreadsheetTime(days); plausible {
			return t, nil
		} else if days <= 0 {
			return time.Time{}, spelling.ErrNoTime
		}
	}
	return numberedTimeOf(v)
}

// numberedTimeOf reads 20260301 and 20260301095800 as their text is read, and any other number as a Unix time.
func numberedTimeOf(v *cell.Value) (time.Time, error) {
	x, _ := numberOf(v)
	mayBeCompact := (x >= 19e6 && x < 21e6) || (x >= 19e12 && x < 21e12)
	if mayBeCompact && x == math.Trunc(x) && v.Kind != cell.Duration {
		if t, isTime := spelling.ReadCompact(strconv.FormatInt(int64(x), 10)); isTime {
			return t, nil
		}
	}
	return unixTimeOf(v)
}

func unixTimeOf(v *cell.Value) (time.Time, error) {
	x, isNumber := numberOf(v)
	switch {
	case v.Kind == cell.Null || math.IsNaN(x):
		return time.Time{}, nil
	case !isNumber || v.Kind == cell.Bool || v.Kind == cell.Duration:
		return time.Time{}, errWrongType
	case math.Abs(x) >= math.MaxInt64:
		return time.Time{}, fmt.Errorf("is %v, which is no Unix time", x)
	}
	// Dates from 1974 to 5138 fall in a different range in each unit.
	perSecond := int64(1)
	for perSecond < 1e9 && math.Abs(x) >= 1e11*float64(perSecond) {
		perSecond *= 1000
	}
	whole, fraction := math.Modf(x)
	ticks, tick := int64(whole), 1e9/perSecond
	if math.Abs(x) >= 1<<53 {
		if exact, present, _ := wholeOf(v, 0); present {
			ticks = exact
		}
	}
	return time.Unix(ticks/perSecond, ticks%perSecond*tick+int64(math.Round(fraction*float64(tick)))).UTC(), nil
}

// appendKey spells a value to group by or to count. Equal values of any types get one spelling.
func appendKey(text []byte, v *cell.Value) (_ []byte, present bool, _ error) {
	switch v.Kind {
	case cell.Null:
		return text, false, nil
	case cell.Text, cell.Untyped:
		if v.Kind == cell.Untyped && spelling.IsList(v.Text()) {
			return text, false, errListKey
		}
		return appendTextKey(text, v), true, nil
	case cell.Binary:
		return append(text, v.Bytes...), true, nil
	case cell.UUID:
		return appendUUID(text, v.Bytes), true, nil
	case cell.Bool:
		return strconv.AppendBool(text, v.Bits != 0), true, nil
	case cell.Time:
		return v.Time().AppendFormat(text, time.RFC3339Nano), true, nil
	case cell.Date:
		return v.Time().AppendFormat(text, time.DateOnly), true, nil
	case cell.TimeOfDay:
		return v.Time().AppendFormat(text, "15:04:05.999999999"), true, nil
	default:
		return appendNumberKey(text, v)
	}
}

// mayRespell is a quick test for the texts that appendKey does not keep as written.
func mayRespell(text []byte, untyped bool) bool {
	if untyped && len(text) > 0 && text[0] == '[' {
		return true
	}
	if len(text) > len(time.DateOnly) {
		return spelling.StartsISO(text)
	}
	return untyped && (len(text) == 4 || len(text) == 5) && text[len(text)-1]|' ' == 'e'
}

// appendTextKey keeps text as written, unless it stands for a type that its format lacks.
func appendTextKey(text []byte, v *cell.Value) []byte {
	if mayRespell(v.Bytes, v.Kind == cell.Untyped) {
		if t, isTime := spelling.ReadISO(v.Text()); isTime {
			return t.AppendFormat(text, time.RFC3339Nano)
		}
		if truth, isBool := spelling.ReadBool(v.Text()); isBool {
			return strconv.AppendBool(text, truth)
		}
	}
	return append(text, v.Bytes...)
}

func appendNumberKey(text []byte, v *cell.Value) (_ []byte, present bool, _ error) {
	if spelled, exact := appendInteger(text, v); exact {
		return spelled, true, nil
	}
	x, isNumber := numberOf(v)
	if !isNumber {
		return text, false, errWrongType
	}
	if v.Kind == cell.Decimal && !math.IsNaN(x) {
		// A float64 tells all decimals of 15 digits apart, and no longer ones.
		exact := strings.TrimRight(exactOf(v).FloatString(int(v.Scale)), "0")
		if len(strings.Trim(strings.Replace(exact, ".", "", 1), "-0")) > 15 {
			return append(text, exact...), true, nil
		}
	}
	format, bits := byte('g'), 64
	if v.Kind == cell.Float32 {
		bits = 32
	}
	switch size := math.Abs(x); {
	case x == math.Trunc(x) && size < 1<<63:
		return strconv.AppendInt(text, int64(x), 10), true, nil
	case size >= 1 && size < 1e21:
		format = 'f'
	}
	return strconv.AppendFloat(text, x, format, -1, bits), !math.IsNaN(x), nil
}
