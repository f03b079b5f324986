// Package kernels holds the loops that touch every element of every update.
//
// Client data is little-endian bytes at any alignment. Each kernel gives as
// much of its input as it can to vector code and finishes in portable Go, and
// the two give the same bits. For that, every product is wrapped in float64(),
// which stops the compiler from fusing it with an addition. The vector code
// fuses only products that need no rounding.
//
// Lengths that disagree are the caller's bug, and panic.
package kernels

import (
	"fmt"
	"os"

	"github.com/fedstreamer/streamer/schemas"
)

// blockLen is how many elements the portable code widens at a time. It is a
// multiple of the number of lanes.
const blockLen = 64

type block [blockLen]float64

var useVector = vectorSupported() && os.Getenv("STREAMER_KERNELS") != "portable"

// Implementation names the code in use: "avx2" or "portable". Setting
// STREAMER_KERNELS=portable in the environment forces the latter.
func Implementation() string {
	if useVector {
		return "avx2"
	}
	return "portable"
}

// widen gives the elements of data from start on, as many as fit in b.
func (b *block) widen(t schemas.DType, data []byte, start int) []float64 {
	size := t.Size()
	data = data[start*size:]
	values := b[:min(len(data)/size, blockLen)]
	Widen(values, t, data[:len(values)*size])
	return values
}

// mustHold is what keeps the assembly, which checks nothing, within bounds.
func mustHold(t schemas.DType, data []byte, elements int) {
	if len(data) != elements*t.Size() {
		panic(fmt.Sprintf("kernels: %d bytes are not %d elements of %s", len(data), elements, t))
	}
}

func count(t schemas.DType, data []byte) int {
	n := len(data) / t.Size()
	mustHold(t, data, n)
	return n
}
