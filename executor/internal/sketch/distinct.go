package sketch

import "math"

const (
	// precision gives a standard error of 0.41%, so 2% is nearly five of them.
	precision = 16
	registers = 1 << precision
	maxRank   = 64 - precision + 1
	// ExactUpTo hashes fill as much memory as the registers do.
	ExactUpTo = 4096
	// hashBytes is a hash in a Set that has just grown.
	hashBytes = 32
	// maxWaiting hashes beside shared registers are worth a copy of those.
	maxWaiting = 200
)

// Distinct counts hashes: exactly up to ExactUpTo, and then by HyperLogLog.
//
// Sliding windows copy and merge large sketches only to add a few hashes, or to count them
// once. So sketches share their registers, and each keeps its newest hashes beside them.
type Distinct struct {
	// Exact has all the hashes, or beside shared registers those that wait to enter them.
	Exact     Set
	Registers *Registers
}

// Add counts a hash, and gives the most bytes that it comes to take.
func (d *Distinct) Add(hash uint64) (grown int) {
	if d.Registers != nil && !d.Registers.shared {
		d.Registers.add(hash)
		return 0
	}
	before := d.Exact.Len()
	d.Exact.Add(hash)
	if d.Registers == nil {
		grown = hashBytes * (d.Exact.Len() - before)
	}
	if d.Exact.Len() > ExactUpTo {
		d.flush()
	}
	return grown
}

// flush enters the exact hashes in registers of the sketch's own.
func (d *Distinct) flush() {
	own := d.Registers.clone()
	for hash := range d.Exact.All() {
		own.add(hash)
	}
	*d = Distinct{Registers: own}
}

// share gives the registers, if any, which then never change.
func (d *Distinct) share() *Registers {
	if d.Registers == nil {
		return nil
	}
	if d.Exact.Len() > maxWaiting {
		d.flush()
	}
	d.Registers.shared = true
	return d.Registers
}

// Merge counts all that another has, and gives the most bytes that it comes to take.
func (d *Distinct) Merge(other *Distinct) (grown int) {
	switch theirs := other.share(); {
	case theirs == nil:
	case d.Registers == nil:
		grown, d.Registers = registers, theirs
	default:
		d.Registers = d.share().union(theirs)
	}
	before := d.Exact.Len()
	if before+other.Exact.Len() > ExactUpTo || (d.Registers != nil && !d.Registers.shared) {
		for hash := range other.Exact.All() {
			grown += d.Add(hash)
		}
		return grown
	}
	d.Exact.Merge(&other.Exact)
	if d.Registers == nil {
		return hashBytes * (d.Exact.Len() - before)
	}
	return grown
}

// Clone gives a copy. Neither sees what is later added to the other.
func (d *Distinct) Clone() Distinct {
	shared := d.share()
	return Distinct{Exact: d.Exact.Clone(), Registers: shared}
}

// Count uses Ertl's improved estimator, which needs no table of biases. Its term
// for full registers is left out, since that matters only near 2^64 values.
func (d *Distinct) Count() int64 {
	if d.Registers == nil {
		return int64(d.Exact.Len())
	}
	ranks, sum := d.Registers.countWith(&d.Exact), 0.0
	for rank := maxRank; rank >= 1; rank-- {
		sum = float64((sum + float64(ranks[rank])) / 2)
	}
	sum += float64(registers * sigma(float64(ranks[0])/registers))
	return int64(math.Round(registers * registers / (2 * math.Ln2) / sum))
}

// sigma is x + Σ 2^(k-1)·x^(2^k), for x below 1.
func sigma(x float64) float64 {
	for sum, weight := x, 1.0; ; weight *= 2 {
		x = float64(x * x)
		next := sum + float64(x*weight)
		if next == sum {
			return sum
		}
		sum = next
	}
}
