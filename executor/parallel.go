package executor

import (
	"cmp"
	"sync"
	"sync/atomic"
)

// forkJoin runs tasks on up to that many threads, the caller's among them, and
// tells each task which thread it is on. It stops early after an error.
func forkJoin(threads, tasks int, do func(thread, task int) error) error {
	threads = max(min(threads, tasks), 1)
	var next atomic.Int64
	errs := make([]error, threads)
	work := func(thread int) {
		for task := int(next.Add(1)) - 1; task < tasks; task = int(next.Add(1)) - 1 {
			if errs[thread] = do(thread, task); errs[thread] != nil {
				next.Store(int64(tasks))
			}
		}
	}
	var group sync.WaitGroup
	for thread := 1; thread < threads; thread++ {
		group.Go(func() { work(thread) })
	}
	work(0)
	group.Wait()
	return cmp.Or(errs...)
}

// workspace is one thread's buffers.
type workspace struct {
	terms        []Term
	total, later []float64
	bytes        []byte
	// These serve sparse terms.
	places []uint32
	picked []float64
}

// resize gives *buffer a length, and keeps its memory if it can.
func resize[T any](buffer *[]T, length int) []T {
	if cap(*buffer) < length {
		*buffer = make([]T, length)
	}
	*buffer = (*buffer)[:length]
	return *buffer
}
