package sketch

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/bits"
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
	// maxWaiting hashes beside shared registers are worth a copy of those.
	maxWaiting = 128
)

// Distinct counts hashes: exactly up to ExactUpTo, and then by HyperLogLog.
//
// Sliding windows copy and merge large sketches only to add a few hashes, or to count them once.
// So sketches share registers, which then never change, and put off the work until flatten.
type Distinct struct {
	// Exact has all the hashes, or beside shared registers those that wait to enter them.
	Exact Set
	// Merged, unless nil, is another sketch's registers, which wait to raise these.
	Registers, Merged []uint8
	shared            bool
}

// Add counts a hash, and gives the most bytes that it comes to take.
func (d *Distinct) Add(hash uint64) (grown int) {
	switch {
	case d.Registers == nil:
		before := d.Exact.Len()
		d.Exact.Add(hash)
		grown = hashBytes * (d.Exact.Len() - before)
		if d.Exact.Len() > ExactUpTo {
			d.flatten()
		}
	case d.shared:
		d.Exact.Add(hash)
		if d.Exact.Len() >= maxWaiting {
			d.flatten()
		}
	default:
		enter(d.Registers, hash)
	}
	return grown
}

func enter(into []uint8, hash uint64) {
	hash = max(hash, 1)
	at := hash >> (64 - precision)
	into[at] = max(into[at], uint8(min(bits.LeadingZeros64(hash<<precision)+1, maxRank)))
}

// flatten leaves the sketch with registers of its own, and nothing that waits.
func (d *Distinct) flatten() {
	own := d.Registers
	if own == nil || d.shared {
		own = make([]uint8, registers)
	}
	d.flattenInto(own)
	*d = Distinct{Registers: own}
}

func (d *Distinct) flattenInto(into []uint8) {
	if d.Merged == nil {
		copy(into, d.Registers)
	} else {
		higher((*[registers]uint8)(into), (*[registers]uint8)(d.Registers), (*[registers]uint8)(d.Merged))
	}
	for hash := range d.Exact.All() {
		enter(into, hash)
	}
}

// Merge counts all that another has, and gives the most bytes that it comes to take.
func (d *Distinct) Merge(other *Distinct) (grown int) {
	if other.Registers != nil && d.Registers == nil {
		grown = registers
		d.flatten()
	}
	for _, theirs := range [][]uint8{other.Registers, other.Merged} {
		if theirs == nil {
			continue
		}
		if d.Merged != nil {
			d.flatten()
		}
		d.Merged, other.shared = theirs, true
	}
	if before := d.Exact.Len(); d.Registers == nil && before+other.Exact.Len() <= ExactUpTo {
		d.Exact.Merge(&other.Exact)
		return hashBytes * (d.Exact.Len() - before)
	}
	for hash := range other.Exact.All() {
		grown += d.Add(hash)
	}
	return grown
}

// higher takes the higher of each pair of registers, eight at a time. No rank has a byte's top bit.
func higher(into, first, second *[registers]uint8) {
	const tops = 0x8080808080808080
	for at := 0; at <= registers-8; at += 8 {
		a, b := binary.LittleEndian.Uint64(first[at:at+8]), binary.LittleEndian.Uint64(second[at:at+8])
		atLeast := ((a | tops) - b) & tops
		keep := atLeast - atLeast>>7
		binary.LittleEndian.PutUint64(into[at:at+8], a&keep|b&^keep)
	}
}

// Clone gives a copy. Neither sees what is later added to the other.
func (d *Distinct) Clone() Distinct {
	d.shared = d.Registers != nil
	copied := *d
	copied.Exact = d.Exact.Clone()
	return copied
}

// countRanks searches for one rank after another. The search is vectorized, and a block has few ranks.
func (d *Distinct) countRanks() (ranks [maxRank + 1]float64) {
	var flat [registers]uint8
	d.flattenInto(flat[:])
	for block := range slices.Chunk(flat[:], 2048) {
		for rank, left := 0, len(block); left > 0 && rank <= maxRank; rank++ {
			count := bytes.Count(block, []byte{byte(rank)})
			ranks[rank] += float64(count)
			left -= count
		}
	}
	return ranks
}

// Count uses Ertl's improved estimator, which needs no table of biases. Its term
// for full registers is left out, since that matters only near 2^64 values.
func (d *Distinct) Count() int64 {
	if d.Registers == nil {
		return int64(d.Exact.Len())
	}
	ranks, sum := d.countRanks(), 0.0
	for rank := maxRank; rank >= 1; rank-- {
		sum = float64((sum + ranks[rank]) / 2)
	}
	sum += float64(registers * sigma(ranks[0]/registers))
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
