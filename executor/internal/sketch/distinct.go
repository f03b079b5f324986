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
)

// Distinct counts hashes: exactly up to ExactUpTo, and then by HyperLogLog.
type Distinct struct {
	Exact     Set
	Registers []uint8
}

// Add counts a hash, and gives the most bytes that it comes to take.
func (d *Distinct) Add(hash uint64) (grown int) {
	if d.Registers != nil {
		hash = max(hash, 1)
		at := hash >> (64 - precision)
		d.Registers[at] = max(d.Registers[at], uint8(min(bits.LeadingZeros64(hash<<precision)+1, maxRank)))
		return 0
	}
	before := d.Exact.Len()
	d.Exact.Add(hash)
	grown = hashBytes * (d.Exact.Len() - before)
	if d.Exact.Len() > ExactUpTo {
		d.useRegisters()
	}
	return grown
}

func (d *Distinct) useRegisters() {
	d.Registers = make([]uint8, registers)
	for hash := range d.Exact.All() {
		d.Add(hash)
	}
	d.Exact = Set{}
}

// Merge counts all that another has, and gives the most bytes that it comes to take.
func (d *Distinct) Merge(other *Distinct) (grown int) {
	if other.Registers != nil && d.Registers == nil {
		grown = registers
		d.useRegisters()
	}
	raise(d.Registers, other.Registers)
	if before := d.Exact.Len(); d.Registers == nil && before+other.Exact.Len() <= ExactUpTo {
		d.Exact.Merge(&other.Exact)
		return hashBytes * (d.Exact.Len() - before)
	}
	for hash := range other.Exact.All() {
		grown += d.Add(hash)
	}
	return grown
}

// raise takes the higher of each pair of registers, eight at a time. No rank has a byte's top bit.
func raise(own, other []uint8) {
	const tops = 0x8080808080808080
	for at := 0; at < len(other); at += 8 {
		a, b := binary.LittleEndian.Uint64(own[at:]), binary.LittleEndian.Uint64(other[at:])
		atLeast := ((a | tops) - b) & tops
		keep := atLeast - atLeast>>7
		binary.LittleEndian.PutUint64(own[at:], a&keep|b&^keep)
	}
}

// Clone gives a copy that shares no memory.
func (d *Distinct) Clone() Distinct {
	return Distinct{Exact: d.Exact.Clone(), Registers: slices.Clone(d.Registers)}
}

// countRanks searches for one rank after another. The search is vectorized, and a block has few ranks.
func (d *Distinct) countRanks() (ranks [maxRank + 1]float64) {
	for block := range slices.Chunk(d.Registers, 4096) {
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
