package cut

import "iter"

const blockLen = 1024

// blocks is a list that grows without being copied, so that a long one takes
// its own size in memory and no more.
type blocks[T any] [][]T

func (b *blocks[T]) add(item T) {
	if len(*b) == 0 {
		*b = append(*b, nil)
	} else if len((*b)[len(*b)-1]) == blockLen {
		*b = append(*b, make([]T, 0, blockLen))
	}
	last := &(*b)[len(*b)-1]
	*last = append(*last, item)
}

func (b blocks[T]) len() int {
	if len(b) == 0 {
		return 0
	}
	return (len(b)-1)*blockLen + len(b[len(b)-1])
}

func (b blocks[T]) values() iter.Seq[T] {
	return func(yield func(T) bool) {
		for _, block := range b {
			for _, item := range block {
				if !yield(item) {
					return
				}
			}
		}
	}
}
