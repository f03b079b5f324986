package graph

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/fedstreamer/streamer/schemas"
)

// Pool limits how many clients run at once, over all its callers. A nil Pool
// runs them one by one on the caller's goroutine.
type Pool struct{ running chan struct{} }

// NewPool takes GOMAXPROCS for a limit that is not positive.
func NewPool(limit int) *Pool {
	return &Pool{make(chan struct{}, cmp.Or(max(limit, 0), runtime.GOMAXPROCS(0)))}
}

// Limit is the most clients that run at once.
func (p *Pool) Limit() int { return cap(p.running) }

// inPool keys the context of a client that has one of a Pool's places.
type inPool struct{ pool *Pool }

// Map calls do for the clients from start to end-1. After a failure it starts
// no more, and gives the error of the lowest client that failed.
func (p *Pool) Map(ctx context.Context, start, end int, do func(ctx context.Context, client int) (any, error)) (schemas.ClientValues, error) {
	results := make(schemas.ClientValues, end-start)
	var next atomic.Int64
	failures := make([]error, len(results))
	work := func() {
		for ctx.Err() == nil {
			i := int(next.Add(1)) - 1
			if i >= len(results) {
				return
			}
			var err error
			if results[i], err = do(ctx, start+i); err != nil {
				next.Store(int64(len(results)))
				failures[i] = fmt.Errorf("client %d: %w", start+i, err)
			}
		}
	}
	// A client that waited for a second place could wait for ever.
	if p == nil || ctx.Value(inPool{p}) != nil {
		work()
	} else {
		ctx = context.WithValue(ctx, inPool{p}, true)
		p.share(ctx, min(p.Limit(), len(results)), work)
	}
	return results, cmp.Or(cmp.Or(failures...), ctx.Err())
}

func (p *Pool) share(ctx context.Context, workers int, work func()) {
	var group sync.WaitGroup
	for range workers {
		group.Go(func() {
			select {
			case p.running <- struct{}{}:
				defer func() { <-p.running }()
				work()
			case <-ctx.Done():
			}
		})
	}
	group.Wait()
}
