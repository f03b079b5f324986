package schemas

import (
	"math"
	"strconv"
	"time"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
	"github.com/fedstreamer/streamer/internal/format/cell"
)

// This is how version 1 of reading gave Arrow's cells their meaning, where that
// differs. Committed rounds depend on it, so it must not change.

// firstCell knows no extension types, decimals or durations, and takes a date for its midnight.
func firstCell(a *arrowipc.Array, i int, v *cell.Value) error {
	err := a.Cell(i, v, new(arrowipc.Digits))
	switch {
	case a.Field.IsBytes():
		v.Kind = cell.Binary
	case a.Field.Kind == arrowipc.Int:
		*v = cell.OfInt(a.Int(i))
	case v.Kind == cell.Decimal, v.Kind == cell.Duration, v.Kind == cell.TimeOfDay:
		v.Kind = cell.Other
	}
	return err
}

// appendFirstKey differs from appendKey in dates, and in floats from a million on.
func appendFirstKey(text []byte, v *cell.Value) (_ []byte, present bool, _ error) {
	switch x := v.Float(); {
	case v.Kind == cell.Date:
		return v.Time().AppendFormat(text, time.RFC3339Nano), true, nil
	case v.Kind != cell.Float32 && v.Kind != cell.Float64, x == math.Trunc(x) && math.Abs(x) < 1<<63:
		return appendKey(text, v)
	case v.Kind == cell.Float32:
		return strconv.AppendFloat(text, x, 'g', -1, 32), !math.IsNaN(x), nil
	default:
		return strconv.AppendFloat(text, x, 'g', -1, 64), !math.IsNaN(x), nil
	}
}
