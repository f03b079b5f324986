package cut

import (
	"math/bits"
	"slices"
)

// index finds IDs in a list that is kept elsewhere, for about 10 bytes each. It
// numbers them from 0 as they are added, and removes none.
//
// It is a hash table whose slots come in groups of eight. Most searches are for
// a new ID, and read only one word of tags, which are few enough to stay in cache.
type index struct {
	// tags has a word for each group, filled from its low byte. 0 is a free slot.
	tags    []uint64
	numbers [][groupSize]uint32
	added   int
}

const (
	groupSize = 8
	// cachedGroups is about as many as a core's own cache holds.
	cachedGroups = 1 << 13
	lowBits      = 0x0101010101010101
	highBits     = 0x8080808080808080
)

// reset empties the index, and sizes it so that count IDs fill half.
func (x *index) reset(count int) {
	if groups := 2*count/groupSize + 1; groups <= len(x.tags) && groups >= len(x.tags)/2 {
		clear(x.tags)
	} else {
		x.tags, x.numbers = make([]uint64, groups), make([][groupSize]uint32, groups)
	}
	x.added = 0
}

// room is how many more IDs may be added before searches get long.
func (x *index) room() int { return len(x.tags)*groupSize*3/4 - x.added }

func (x *index) place(id ID) (group int, tag uint64) {
	home, _ := bits.Mul64(id.Hi, uint64(len(x.tags)))
	return int(home), max(id.Lo&0xff, 1)
}

func (x *index) next(group int) int {
	if group+1 == len(x.tags) {
		return 0
	}
	return group + 1
}

func isFull(tags uint64) bool { return tags>>56 != 0 }

func (x *index) add(id ID) {
	group, tag := x.place(id)
	for isFull(x.tags[group]) {
		group = x.next(group)
	}
	slot := uint(bits.Len64(x.tags[group])+7) / 8 % groupSize
	x.tags[group] |= tag << (8 * slot)
	x.numbers[group][slot] = uint32(x.added)
	x.added++
}

func (x *index) addAll(ids IDs) {
	for batch := range slices.Chunk(ids, 64*idSize) {
		if len(x.tags) > cachedGroups {
			x.prefetch(batch)
		}
		for i := range batch.len() {
			x.add(batch.at(i))
		}
	}
}

// prefetch reads the IDs' groups with no branch between, so that the waits for
// memory overlap. The result and the directive keep the reads from being dropped.
//
//go:noinline
func (x *index) prefetch(ids IDs) (sum uint64) {
	for i := range ids.len() {
		group, _ := x.place(ids.at(i))
		sum += x.tags[group] + uint64(x.numbers[group][0])
	}
	return sum
}

// has asks isAt about each number that the ID may have.
func (x *index) has(id ID, isAt func(number int) bool) bool {
	if x.added == 0 {
		return false
	}
	for group, tag := x.place(id); ; group = x.next(group) {
		tags := x.tags[group]
		// This marks each byte that equals the tag, and at times a later one.
		differs := tags ^ tag*lowBits
		for same := (differs - lowBits) &^ differs & highBits; same != 0; same &= same - 1 {
			if slot := bits.TrailingZeros64(same) / 8; uint8(tags>>(8*slot)) != 0 && isAt(int(x.numbers[group][slot])) {
				return true
			}
		}
		if !isFull(tags) {
			return false
		}
	}
}
