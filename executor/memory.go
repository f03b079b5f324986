package executor

import (
	"fmt"
	"math"
	"sync"
	"sync/atomic"

	"github.com/fedstreamer/streamer/internal/system/spool"
)

const unlimited = math.MaxInt64

// memory lends a factory's folds their large blocks, and counts them against
// its budget. Blocks are reused, since touching fresh memory costs more than a
// round's arithmetic on it.
type memory struct {
	// lent is in bytes.
	lent atomic.Int64
	// These hold *[]float64: lanes' totals, and pages of gather logs.
	totals, pages sync.Pool
}

// take gives a block of any content, or nil if the budget does not allow it.
func (m *memory) take(from *sync.Pool, words int, budget int64) *[]float64 {
	if m.lent.Add(int64(words)*wordSize) > budget {
		m.lent.Add(-int64(words) * wordSize)
		return nil
	}
	if block, ok := from.Get().(*[]float64); ok && len(*block) == words {
		return block
	}
	return new(make([]float64, words))
}

func (m *memory) giveBack(to *sync.Pool, block *[]float64) {
	m.lent.Add(-int64(len(*block)) * wordSize)
	to.Put(block)
}

// spoolBlock is large enough that a spool puts it in a file.
const spoolBlock = 64 << 20

// arena allocates scratch memory that is all freed at once.
type arena struct {
	dir       string
	heapLimit int
	// taken counts the bytes allocated since the last reset.
	taken int
	// heap is the newest heap block. It outlives a reset.
	heap, free []byte
	spools     []*spool.Buffer
}

func (a *arena) take(size int) ([]byte, error) {
	if size > len(a.free) {
		if err := a.grow(size); err != nil {
			return nil, err
		}
	}
	taken := a.free[:size:size]
	a.free = a.free[size:]
	a.taken += size
	return taken, nil
}

func (a *arena) grow(size int) error {
	if a.taken+size <= a.heapLimit {
		a.heap = make([]byte, min(max(size, 2*len(a.heap)), a.heapLimit))
		a.free = a.heap
		return nil
	}
	buffer, err := spool.New(a.dir, int64(max(size, spoolBlock)))
	if err != nil {
		return fmt.Errorf("making room to convert an update: %w", err)
	}
	a.spools = append(a.spools, buffer)
	a.free = buffer.Bytes()
	return nil
}

func (a *arena) reset() {
	for _, buffer := range a.spools {
		buffer.Close()
	}
	a.spools, a.free, a.taken = nil, a.heap, 0
}
