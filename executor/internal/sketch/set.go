// Package sketch holds mergeable summaries of a column.
//
// Their results must have the same bits on every CPU, so they use only integers
// and correctly rounded arithmetic. Go does not promise that of math.Log, Exp or
// Pow, and may fuse a product with a sum. That is why each is written here:
//
//   - Quantiles: every mapping of DataDog/sketches-go 1.4.8 places its buckets
//     with such functions.
//   - Distinct: axiomhq/hyperloglog 0.3.0 estimates with math.Log and math.Pow.
//     Its rounded count would differ only rarely, but once stops a recovery.
//   - Frequent needs only integers. It is short, and no library was tried.
//
// This is from reading those two libraries; neither was seen to differ between
// CPUs. Fields are exported for encoding/gob.
package sketch

import (
	"encoding/binary"
	"errors"
	"iter"
	"math/bits"
	"math/rand/v2"
	"slices"
)

// scatter keeps a sender from choosing hashes that pile up in one slot. It
// moves slots only, and never a result.
var scatter = rand.Uint64() | 1

// Slot places a hash in a table whose size is a power of two.
func Slot(hash uint64, size int) int {
	slot, _ := bits.Mul64(hash*scatter, uint64(size))
	return int(slot)
}

// Set is an exact set of 64-bit hashes. The zero Set is empty.
type Set struct {
	// slots holds 0 where it is free, so the hash 0 counts as 1.
	slots []uint64
	count int
}

// Len counts the hashes.
func (s *Set) Len() int { return s.count }

// Add puts a hash in.
func (s *Set) Add(hash uint64) {
	if 2*s.count >= len(s.slots) {
		s.resize(max(8, 2*len(s.slots)))
	}
	s.place(max(hash, 1))
}

func (s *Set) place(hash uint64) {
	for at := Slot(hash, len(s.slots)); s.slots[at] != hash; at = (at + 1) & (len(s.slots) - 1) {
		if s.slots[at] == 0 {
			s.slots[at] = hash
			s.count++
			return
		}
	}
}

func (s *Set) resize(slots int) {
	old := *s
	*s = Set{slots: make([]uint64, slots)}
	s.Merge(&old)
}

// Clone gives a copy that shares no memory.
func (s *Set) Clone() Set { return Set{slots: slices.Clone(s.slots), count: s.count} }

// Merge adds all of another set.
func (s *Set) Merge(other *Set) {
	// Hashes come in slot order, which would pile up in a table that grew on the way.
	if needed := 2 * (s.count + other.count); needed > len(s.slots) {
		s.resize(1 << bits.Len(uint(needed-1)))
	}
	var taken [256]uint64
	for block := range slices.Chunk(other.slots, len(taken)) {
		// Whether a slot is free cannot be predicted, so this takes no branch.
		count := 0
		for _, hash := range block {
			taken[uint8(count)] = hash
			count += int((hash | -hash) >> 63)
		}
		for _, hash := range taken[:count] {
			s.place(hash)
		}
	}
}

// All yields the hashes, in no order.
func (s *Set) All() iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		for _, hash := range s.slots {
			if hash != 0 && !yield(hash) {
				return
			}
		}
	}
}

// GobEncode lists the hashes in order.
func (s Set) GobEncode() ([]byte, error) {
	return binary.Append(nil, binary.LittleEndian, slices.Sorted(s.All()))
}

// GobDecode reads what GobEncode wrote.
func (s *Set) GobDecode(data []byte) error {
	if len(data)%8 != 0 {
		return errors.New("a set of hashes is damaged")
	}
	*s = Set{}
	for hash := range slices.Chunk(data, 8) {
		s.Add(binary.LittleEndian.Uint64(hash))
	}
	return nil
}
