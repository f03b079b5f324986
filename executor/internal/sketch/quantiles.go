package sketch

import (
	"math"
	"slices"
)

const (
	// Each power of two is a page of 64 even buckets. A bucket's middle is
	// within 1/128 of all that it holds.
	bucketBits   = 6
	fractionBits = 52
	// zeroPage holds zero and the subnormal numbers. Negative numbers have
	// negative pages.
	zeroPage = 0
)

// Quantiles counts finite values in buckets cut from their bits, as DDSketch
// does with logarithms. Its results do not depend on the values' order.
type Quantiles struct {
	// Pages is sorted, and Counts runs beside it.
	Pages  []int16
	Counts []*[1 << bucketBits]uint64
}

// Add counts a value.
func (q *Quantiles) Add(x float64) {
	bits := math.Float64bits(x)
	page, bucket := int16(bits>>fractionBits&0x7ff), bits>>(fractionBits-bucketBits)%(1<<bucketBits)
	if x < 0 {
		page, bucket = -page, 1<<bucketBits-1-bucket
	}
	q.page(page)[bucket]++
}

func (q *Quantiles) page(page int16) *[1 << bucketBits]uint64 {
	at, found := slices.BinarySearch(q.Pages, page)
	if !found {
		q.Pages, q.Counts = slices.Insert(q.Pages, at, page), slices.Insert(q.Counts, at, new([1 << bucketBits]uint64))
	}
	return q.Counts[at]
}

// Merge counts all that another has.
func (q *Quantiles) Merge(other *Quantiles) {
	for at, page := range other.Pages {
		counts := q.page(page)
		for bucket, count := range other.Counts[at] {
			counts[bucket] += count
		}
	}
}

// AtRank estimates the value that is rank-th from the smallest, counting from 1.
// It is NaN if there are fewer values.
func (q *Quantiles) AtRank(rank uint64) float64 {
	for at, page := range q.Pages {
		for bucket, count := range q.Counts[at] {
			if rank <= count {
				return middle(page, uint64(bucket))
			}
			rank -= count
		}
	}
	return math.NaN()
}

func middle(page int16, bucket uint64) float64 {
	switch {
	case page == zeroPage:
		return 0
	case page < 0:
		return -middle(-page, 1<<bucketBits-1-bucket)
	default:
		return math.Float64frombits(uint64(page)<<fractionBits | (2*bucket+1)<<(fractionBits-bucketBits-1))
	}
}
