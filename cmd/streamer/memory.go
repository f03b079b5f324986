package main

import (
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	largeHeap = 256 << 20
	trimEvery = time.Second
	// trimShare keeps trimming under a twentieth of the time, should a large heap
	// be full of pointers.
	trimShare = 20
)

// trimLargeHeap never returns. Go collects only once the heap has grown, which
// would keep a superseded model until the one after next is allocated.
func trimLargeHeap() {
	heap := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	for cost := time.Duration(0); ; {
		time.Sleep(max(trimEvery, trimShare*cost))
		began := time.Now()
		metrics.Read(heap)
		if heap[0].Value.Uint64() >= largeHeap {
			debug.FreeOSMemory()
		}
		cost = time.Since(began)
	}
}
