package kafka

import "encoding/binary"

// A broker fills a fetch to its limit with a cut-off batch, which the next fetch
// brings again. Producers under load write batches of one size, so a limit just
// above a multiple of the last ones' size leaves little to fetch twice.

// fetchLimit is at most a little over maxBytes. A batchSize of 0 is unknown.
func fetchLimit(maxBytes, batchSize int) int {
	if batchSize < maxBytes/32 || batchSize == 0 || batchSize > maxBytes {
		return maxBytes
	}
	whole := maxBytes / batchSize * batchSize
	return whole + whole/128
}

// largestBatch counts the cut-off one too. It reads lengths that are not checked yet.
func largestBatch(batches []byte) (largest int) {
	for len(batches) >= lengthEnd {
		size := lengthEnd + int(binary.BigEndian.Uint32(batches[lengthAt:]))
		largest, batches = max(largest, size), batches[min(size, len(batches)):]
	}
	return largest
}
