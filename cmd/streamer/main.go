// Command streamer runs a federated aggregation pipeline on Kafka, and the tools
// that go with it.
package main

import (
	"context"
	"os"
	"os/signal"
	"runtime/debug"
	"runtime/metrics"
	"syscall"
	"time"
)

func main() {
	// Most of the heap is a few large buffers without pointers, so collecting
	// twice as often as Go's default costs little and saves much.
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50)
		go trimLargeHeap()
	}
	// A closed pipe, as in `streamer tail | head`, must be an error that lets
	// a hosted broker stop cleanly.
	signal.Ignore(syscall.SIGPIPE)

	// The first signal stops cleanly, and a second one kills.
	ctx, restoreSignals := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, restoreSignals)
	os.Exit(execute(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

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
