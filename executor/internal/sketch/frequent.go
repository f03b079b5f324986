package sketch

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

const (
	// Counters is how many values a Frequent keeps at least.
	Counters = 1024
	// counterBytes is what a counter takes beside its value.
	counterBytes = 96
)

// Frequent is a Misra-Gries summary. Its counts are exact up to 2·Counters
// different values. After that each is too low by at most 1/Counters of all the
// values added.
//
// If values come with their senders, it has room for twice as many. A sender who
// alone has over half of them then loses counts, and no other does.
type Frequent struct {
	Counts map[string]*Counter
	// HasSenders is set once a value has come with its sender.
	HasSenders bool
	// Bytes is what the counters take, and Peak the most that they have taken.
	Bytes, Peak int
}

// Counter is a value's count, and its Sender, or 0 if it has had several.
type Counter struct {
	Count  int64
	Sender uint64
}

// Item is a value and its counter.
type Item struct {
	Value string
	Counter
}

// Add counts a value some times, for a sender or for 0. It gives the bytes by
// which the summary has passed its largest size so far.
func (f *Frequent) Add(value []byte, times int64, sender uint64) (grown int) {
	if counter := f.Counts[string(value)]; counter != nil {
		counter.Count += times
		if counter.Sender != sender {
			counter.Sender = 0
		}
		return 0
	}
	if f.Counts == nil {
		f.Counts = map[string]*Counter{}
	}
	f.Counts[string(value)] = &Counter{times, sender}
	f.HasSenders = f.HasSenders || sender != 0
	f.Bytes += counterBytes + len(value)
	grown = max(f.Bytes-f.Peak, 0)
	f.Peak += grown
	if len(f.Counts) > 4*Counters || (len(f.Counts) > 2*Counters && !f.HasSenders) {
		f.shrink(f.majority())
	}
	return grown
}

// majority gives the sender who alone has over half of the values, or 0.
func (f *Frequent) majority() uint64 {
	held := map[uint64]int{}
	for _, counter := range f.Counts {
		held[counter.Sender]++
		if 2*held[counter.Sender] > len(f.Counts) {
			return counter.Sender
		}
	}
	return 0
}

// shrink leaves at most Counters of a sender's values, or with 0 of all values.
func (f *Frequent) shrink(sender uint64) {
	pays := func(counter *Counter) bool { return sender == 0 || counter.Sender == sender }
	counts := make([]int64, 0, len(f.Counts))
	for _, counter := range f.Counts {
		if pays(counter) {
			counts = append(counts, counter.Count)
		}
	}
	slices.Sort(counts)
	cut := counts[len(counts)-1-Counters]
	for value, counter := range f.Counts {
		if pays(counter) {
			counter.Count -= cut
		}
		if counter.Count <= 0 {
			delete(f.Counts, value)
			f.Bytes -= counterBytes + len(value)
		}
	}
}

// Merge counts all that another has, and gives the bytes as Add does.
func (f *Frequent) Merge(other *Frequent) (grown int) {
	f.HasSenders = f.HasSenders || other.HasSenders
	if len(f.Counts)+len(other.Counts) <= 2*Counters {
		// Nothing can shrink, so the order does not matter.
		for value, counter := range other.Counts {
			grown += f.Add([]byte(value), counter.Count, counter.Sender)
		}
		return grown
	}
	for _, item := range other.Items() {
		grown += f.Add([]byte(item.Value), item.Count, item.Sender)
	}
	return grown
}

// Clone gives a copy that shares no memory.
func (f *Frequent) Clone() Frequent {
	clone := *f
	clone.Counts = maps.Clone(f.Counts)
	counters := make([]Counter, 0, len(f.Counts))
	for value, counter := range f.Counts {
		counters = append(counters, *counter)
		clone.Counts[value] = &counters[len(counters)-1]
	}
	return clone
}

// Items lists the values from the most frequent, with ties in byte order.
func (f *Frequent) Items() []Item {
	items := make([]Item, 0, len(f.Counts))
	for value, counter := range f.Counts {
		items = append(items, Item{value, *counter})
	}
	slices.SortFunc(items, func(a, b Item) int { return cmp.Or(cmp.Compare(b.Count, a.Count), strings.Compare(a.Value, b.Value)) })
	return items
}
