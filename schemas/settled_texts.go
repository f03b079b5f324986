package schemas

import (
	"bytes"
	"math"

	"github.com/fedstreamer/streamer/internal/format/cell"
	"github.com/fedstreamer/streamer/internal/format/spelling"
)

const (
	// usualSpelling is the most bytes in a number as programs print it.
	usualSpelling   = 32
	maxSettledTexts = 1 << 15
)

// settledTexts remembers the texts of one record that are slow to read as numbers, since
// a dictionary lets millions of rows share one. It knows a text by where it lies.
type settledTexts map[textPlace]settledText

type textPlace struct {
	start   *byte
	length  int
	decimal spelling.Marks
}

type settledText struct {
	value cell.Value
	err   error
}

// settle has the effect of the function of that name.
func (s *settledTexts) settle(v *cell.Value, decimal spelling.Marks) error {
	if !isText(v) || len(v.Bytes) < len("1e-320") || len(v.Bytes) > maxSpelling {
		return settle(v, decimal)
	}
	place := textPlace{&v.Bytes[0], len(v.Bytes), decimal}
	if known, found := (*s)[place]; found {
		if known.err == nil {
			*v = known.value
		}
		return known.err
	}
	err := settle(v, decimal)
	if (place.length > usualSpelling || isExtreme(v)) && len(*s) < maxSettledTexts {
		if *s == nil {
			*s = settledTexts{}
		}
		(*s)[place] = settledText{*v, err}
	}
	return err
}

// isExtreme recognises a short number at either end of float64's range, where parsing takes
// hundreds of times as long.
func isExtreme(v *cell.Value) bool {
	size := math.Abs(v.Float())
	return v.Parsed && (size < 1e-300 || size > 1e300) && bytes.ContainsAny(v.Bytes, "eE")
}
