package kernels

import "github.com/klauspost/cpuid/v2"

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
