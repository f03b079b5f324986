package kernels

import (
	"encoding/binary"

	"github.com/fedstreamer/streamer/schemas"
)

// AddWords adds data to the start of acc, modulo the size of their words, which are Uint32 or Uint64.
func AddWords(acc []byte, t schemas.DType, data []byte) {
	done := vectorAddWords(acc[:len(data)], t, data)
	acc, data = acc[done:len(data)], data[done:]
	if t == schemas.Uint64 {
		for ; len(acc) >= 8 && len(data) >= 8; acc, data = acc[8:], data[8:] {
			binary.LittleEndian.PutUint64(acc, binary.LittleEndian.Uint64(acc)+binary.LittleEndian.Uint64(data))
		}
		return
	}
	for ; len(acc) >= 4 && len(data) >= 4; acc, data = acc[4:], data[4:] {
		binary.LittleEndian.PutUint32(acc, binary.LittleEndian.Uint32(acc)+binary.LittleEndian.Uint32(data))
	}
}

// AccumulateWords does acc[i] += x[i] modulo 2^64, for words that are Uint32 or Uint64.
func AccumulateWords(acc []uint64, t schemas.DType, data []byte) {
	mustHold(t, data, len(acc))
	for i := vectorAccumulateWords(acc, t, data); i < len(acc); i++ {
		if t == schemas.Uint64 {
			acc[i] += binary.LittleEndian.Uint64(data[8*i:])
		} else {
			acc[i] += uint64(binary.LittleEndian.Uint32(data[4*i:]))
		}
	}
}
