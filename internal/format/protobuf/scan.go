package protobuf

import (
	"errors"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/fedstreamer/streamer/internal/format/cell"
)

// An empty message takes two bytes whatever its type declares, and lists that are
// interleaved are scanned once each. So work is counted, in fields met or declared.
const (
	freeSteps    = 1 << 15
	stepsPerByte = 32
)

// maxDepth bounds the nesting of the messages that are read.
const maxDepth = 64

// maxMerged bounds the copies of messages that a record holds in several pieces.
const maxMerged = 16 << 20

var (
	errDamaged     = errors.New("the Protobuf data is damaged or cut short")
	errManySteps   = cell.TooLarge("the Protobuf data takes more than %d steps and %d for each byte", freeSteps, stepsPerByte)
	errDeepNesting = cell.TooLarge("the Protobuf data is nested more than %d deep", maxDepth)
	errMerged      = cell.TooLarge("the Protobuf data has more than %d MiB in messages that come in pieces", maxMerged>>20)
)

// slot is what a message's data holds of one field.
type slot struct {
	count int
	last  written
	// from and to bound the stretch of the data that has the field.
	from, to int
}

// scanner finds the fields of messages. After its first failure it finds no more.
type scanner struct {
	// slots has those of each message that is open, one after the other.
	slots []slot
	// chosen has, for each oneof of the message being scanned, its field's index plus 1.
	chosen               []int
	steps, merged, depth int
	err                  error
}

func (s *scanner) reset(size int) {
	*s = scanner{slots: s.slots[:0], chosen: s.chosen, steps: freeSteps + stepsPerByte*size}
}

func (s *scanner) fail(err error) {
	if s.err == nil {
		s.err = err
	}
}

func (s *scanner) spend(steps int) {
	s.steps -= steps
	if s.steps < 0 {
		s.fail(errManySteps)
	}
}

// next reads the field at the start of some data, and gives its size.
func (s *scanner) next(data []byte, value *written) (number protowire.Number, size int) {
	s.spend(1)
	number, wireType, tagSize := protowire.ConsumeTag(data)
	if tagSize > 0 {
		size = value.consume(number, wireType, data[tagSize:])
	}
	if tagSize < 0 || size < 0 {
		s.fail(errDamaged)
		return 0, len(data)
	}
	if wireType == protowire.StartGroupType {
		// A group states no length, so all of it has been scanned.
		s.spend(size)
	}
	return number, tagSize + size
}

// open gives a slot for each of a message's fields, valid until the matching close.
func (s *scanner) open(m *Message, data []byte) []slot {
	s.depth++
	if s.depth > maxDepth {
		s.fail(errDeepNesting)
	}
	s.spend(len(m.fields))
	// If the slots move, the outer messages go on with the old ones.
	first := len(s.slots)
	s.slots = slices.Grow(s.slots, len(m.fields))[:first+len(m.fields)]
	slots := s.slots[first:]
	clear(slots)
	s.chosen = append(s.chosen[:0], make([]int, m.oneofs)...)
	var value written
	for at := 0; at < len(data) && s.err == nil; {
		number, size := s.next(data[at:], &value)
		if i := m.indexOf(number); i >= 0 {
			s.choose(m.fields[i].oneof, i, slots)
			slot := &slots[i]
			if slot.count == 0 {
				slot.from = at
			}
			slot.count, slot.to = slot.count+1, at+size
			// Copying the struct whole would stall on the narrower stores that have just filled it.
			slot.last.wireType, slot.last.bits, slot.last.data = value.wireType, value.bits, value.data
		}
		at += size
	}
	return slots
}

// choose drops the field that a oneof had before.
func (s *scanner) choose(oneof, index int, slots []slot) {
	if oneof < 0 {
		return
	}
	if before := s.chosen[oneof] - 1; before >= 0 && before != index {
		slots[before] = slot{}
	}
	s.chosen[oneof] = index + 1
}

func (s *scanner) close(m *Message) {
	s.depth--
	s.slots = s.slots[:len(s.slots)-len(m.fields)]
}

// each visits every value that a message's data has for a field.
func (s *scanner) each(f *field, found *slot, data []byte, visit func(written)) {
	var value written
	for data = data[found.from:found.to]; len(data) > 0 && s.err == nil; {
		number, size := s.next(data, &value)
		if number == f.number {
			visit(value)
		}
		data = data[size:]
	}
}

// merge gives the value of a field that is no list. The last one written counts, except
// that the pieces of a message are joined.
func (s *scanner) merge(f *field, found *slot, data []byte) *written {
	if f.message == nil || found.count == 1 {
		return &found.last
	}
	s.spend((found.to - found.from) / 8)
	s.merged += found.to - found.from
	if s.merged > maxMerged {
		s.fail(errMerged)
	}
	whole := &written{wireType: found.last.wireType}
	s.each(f, found, data, func(piece written) {
		if piece.wireType == whole.wireType {
			whole.data = append(whole.data, piece.data...)
		}
	})
	return whole
}
