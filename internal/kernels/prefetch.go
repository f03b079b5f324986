package kernels

// Prefetch starts to load the first bytes and the last of a record that will
// soon be read. It has no effect but on speed.
func Prefetch(data []byte) {
	if len(data) > 0 {
		vectorPrefetch(data[:min(len(data), prefetchBytes)], &data[len(data)-1])
	}
}

// prefetchBytes covers an ordinary record's schema, ids and first elements.
const prefetchBytes = 1024
