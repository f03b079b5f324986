package sketch

import (
	"math"
	"slices"
)

const (
	// precision gives a standard error of 0.41%, so 2% is nearly five of them.
	precision = 16
	registers = 1 << precision
	maxRank   = 64 - precision + 1
	// ExactUpTo hashes fill as much memory as the registers do.
	ExactUpTo = 4096
	// hashBytes is a hash in a Set that has just grown.
	hashBytes = 32
	// maxWaiting marks beside shared registers are worth a copy of those.
	maxWaiting = 512
)

// Distinct counts hashes: exactly up to ExactUpTo, and then by HyperLogLog.
//
// Sliding windows copy and merge large sketches only to add a few hashes, or to count them
// once. So sketches share their registers, and each keeps its newest hashes beside them.
type Distinct struct {
	Exact     Set
	Registers *Registers
	// Waiting is what has been added since the registers were shared.
	Waiting []Mark
}

// Add counts a hash, and gives the most bytes that it comes to take.
func (d *Distinct) Add(hash uint64) (grown int) {
	switch {
	case d.Registers == nil:
		before := d.Exact.Len()
		d.Exact.Add(hash)
		grown = hashBytes * (d.Exact.Len() - before)
		if d.Exact.Len() > ExactUpTo {
			d.use(&Registers{Ranks: make([]uint8, registers)})
		}
	case d.Registers.shared:
		d.Waiting = append(d.Waiting, markOf(hash))
		d.flushPast(2 * ExactUpTo)
	default:
		d.Registers.add(markOf(hash))
	}
	return grown
}

// use moves an exact sketch to registers.
func (d *Distinct) use(r *Registers) {
	exact := d.Exact
	*d = Distinct{Registers: r}
	d.addAll(&exact)
}

func (d *Distinct) addAll(hashes *Set) (grown int) {
	if d.Registers != nil && d.Registers.shared {
		d.Waiting = slices.Grow(d.Waiting, hashes.Len())
	}
	for hash := range hashes.All() {
		grown += d.Add(hash)
	}
	return grown
}

// flushPast gives the sketch registers of its own, if more marks than some number wait.
func (d *Distinct) flushPast(most int) {
	if len(d.Waiting) <= most {
		return
	}
	own := d.Registers.clone()
	for _, mark := range d.Waiting {
		own.add(mark)
	}
	*d = Distinct{Registers: own}
}

// share gives the registers, if any, which then never change.
func (d *Distinct) share() *Registers {
	if d.Registers != nil {
		d.flushPast(maxWaiting)
		d.Registers.shared = true
	}
	return d.Registers
}

// Merge counts all that another has, and gives the most bytes that it comes to take.
func (d *Distinct) Merge(other *Distinct) (grown int) {
	theirs, before := other.share(), d.Exact.Len()
	switch {
	case theirs == nil && d.Registers == nil && before+other.Exact.Len() <= ExactUpTo:
		d.Exact.Merge(&other.Exact)
		return hashBytes * (d.Exact.Len() - before)
	case theirs == nil:
		return d.addAll(&other.Exact)
	case d.Registers == nil:
		grown = registers
		d.use(theirs)
	default:
		d.Registers = d.share().union(theirs)
	}
	d.Waiting = append(d.Waiting, other.Waiting...)
	return grown
}

// Clone gives a copy. Neither sees what is later added to the other.
func (d *Distinct) Clone() Distinct {
	shared := d.share()
	return Distinct{Exact: d.Exact.Clone(), Registers: shared, Waiting: slices.Clip(d.Waiting)}
}

// Count uses Ertl's improved estimator, which needs no table of biases. Its term
// for full registers is left out, since that matters only near 2^64 values.
func (d *Distinct) Count() int64 {
	if d.Registers == nil {
		return int64(d.Exact.Len())
	}
	ranks, sum := d.Registers.countWith(d.Waiting), 0.0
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
