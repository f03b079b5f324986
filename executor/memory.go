package executor

import (
	"math"
	"sync"
	"sync/atomic"
)

const unlimited = math.MaxInt64

// memory lends a factory's folds their large blocks, and counts them against
// its budget. Blocks are reused, since touching fresh memory costs more than a
// round's arithmetic on it.
type memory struct {
	// lent is in bytes.
	lent atomic.Int64
	// These hold *[]float64: lanes' totals, and pages of tapes.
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
