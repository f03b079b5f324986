package kafka

import (
	"math/bits"
	"slices"
	"sync"
)

var (
	bytePool   = pool[byte]{limit: 20 << 20}
	recordPool = pool[Record]{limit: 64 << 10}
)

// pool keeps slices for reuse. Unlike sync.Pool it is bounded, and never
// answers a small request with a large slice.
type pool[T any] struct {
	// limit bounds the sum of the capacities kept whenever a new slice is made. So
	// the pool adds at most that to the most that its users have held at once.
	limit int

	mu   sync.Mutex
	free [][]T // oldest first
	held int
}

const maxPooledSlices = 128

// get gives n elements with any content, and at most about as many to spare.
func (p *pool[T]) get(n int) []T {
	// Rounding up lets slices of nearly the same size stand in for each other.
	step := max(1<<bits.Len(uint(n))/16, 16)
	rounded := (n/step + 1) * step
	p.mu.Lock()
	for i, slice := range slices.Backward(p.free) {
		if cap(slice) >= n && cap(slice) <= 2*rounded {
			p.free = slices.Delete(p.free, i, i+1)
			p.held -= cap(slice)
			p.mu.Unlock()
			return slice[:n]
		}
	}
	for p.held > p.limit {
		p.dropOldest()
	}
	p.mu.Unlock()
	return make([]T, n, rounded)
}

func (p *pool[T]) put(slice []T) {
	if cap(slice) == 0 || cap(slice) > p.limit/2 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.free = append(p.free, slice)
	p.held += cap(slice)
	if len(p.free) > maxPooledSlices {
		p.dropOldest()
	}
}

func (p *pool[T]) dropOldest() {
	p.held -= cap(p.free[0])
	p.free = slices.Delete(p.free, 0, 1)
}
