package sketch

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"slices"
	"weak"
)

// Registers are HyperLogLog's. Once shared they never change, so what follows from them is remembered.
type Registers struct {
	Ranks  []uint8
	shared bool
	counts *rankCounts
	// joined is the last union, which was with partner. They are weak so that they hold no memory.
	partner, joined weak.Pointer[Registers]
}

// rankCounts says how many registers have each rank.
type rankCounts [maxRank + 1]int32

func place(hash uint64) (at uint16, rank uint8) {
	hash = max(hash, 1)
	return uint16(hash >> (64 - precision)), uint8(min(bits.LeadingZeros64(hash<<precision)+1, maxRank))
}

func (r *Registers) add(hash uint64) {
	at, rank := place(hash)
	r.Ranks[at] = max(r.Ranks[at], rank)
}

// clone gives empty registers for nil.
func (r *Registers) clone() *Registers {
	if r == nil {
		return &Registers{Ranks: make([]uint8, registers)}
	}
	return &Registers{Ranks: slices.Clone(r.Ranks)}
}

// union takes the higher of each pair of shared registers, eight at a time. No rank has a byte's top bit.
func (r *Registers) union(other *Registers) *Registers {
	if joined := r.joined.Value(); joined != nil && r.partner.Value() == other {
		return joined
	}
	const tops = 0x8080808080808080
	joined := r.clone()
	own, theirs := (*[registers]uint8)(joined.Ranks), (*[registers]uint8)(other.Ranks)
	for at := 0; at <= registers-8; at += 8 {
		a, b := binary.LittleEndian.Uint64(own[at:at+8]), binary.LittleEndian.Uint64(theirs[at:at+8])
		atLeast := ((a | tops) - b) & tops
		keep := atLeast - atLeast>>7
		binary.LittleEndian.PutUint64(own[at:at+8], a&keep|b&^keep)
	}
	joined.shared, r.partner, r.joined = true, weak.Make(other), weak.Make(joined)
	return joined
}

// count searches for one rank after another. The search is vectorized, and a block has few ranks.
func (r *Registers) count() rankCounts {
	if r.counts != nil {
		return *r.counts
	}
	var counts rankCounts
	for block := range slices.Chunk(r.Ranks, 2048) {
		for rank, left := 0, len(block); left > 0 && rank <= maxRank; rank++ {
			count := bytes.Count(block, []byte{byte(rank)})
			counts[rank] += int32(count)
			left -= count
		}
	}
	if r.shared {
		r.counts = new(counts)
	}
	return counts
}

// countWith counts the ranks as if some more hashes had been added.
func (r *Registers) countWith(more *Set) rankCounts {
	counts := r.count()
	var raised [registers]uint8
	for hash := range more.All() {
		at, rank := place(hash)
		before := max(r.Ranks[at], raised[at])
		raised[at] = max(before, rank)
		counts[before]--
		counts[raised[at]]++
	}
	return counts
}
