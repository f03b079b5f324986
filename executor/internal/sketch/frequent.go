package sketch

import (
	"cmp"
	"slices"
	"strings"
)

// Counters is how many values a Frequent keeps at least.
const Counters = 1024

// Frequent is a Misra-Gries summary. Its counts are exact up to 2·Counters
// different values. After that each is too low by at most 1/Counters of all the
// values added.
type Frequent struct{ Counts map[string]*int64 }

// Item is a value and its count.
type Item struct {
	Value string
	Count int64
}

// Add counts a value some times.
func (f *Frequent) Add(value []byte, times int64) {
	if count := f.Counts[string(value)]; count != nil {
		*count += times
		return
	}
	if f.Counts == nil {
		f.Counts = map[string]*int64{}
	}
	f.Counts[string(value)] = new(times)
	if len(f.Counts) > 2*Counters {
		f.shrink()
	}
}

func (f *Frequent) shrink() {
	counts := make([]int64, 0, len(f.Counts))
	for _, count := range f.Counts {
		counts = append(counts, *count)
	}
	slices.Sort(counts)
	cut := counts[len(counts)-1-Counters]
	for value, count := range f.Counts {
		*count -= cut
		if *count <= 0 {
			delete(f.Counts, value)
		}
	}
}

// Merge counts all that another has.
func (f *Frequent) Merge(other *Frequent) {
	for _, item := range other.Items() {
		f.Add([]byte(item.Value), item.Count)
	}
}

// Items lists the values from the most frequent, with ties in byte order.
func (f *Frequent) Items() []Item {
	items := make([]Item, 0, len(f.Counts))
	for value, count := range f.Counts {
		items = append(items, Item{value, *count})
	}
	slices.SortFunc(items, func(a, b Item) int { return cmp.Or(cmp.Compare(b.Count, a.Count), strings.Compare(a.Value, b.Value)) })
	return items
}
