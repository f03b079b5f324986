package executor

import (
	"cmp"
	"slices"
)

// lane is what a fold keeps for one Lane.
type lane struct {
	name        Lane
	accumulator any
	// total is nil if the lane is on disk.
	total *[]float64
	disk  *diskLane
	// A blank total holds anything. Each span is zeroed just before its first
	// terms, which spares a large total one trip through memory.
	blank bool
	// queue holds, for each update not yet folded, a term for every vector.
	queue []Term
	// gathered locates the lane's updates in the gather log.
	gathered []int64
}

// findLane gives the lane, or nil and the position where it belongs.
func (f *fold) findLane(name Lane) (*lane, int) {
	if f.last != nil && f.last.name == name {
		return f.last, 0
	}
	// With one topic whose partitions all have updates, a lane's position is its partition.
	if at := int(name.Partition); at >= 0 && at < len(f.lanes) && f.lanes[at].name == name {
		return f.lanes[at], at
	}
	low, high := 0, len(f.lanes)
	for low < high {
		middle := (low + high) / 2
		l := f.lanes[middle]
		order := cmp.Compare(l.name.Partition, name.Partition)
		if l.name.Topic != name.Topic {
			order = cmp.Compare(l.name.Topic, name.Topic)
		}
		switch {
		case order == 0:
			return l, middle
		case order < 0:
			low = middle + 1
		default:
			high = middle
		}
	}
	return nil, low
}

func (f *fold) addLane(name Lane, position int) *lane {
	l := &lane{name: name, blank: true}
	if !f.plan.totalsOnDisk {
		l.total = f.memory.take(&f.memory.totals, f.layout.words, f.plan.totalsBudget)
	}
	if l.total == nil {
		l.disk = newDiskLane(&f.spill, &f.layout, len(f.spans), len(f.lanes))
	}
	f.lanes = slices.Insert(f.lanes, position, l)
	return l
}
