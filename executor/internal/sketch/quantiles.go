package sketch

import (
	"math"
	"slices"
)

const (
	// Each power of two is a page of 64 even buckets. A bucket's middle is
	// within 1/128 of all that it holds.
	bucketBits   = 6
	pageSize     = 1 << bucketBits
	fractionBits = 52
	// looseBytes is a loose value with room to grow, or its part of a page.
	looseBytes = 8
	// zeroPage holds zero and the subnormal numbers. Negative numbers have
	// negative pages.
	zeroPage = 0
)

// Quantiles counts finite values in buckets cut from their bits, as DDSketch
// does with logarithms. Its results do not depend on the values' order.
//
// A page gets counters only once it has a value for each, so memory follows the
// number of values however they are spread.
type Quantiles struct {
	// Pages is sorted, and Counts runs beside it.
	Pages  []int16
	Counts []*[pageSize]uint64
	// Loose has the page and bucket of each other value, as page·pageSize + bucket.
	Loose []int32
	// Compacted is the length of Loose after it was last compacted.
	Compacted int
}

// Add counts a value, and gives the most bytes that it comes to take.
func (q *Quantiles) Add(x float64) (grown int) {
	bits := math.Float64bits(x)
	page, bucket := int32(bits>>fractionBits&0x7ff), int32(bits>>(fractionBits-bucketBits)%pageSize)
	if x < 0 {
		page, bucket = -page, pageSize-1-bucket
	}
	return q.add(page*pageSize + bucket)
}

func split(place int32) (page int16, bucket uint64) {
	return int16(place >> bucketBits), uint64(place & (pageSize - 1))
}

func (q *Quantiles) add(place int32) (grown int) {
	page, bucket := split(place)
	if at, found := slices.BinarySearch(q.Pages, page); found {
		q.Counts[at][bucket]++
		return 0
	}
	q.Loose = append(q.Loose, place)
	if len(q.Loose) >= 2*(q.Compacted+pageSize) {
		q.compact()
	}
	return looseBytes
}

// compact sorts the loose values, and moves those of full pages to counters.
func (q *Quantiles) compact() {
	slices.Sort(q.Loose)
	kept := q.Loose[:0]
	for rest := q.Loose; len(rest) > 0; {
		page, _ := split(rest[0])
		length, _ := slices.BinarySearch(rest, (int32(page)+1)*pageSize)
		if _, counted := slices.BinarySearch(q.Pages, page); !counted && length < pageSize {
			kept = append(kept, rest[:length]...)
		} else {
			counts := q.page(page)
			for _, place := range rest[:length] {
				counts[place&(pageSize-1)]++
			}
		}
		rest = rest[length:]
	}
	if len(kept) < len(q.Loose) {
		q.Loose = slices.Clone(kept)
	}
	q.Compacted = len(kept)
}

func (q *Quantiles) page(page int16) *[pageSize]uint64 {
	at, found := slices.BinarySearch(q.Pages, page)
	if !found {
		q.Pages, q.Counts = slices.Insert(q.Pages, at, page), slices.Insert(q.Counts, at, new([pageSize]uint64))
	}
	return q.Counts[at]
}

// Clone gives a copy that shares no memory.
func (q *Quantiles) Clone() Quantiles {
	clone := Quantiles{Pages: slices.Clone(q.Pages), Counts: slices.Clone(q.Counts), Loose: slices.Clone(q.Loose), Compacted: q.Compacted}
	pages := make([][pageSize]uint64, len(q.Counts))
	for at, counts := range q.Counts {
		pages[at], clone.Counts[at] = *counts, &pages[at]
	}
	return clone
}

// Merge counts all that another has, and gives the most bytes that it comes to take.
func (q *Quantiles) Merge(other *Quantiles) (grown int) {
	pages := len(q.Pages)
	for at, page := range other.Pages {
		counts := q.page(page)
		for bucket, count := range other.Counts[at] {
			counts[bucket] += count
		}
	}
	grown = (len(q.Pages) - pages) * pageSize * looseBytes
	for _, place := range other.Loose {
		grown += q.add(place)
	}
	return grown
}

// AtRank estimates the value that is rank-th from the smallest, counting from 1.
// It is NaN if there are fewer values.
func (q *Quantiles) AtRank(rank uint64) float64 {
	q.compact()
	// The rank counts only loose values once the pages below it are taken off.
	for at, page := range q.Pages {
		below, _ := slices.BinarySearch(q.Loose, int32(page)*pageSize)
		if rank <= uint64(below) {
			break
		}
		for bucket, count := range q.Counts[at] {
			if rank <= uint64(below)+count {
				return middle(page, uint64(bucket))
			}
			rank -= count
		}
	}
	if rank > uint64(len(q.Loose)) {
		return math.NaN()
	}
	return middle(split(q.Loose[rank-1]))
}

func middle(page int16, bucket uint64) float64 {
	switch {
	case page == zeroPage:
		return 0
	case page < 0:
		return -middle(-page, pageSize-1-bucket)
	default:
		return math.Float64frombits(uint64(page)<<fractionBits | (2*bucket+1)<<(fractionBits-bucketBits-1))
	}
}
