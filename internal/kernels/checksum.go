package kernels

import "hash/crc32"

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Checksum gives the CRC-32C that follows crc, at first 0, after data.
func Checksum(data []byte, crc uint32) uint32 {
	crc, done := vectorChecksum(data, crc)
	return crc32.Update(crc, castagnoli, data[done:])
}

// CopyAndChecksum copies src to dst, and gives the CRC-32C that follows crc
// after those bytes. It is for a destination far larger than the cache, which
// it writes around.
func CopyAndChecksum(dst, src []byte, crc uint32) uint32 {
	if len(dst) != len(src) {
		panic("kernels: a copy of a different length")
	}
	crc, done := vectorCopyAndChecksum(dst, src, crc)
	return portableCopyAndChecksum(dst[done:], src[done:], crc)
}

func portableCopyAndChecksum(dst, src []byte, crc uint32) uint32 {
	copy(dst, src)
	return crc32.Update(crc, castagnoli, src)
}
