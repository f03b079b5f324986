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

// Mark is what the registers keep of a hash.
type Mark struct {
	At   uint16
	Rank uint8
}

func markOf(hash uint64) Mark {
	hash = max(hash, 1)
	return Mark{uint16(hash >> (64 - precision)), uint8(min(bits.LeadingZeros64(hash<<precision)+1, maxRank))}
}

func (r *Registers) add(m Mark) { r.Ranks[m.At] = max(r.Ranks[m.At], m.Rank) }

func (r *Registers) clone() *Registers { return &Registers{Ranks: slices.Clone(r.Ranks)} }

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

// countWith counts the ranks as if some more marks had been added.
func (r *Registers) countWith(more []Mark) rankCounts {
	counts := r.count()
	var raised [registers]uint8
	// Reading them first lets the cache misses overlap.
	for _, m := range more {
		raised[m.At] = r.Ranks[m.At]
	}
	for _, m := range more {
		counts[raised[m.At]]--
		raised[m.At] = max(raised[m.At], m.Rank)
		counts[raised[m.At]]++
	}
	return counts
}
