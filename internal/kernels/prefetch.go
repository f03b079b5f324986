package kernels

import "unsafe"

// Prefetch starts to load the first bytes and the last of a record that will
// soon be read. It has no effect but on speed.
func Prefetch(data []byte) {
	if len(data) > 0 {
		vectorPrefetch(data[:min(len(data), prefetchBytes)], &data[len(data)-1])
	}
}

// PrefetchStruct is Prefetch for a small value of any type.
func PrefetchStruct[T any](value *T) {
	Prefetch(unsafe.Slice((*byte)(unsafe.Pointer(value)), unsafe.Sizeof(*value)))
}

// PrefetchMore goes on where Prefetch ended, so that a record's elements arrive
// while its header is decoded. A processor has too few loads in flight to ask for all at once.
func PrefetchMore(data []byte) {
	if len(data) > prefetchBytes {
		vectorPrefetch(data[prefetchBytes:min(len(data), prefetchBytes+moreBytes)], &data[len(data)-1])
	}
}

const (
	// prefetchBytes covers an ordinary record's schema, ids and first elements.
	prefetchBytes = 1024
	moreBytes     = 4096
)
