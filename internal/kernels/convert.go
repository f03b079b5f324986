package kernels

import (
	"encoding/binary"
	"math"

	"github.com/fedstreamer/streamer/internal/kernels/half"
	"github.com/fedstreamer/streamer/schemas"
)

// Widen converts data to float64. Only integers beyond 2^53 are rounded.
func Widen(dst []float64, t schemas.DType, data []byte) {
	mustHold(t, data, len(dst))
	done := vectorWiden(dst, t, data)
	dst, data = dst[done:], data[done*t.Size():]
	switch t {
	case schemas.Float16:
		for i := range dst {
			dst[i] = float64(half.FromFloat16(binary.LittleEndian.Uint16(data[2*i:])))
		}
	case schemas.BFloat16:
		for i := range dst {
			dst[i] = float64(half.FromBFloat16(binary.LittleEndian.Uint16(data[2*i:])))
		}
	case schemas.Float32:
		for i := range dst {
			dst[i] = float64(math.Float32frombits(binary.LittleEndian.Uint32(data[4*i : 4*i+4])))
		}
	case schemas.Float64:
		for i := range dst {
			dst[i] = math.Float64frombits(binary.LittleEndian.Uint64(data[8*i : 8*i+8]))
		}
	default:
		integers := schemas.Tensor{DType: t, Data: data}
		for i := range dst {
			dst[i] = integers.Float(i)
		}
	}
}

// Narrow rounds src to the floating-point type t, once and half to even. It
// reports false, and leaves dst undefined, if a result is not finite.
func Narrow(dst []byte, t schemas.DType, src []float64) (ok bool) {
	mustHold(t, dst, len(src))
	done := vectorNarrow(dst, t, src)
	rest, src := dst[done*t.Size():], src[done:]
	switch t {
	case schemas.Float16:
		for i, x := range src {
			binary.LittleEndian.PutUint16(rest[2*i:], half.ToFloat16(x))
		}
	case schemas.BFloat16:
		for i, x := range src {
			binary.LittleEndian.PutUint16(rest[2*i:], half.ToBFloat16(x))
		}
	case schemas.Float32:
		for i, x := range src {
			binary.LittleEndian.PutUint32(rest[4*i:], math.Float32bits(float32(x)))
		}
	case schemas.Float64:
		for i, x := range src {
			binary.LittleEndian.PutUint64(rest[8*i:], math.Float64bits(x))
		}
	default:
		panic("kernels: cannot narrow to " + t.String())
	}
	return Finite(t, dst)
}
