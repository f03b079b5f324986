// Package arrowjson prints tensors, and the rows of any record, as JSON.
package arrowjson

import (
	"encoding/base64"
	"io"
	"math"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
)

// Encoder builds JSON text. With a Writer, it passes long text on in pieces.
type Encoder struct {
	Writer io.Writer

	text []byte
	err  error
}

const pieceSize = 64 << 10

// Flush writes what is left, and gives the Writer's first error.
func (e *Encoder) Flush() error {
	if e.err == nil {
		_, e.err = e.Writer.Write(e.text)
	}
	e.text = e.text[:0]
	return e.err
}

// Raw adds text as it is.
func (e *Encoder) Raw(text string) { e.text = append(e.text, text...) }

// Comma adds what goes before member i of an array or object.
func (e *Encoder) Comma(i int) {
	if i > 0 {
		e.text = append(e.text, ',')
	}
}

// Key starts member i of an object.
func (e *Encoder) Key(i int, name string) {
	e.Comma(i)
	e.String(name)
	e.Raw(":")
}

// String adds a string. Bytes that are not UTF-8 become U+FFFD.
func (e *Encoder) String(text string) {
	const hex = "0123456789abcdef"
	e.Raw(`"`)
	for _, r := range text {
		switch {
		case r == '"' || r == '\\':
			e.text = append(e.text, '\\', byte(r))
		case r < ' ' || (r >= 0x7f && r <= 0x9f) || r == '\u2028' || r == '\u2029':
			// Escaped so that text cannot break a line or drive a terminal.
			e.text = append(e.text, '\\', 'u', hex[r>>12], hex[r>>8&15], hex[r>>4&15], hex[r&15])
		default:
			e.text = utf8.AppendRune(e.text, r)
		}
	}
	e.Raw(`"`)
}

// Binary adds bytes as a base64 string.
func (e *Encoder) Binary(data []byte) {
	e.text = append(base64.StdEncoding.AppendEncode(append(e.text, '"'), data), '"')
}

// Time adds an RFC 3339 string.
func (e *Encoder) Time(t time.Time) { e.String(t.UTC().Format(time.RFC3339Nano)) }

// Tensor adds nested arrays, or a number if the shape is empty. A tensor with
// no elements is [] whatever its shape.
func (e *Encoder) Tensor(element arrowipc.Number, shape []int, data []byte) {
	switch {
	case len(data) == 0:
		e.Raw("[]")
	case len(shape) == 0:
		e.number(element, data)
	default:
		e.Raw("[")
		size := len(data) / shape[0]
		for i := 0; i < shape[0] && e.err == nil; i++ {
			e.Comma(i)
			e.Tensor(element, shape[1:], data[i*size:][:size])
			if e.Writer != nil && len(e.text) >= pieceSize {
				e.err = e.Flush()
			}
		}
		e.Raw("]")
	}
}

func (e *Encoder) number(element arrowipc.Number, data []byte) {
	switch element.Kind {
	case arrowipc.Int:
		e.text = strconv.AppendInt(e.text, element.Int(data, 0), 10)
	case arrowipc.Uint:
		e.text = strconv.AppendUint(e.text, uint64(element.Int(data, 0)), 10)
	default:
		e.float(element.Float(data, 0), max(32, 8*element.Width))
	}
}

// float adds the shortest text that reads back as the same float of that many
// bits. JSON has no NaN or infinity, so they are null.
func (e *Encoder) float(value float64, bits int) {
	switch size := math.Abs(value); {
	case math.IsNaN(value) || math.IsInf(value, 0):
		e.Raw("null")
	case size != 0 && (size < 1e-6 || size >= 1e21):
		e.text = strconv.AppendFloat(e.text, value, 'e', -1, bits)
		if n := len(e.text); e.text[n-3] == '-' && e.text[n-2] == '0' {
			e.text = append(e.text[:n-2], e.text[n-1])
		}
	default:
		e.text = strconv.AppendFloat(e.text, value, 'f', -1, bits)
	}
}
