package kernels

import (
	"hash/crc32"
	"unsafe"

	"github.com/klauspost/cpuid/v2"
)

const (
	foldBytes = 128
	// Below minFolded the standard library is as fast.
	minFolded = 8 * foldBytes
)

var hasCarryless = cpuid.CPU.Supports(cpuid.VPCLMULQDQ, cpuid.SSE42)

// vectorChecksum reads straight through. The standard library reads three short
// runs at a time, which defeats the prefetcher on data that is not in the core's cache.
func vectorChecksum(data []byte, crc uint32) (extended uint32, done int) {
	if !useVector || !hasCarryless || len(data) < minFolded {
		return crc, 0
	}
	done = len(data) - len(data)%foldBytes
	return ^checksumAVX2(^crc, &data[0], done), done
}

//go:noescape
func checksumAVX2(state uint32, data *byte, size int) uint32

// The assembly reads four parts side by side, which draws more from memory and
// hides the latency of the CRC instruction.
const (
	checksumParts = 4
	stagger       = 5 * cacheLine
	// Below minChecksumBytes, joining the parts' checksums costs more than is saved.
	minChecksumBytes = 32 << 10
)

func vectorCopyAndChecksum(dst, src []byte, crc uint32) (_ uint32, done int) {
	if !useVector || len(src) < minChecksumBytes {
		return crc, 0
	}
	head := int(-uintptr(unsafe.Pointer(&dst[0])) % cacheLine)
	// Parts a whole number of pages apart would compete for the same places in the cache.
	part := ((len(src)-head)/checksumParts-stagger)&^1023 + stagger
	// The instruction works on the complement of a checksum.
	states := [checksumParts]uint32{^portableCopyAndChecksum(dst[:head], src[:head], crc)}
	copyAndChecksumAVX2(&dst[head], &src[head], part, &states)
	state, shift := states[0], zeroBytes(part)
	for _, later := range states[1:] {
		state = multiplyPolynomials(state, shift) ^ later
	}
	return ^state, head + checksumParts*part
}

// zeroBytes is the factor by which that many zeros change a CRC's state: x^(8·count).
func zeroBytes(count int) uint32 {
	const one = 1 << 31
	factor := uint32(one)
	for power := uint32(one >> 8); count > 0; count >>= 1 {
		if count&1 == 1 {
			factor = multiplyPolynomials(factor, power)
		}
		power = multiplyPolynomials(power, power)
	}
	return factor
}

// multiplyPolynomials works modulo the CRC's polynomial. The top bit stands for x^0.
func multiplyPolynomials(a, b uint32) (product uint32) {
	for ; a != 0; a <<= 1 {
		product ^= b & -(a >> 31)
		b = b>>1 ^ crc32.Castagnoli&-(b&1)
	}
	return product
}

//go:noescape
func copyAndChecksumAVX2(dst, src *byte, part int, states *[checksumParts]uint32)
