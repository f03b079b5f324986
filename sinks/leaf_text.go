package sinks

import (
	"encoding/binary"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/fedstreamer/streamer/internal/format/text"
	"github.com/fedstreamer/streamer/schemas"
)

// leafText prints a leaf as Python would. Free is true for text that could
// be anything, as opposed to numbers and other fixed forms.
func leafText(leaf any) (text string, free bool) {
	switch leaf := leaf.(type) {
	case nil:
		return "", false
	case bool:
		if leaf {
			return "True", false
		}
		return "False", false
	case time.Time:
		return leaf.UTC().Format(time.RFC3339Nano), false
	case []byte:
		return bytesText(leaf), false
	}
	if tensor, ok := asTensor(leaf); ok {
		return string(appendTensor(nil, tensor, tensor.Shape, 0)), false
	}
	return validText(fmt.Sprint(leaf)), true
}

// validText spells zero bytes and those that are not UTF-8 as \xNN.
func validText(raw string) string { return strings.ReplaceAll(text.Escape(raw), "\x00", `\x00`) }

func bytesText(data []byte) string {
	quote := byte('\'')
	if text := string(data); strings.Contains(text, "'") && !strings.Contains(text, `"`) {
		quote = '"'
	}
	text := []byte{'b', quote}
	for _, b := range data {
		switch control := strings.IndexByte("\t\n\r", b); {
		case b == quote || b == '\\':
			text = append(text, '\\', b)
		case control >= 0:
			text = append(text, '\\', "tnr"[control])
		case b < ' ' || b > '~':
			text = fmt.Appendf(text, `\x%02x`, b)
		default:
			text = append(text, b)
		}
	}
	return string(append(text, quote))
}

// appendTensor prints block number index among those of the given trailing shape.
func appendTensor(text []byte, t schemas.Tensor, shape []int, index int) []byte {
	switch {
	case len(shape) > 0:
		text = append(text, '[')
		for i := range shape[0] {
			if i > 0 {
				text = append(text, ", "...)
			}
			text = appendTensor(text, t, shape[1:], index*shape[0]+i)
		}
		return append(text, ']')
	case t.DType.IsFloat():
		return appendFloat(text, shortestFloat(t, index))
	case t.DType.IsUnsigned():
		return strconv.AppendUint(text, uint64(t.Int(index)), 10)
	default:
		return strconv.AppendInt(text, t.Int(index), 10)
	}
}

func appendFloat(text []byte, x float64) []byte {
	switch size := math.Abs(x); {
	case math.IsNaN(x):
		return append(text, "nan"...)
	case math.IsInf(x, 1):
		return append(text, "inf"...)
	case math.IsInf(x, -1):
		return append(text, "-inf"...)
	case size >= 1e16 || (size < 1e-4 && size != 0):
		return strconv.AppendFloat(text, x, 'e', -1, 64)
	case x == math.Trunc(x):
		return append(strconv.AppendFloat(text, x, 'f', -1, 64), ".0"...)
	default:
		return strconv.AppendFloat(text, x, 'f', -1, 64)
	}
}

// shortestFloat gives the decimal with the fewest digits that rounds back to
// element i in the tensor's own type: 0.1, not 0.10000000149011612.
func shortestFloat(t schemas.Tensor, i int) float64 {
	x := t.Float(i)
	switch {
	case t.DType == schemas.Float64 || x == 0 || math.IsNaN(x) || math.IsInf(x, 0):
		return x
	case t.DType == schemas.Float32:
		return parseFloat(strconv.FormatFloat(x, 'e', -1, 32))
	default:
		magnitude := binary.LittleEndian.Uint16(t.Data[2*i:]) &^ 0x8000
		return math.Copysign(shortestHalf(t.DType, magnitude), x)
	}
}

// shortestHalf takes the bits of a positive, finite 16-bit float.
func shortestHalf(dtype schemas.DType, bits uint16) float64 {
	value := func(bits uint16) float64 {
		return schemas.Tensor{DType: dtype, Data: binary.LittleEndian.AppendUint16(nil, bits)}.Float(0)
	}
	below, x, above := value(bits-1), value(bits), value(bits+1)
	if math.IsInf(above, 0) {
		above = x + (x - below)
	}
	low, high := (below+x)/2, (x+above)/2
	for decimals := 0; ; decimals++ {
		// At a power of two the interval is lopsided, so the decimal nearest to
		// its middle may fit where the one nearest to x does not.
		for _, near := range []float64{x, (low + high) / 2} {
			y := parseFloat(strconv.FormatFloat(near, 'e', decimals, 64))
			if (low < y && y < high) || (bits%2 == 0 && (y == low || y == high)) {
				return y
			}
		}
	}
}

// parseFloat reads what strconv printed, which cannot fail.
func parseFloat(text string) float64 {
	x, _ := strconv.ParseFloat(text, 64)
	return x
}
