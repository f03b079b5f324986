package file

import (
	"cmp"
	"slices"

	"github.com/fedstreamer/streamer/pipeline/store/internal/shared"
)

func (o StateOptions) surplus() func(versions []int64) []int64 {
	if o.KeepTotal == nil && o.KeepFirst == nil && o.KeepEveryK == 0 {
		return shared.Thin
	}
	return keepPolicy{total: *cmp.Or(o.KeepTotal, new(5)), first: *cmp.Or(o.KeepFirst, new(true)), every: int64(cmp.Or(o.KeepEveryK, 1))}.surplus
}

type keepPolicy struct {
	total int
	first bool
	every int64
}

// surplus picks, from versions in rising order, those to delete.
func (p keepPolicy) surplus(versions []int64) (surplus []int64) {
	if len(versions) == 0 {
		return nil
	}
	spared, older := 1, versions[:len(versions)-1]
	if p.first && len(older) > 0 {
		spared, older = 2, older[1:]
	}
	kept := spared
	for _, version := range slices.Backward(older) {
		if version%p.every == 0 && (p.total <= 0 || kept < p.total) {
			kept++
		} else {
			surplus = append(surplus, version)
		}
	}
	return surplus
}
