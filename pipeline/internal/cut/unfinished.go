package cut

import (
	"cmp"
	"maps"
	"slices"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
)

// unfinishedIndex follows the values that lack chunks, from the ledger's changes.
type unfinishedIndex struct {
	sets   map[ledger.SetName]heardSet
	serial int64
}

type heardSet struct {
	ledger.ChunkSet
	serial int64
}

func (x *unfinishedIndex) apply(change ledger.Unfinished) {
	if x.sets == nil {
		x.sets = map[ledger.SetName]heardSet{}
	}
	for _, name := range change.Done {
		delete(x.sets, name)
	}
	for _, set := range change.Heard {
		offsets := x.sets[set.SetName].Offsets
		if offsets == nil {
			offsets = map[int]int64{}
		}
		maps.Copy(offsets, set.Offsets)
		set.Offsets = offsets
		x.serial++
		x.sets[set.SetName] = heardSet{set, x.serial}
	}
}

// list copies the sets, the one that has been silent longest first.
func (x *unfinishedIndex) list() (sets []ledger.ChunkSet) {
	for _, set := range slices.SortedFunc(maps.Values(x.sets), func(a, b heardSet) int { return cmp.Compare(a.serial, b.serial) }) {
		set.Offsets = maps.Clone(set.Offsets)
		sets = append(sets, set.ChunkSet)
	}
	return sets
}
