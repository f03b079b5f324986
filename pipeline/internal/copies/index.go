package copies

import (
	"cmp"
	"hash/crc32"
	"math"
	"slices"
	"sort"

	"github.com/fedstreamer/streamer/sources"
)

// index says where in the store each record's copy lies.
type index struct {
	// entries are sorted by offset, except between add and sort.
	entries  map[sources.Partition][]entry
	unsorted bool
	// next is the store's position after the packs that it covers.
	next int64
	// stored is the weight of all those packs, needed or not.
	stored int
	// owner is the latest of their writers.
	owner Owner
}

// place is the store's positions before and after a pack.
type place struct{ from, next int64 }

// entry is a copy without its bytes.
type entry struct {
	from, offset int64
	place        *place
	weight       int
	key          uint32
}

// none stands for the entry after a partition's last.
var none = entry{from: math.MaxInt64}

func keyOf(record *sources.Record) uint32 { return crc32.ChecksumIEEE(record.Key) }

func (x *index) add(p *pack, next int64) {
	at := &place{x.next, next}
	x.next, x.stored = next, x.stored+p.weight
	if len(p.copies) == 0 {
		// Whatever this is, it is due to be deleted.
		x.stored++
		return
	}
	if p.owner.Pipeline != x.owner.Pipeline {
		x.entries, x.owner = map[sources.Partition][]entry{}, p.owner
	}
	x.owner.Term, x.unsorted = max(x.owner.Term, p.owner.Term), true
	for i := range p.copies {
		c := &p.copies[i]
		x.entries[p.partition] = append(x.entries[p.partition], entry{c.from, c.Offset, at, weigh(&c.Record), keyOf(&c.Record)})
	}
}

// sort keeps the newest copy of each record.
func (x *index) sort() {
	if !x.unsorted {
		return
	}
	x.unsorted = false
	for partition, entries := range x.entries {
		slices.SortFunc(entries, func(a, b entry) int {
			return cmp.Or(cmp.Compare(a.offset, b.offset), cmp.Compare(b.place.next, a.place.next))
		})
		x.entries[partition] = slices.CompactFunc(entries, func(a, b entry) bool { return a.offset == b.offset })
	}
}

// find gives the first copy at or after an offset, and reports whether no record lay between.
func (x *index) find(partition sources.Partition, offset int64) (_ entry, held bool) {
	entries := x.entries[partition]
	i := sort.Search(len(entries), func(i int) bool { return entries[i].offset >= offset })
	if i == len(entries) {
		return none, false
	}
	return entries[i], entries[i].from <= offset
}

// within lists the copies of a partition's records in some sorted ranges.
func (x *index) within(partition sources.Partition, ranges []sources.Bounds) (found []entry) {
	for _, e := range x.entries[partition] {
		for len(ranges) > 0 && ranges[0].End <= e.offset {
			ranges = ranges[1:]
		}
		if len(ranges) > 0 && ranges[0].Start <= e.offset {
			found = append(found, e)
		}
	}
	return found
}
