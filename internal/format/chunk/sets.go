package chunk

import (
	"container/list"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"iter"

	"github.com/fedstreamer/streamer/internal/kernels"
	"github.com/fedstreamer/streamer/internal/system/spool"
)

// Identity is the same for the chunks of one value, given their record's key.
// Ledgers store it, so it must never change.
func (i Info) Identity(key []byte) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %d %q %q", i.Count, i.CRC, i.ID, key))
	return hex.EncodeToString(sum[:12])
}

// Set is the chunks of one value that have come so far.
type Set[Name comparable, Notes any] struct {
	Name  Name
	Count int
	Size  int64
	// Offsets maps a chunk's index to where it is.
	Offsets map[int]int64
	// Notes is whatever else the reader keeps about the value.
	Notes Notes
}

// Complete reports whether every chunk has come.
func (s *Set[Name, Notes]) Complete() bool { return len(s.Offsets) == s.Count }

// InOrder lists the offsets of a complete set, by index.
func (s *Set[Name, Notes]) InOrder() []int64 {
	offsets := make([]int64, s.Count)
	for index, offset := range s.Offsets {
		offsets[index-1] = offset
	}
	return offsets
}

// Sets sorts chunks that interleave, repeat or come out of order into their
// values. The zero Sets is empty.
type Sets[Name comparable, Notes any] struct {
	byName map[Name]*list.Element
	// byActivity starts with the set that has been silent longest.
	byActivity list.List
	chunks     int
}

// Len counts the sets.
func (s *Sets[Name, Notes]) Len() int { return len(s.byName) }

// Chunks counts the chunks of all the sets.
func (s *Sets[Name, Notes]) Chunks() int { return s.chunks }

// Insert adds a set whose name is new, as the one heard from last.
func (s *Sets[Name, Notes]) Insert(set *Set[Name, Notes]) {
	if s.byName == nil {
		s.byName = map[Name]*list.Element{}
	}
	s.byName[set.Name] = s.byActivity.PushBack(set)
	s.chunks += len(set.Offsets)
}

// Add notes a chunk and gives its set. Of a repeated chunk, the first copy counts.
func (s *Sets[Name, Notes]) Add(name Name, info Info, offset int64, size int) (set *Set[Name, Notes], repeated bool) {
	if s.byName[name] == nil {
		s.Insert(&Set[Name, Notes]{Name: name, Count: info.Count, Offsets: map[int]int64{}})
	}
	element := s.byName[name]
	s.byActivity.MoveToBack(element)
	set = element.Value.(*Set[Name, Notes])
	if _, repeated = set.Offsets[info.Index]; !repeated {
		set.Offsets[info.Index] = offset
		set.Size += int64(size)
		s.chunks++
	}
	return set, repeated
}

// Remove forgets a set that is there.
func (s *Sets[Name, Notes]) Remove(set *Set[Name, Notes]) {
	s.byActivity.Remove(s.byName[set.Name])
	delete(s.byName, set.Name)
	s.chunks -= len(set.Offsets)
}

// QuietestFirst starts with the set that has been silent longest. The loop may
// remove the set that it is given.
func (s *Sets[Name, Notes]) QuietestFirst() iter.Seq[*Set[Name, Notes]] {
	return s.walk(s.byActivity.Front(), (*list.Element).Next)
}

// LatestFirst is QuietestFirst in reverse.
func (s *Sets[Name, Notes]) LatestFirst() iter.Seq[*Set[Name, Notes]] {
	return s.walk(s.byActivity.Back(), (*list.Element).Prev)
}

func (*Sets[Name, Notes]) walk(first *list.Element, step func(*list.Element) *list.Element) iter.Seq[*Set[Name, Notes]] {
	return func(yield func(*Set[Name, Notes]) bool) {
		for next := first; next != nil; {
			set := next.Value.(*Set[Name, Notes])
			next = step(next)
			if !yield(set) {
				return
			}
		}
	}
}

// Join fills whole with count chunks, which it asks for from 0 up, and gives the
// Checksum of what it copied.
func Join(whole []byte, count int, read func(i int) ([]byte, error)) (sum uint32, err error) {
	rest := whole
	for i := range count {
		part, err := read(i)
		if err != nil {
			return 0, err
		}
		part = part[:min(len(part), len(rest))]
		if len(whole) > spool.HeapLimit {
			sum = kernels.CopyAndChecksum(rest[:len(part)], part, sum)
		} else {
			// A small value is better left in the cache.
			copy(rest, part)
			sum = Extend(sum, part)
		}
		rest = rest[len(part):]
	}
	return sum, nil
}
