package kernels

import (
	"unsafe"

	"github.com/fedstreamer/streamer/schemas"
)

// vectorAddWords counts in bytes.
func vectorAddWords(acc []byte, t schemas.DType, data []byte) int {
	size := len(data) - len(data)%32
	switch {
	case !useVector || size == 0:
		return 0
	case t == schemas.Uint64:
		addWords64AVX2(size, &acc[0], &data[0])
	default:
		addWords32AVX2(size, &acc[0], &data[0])
	}
	return size
}

func vectorAccumulateWords(acc []uint64, t schemas.DType, data []byte) int {
	n := len(acc) - len(acc)%4
	switch {
	case !useVector || n == 0:
		return 0
	case t == schemas.Uint64:
		addWords64AVX2(8*n, (*byte)(unsafe.Pointer(&acc[0])), &data[0])
	default:
		accumulateWords32AVX2(n, &acc[0], &data[0])
	}
	return n
}

//go:noescape
func addWords32AVX2(size int, acc, data *byte)

//go:noescape
func addWords64AVX2(size int, acc, data *byte)

//go:noescape
func accumulateWords32AVX2(n int, acc *uint64, data *byte)
