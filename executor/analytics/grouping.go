package analytics

import (
	"math/bits"
	"slices"

	"github.com/fedstreamer/streamer/executor/internal/sketch"
)

// grouping is one query's groups in a lane, without privacy.
//
// Past max_groups it keeps only the keys whose hashes start with Level zero bits.
// That choice does not depend on order or lanes, so a group that stays has all
// its rows. Before that, a device with more than its share pays; see share.go.
type grouping struct {
	Groups []*group
	Level  int
	// Levels has a higher level for the keys of each device that had too many.
	Levels map[uint64]int
	// Spent counts the bytes that each device's rows have taken, and Overdrawn has
	// the devices that may take no more.
	Spent     map[uint64]int64
	Overdrawn map[uint64]bool
	// Unshared is set under arithmetic version 1. Founded then counts the groups in
	// which each device had the first row.
	Unshared bool
	Founded  map[uint64]int
	// Selected counts the rows that met the conditions.
	Selected int64

	// slots is an open-addressed index of Groups.
	slots []*group
}

func (s *grouping) add(q *query, b *batch) {
	rows := b.selected(q)
	s.Selected += int64(len(rows))
	devices := b.texts[clientSlot].hashes
	kept, groups := rows[:0], b.groups[:0]
	for _, row := range rows {
		hash, device := b.keyHash(q, row), s.owner(devices[row])
		g := s.find(hash, func(key string) bool { return b.hasKey(q, row, key) })
		if (g == nil || q.sketches) && len(s.Overdrawn) > 0 && s.Overdrawn[device] {
			continue
		}
		if g == nil {
			if g = s.create(q, hash, b.keyOf(q, row), devices[row]); g == nil {
				continue
			}
		}
		if g.Owner != device {
			g.Owner = 0
		}
		if q.sketches {
			// Charging row by row keeps the result apart from where records end.
			s.charge(q, device, g.sketch(q, b, row, device))
		}
		g.Rows++
		if g.Devices.Len() < q.MinClients {
			g.Devices.Add(devices[row])
		}
		kept, groups = append(kept, row), append(groups, g)
	}
	for at := range q.measures {
		q.measures[at].add(at, &b.numbers[q.measures[at].slot], kept, groups)
	}
	b.groups = groups
}

func (s *grouping) find(hash uint64, isKey func(string) bool) *group {
	if len(s.slots) == 0 {
		return nil
	}
	for at := sketch.Slot(hash, len(s.slots)); ; at = (at + 1) & (len(s.slots) - 1) {
		if g := s.slots[at]; g == nil || (g.Hash == hash && isKey(g.Key)) {
			return g
		}
	}
}

// create starts a group, unless a limit forbids it.
func (s *grouping) create(q *query, hash uint64, key []byte, device uint64) *group {
	owner := s.owner(device)
	if !s.keeps(hash, owner) || (s.Unshared && !s.found(q, device)) {
		return nil
	}
	s.charge(q, owner, q.groupBytes()+len(key))
	g := q.newGroup(hash, string(key))
	g.Owner = owner
	s.insert(q, g)
	return g
}

func (s *grouping) level(owner uint64) int { return max(s.Level, s.Levels[owner]) }

func (s *grouping) keeps(hash, owner uint64) bool { return bits.LeadingZeros64(hash) >= s.level(owner) }

func (s *grouping) insert(q *query, g *group) {
	s.Groups = append(s.Groups, g)
	if 4*len(s.Groups) > len(s.slots) {
		s.index()
	} else {
		s.place(g)
	}
	s.trim(q, s.room(q))
}

// trim drops groups until at most a number of them are left.
func (s *grouping) trim(q *query, most int) {
	for len(s.Groups) > most {
		if device := s.greediest(q, len(s.Groups)-q.MaxGroups); device != 0 {
			s.raise(device, s.level(device)+1)
		} else {
			s.Level++
		}
		s.prune()
	}
}

// prune drops the groups that the levels no longer keep.
func (s *grouping) prune() {
	s.Groups = slices.DeleteFunc(s.Groups, func(g *group) bool { return !s.keeps(g.Hash, g.Owner) })
	s.index()
}

func (s *grouping) index() {
	s.slots = make([]*group, 1<<bits.Len(uint(4*len(s.Groups)+32)))
	for _, g := range s.Groups {
		s.place(g)
	}
}

func (s *grouping) place(g *group) {
	at := sketch.Slot(g.Hash, len(s.slots))
	for s.slots[at] != nil {
		at = (at + 1) & (len(s.slots) - 1)
	}
	s.slots[at] = g
}

func (s *grouping) merge(q *query, later *grouping, take taking) {
	s.Selected += later.Selected
	s.Level = max(s.Level, later.Level)
	for device, level := range later.Levels {
		s.raise(device, level)
	}
	s.prune()
	for _, g := range later.Groups {
		s.mergeGroup(q, g, take)
	}
}

// mergeGroup charges a device again for a group that is its own, since its share is for all lanes together.
func (s *grouping) mergeGroup(q *query, g *group, take taking) {
	earlier := s.find(g.Hash, func(key string) bool { return key == g.Key })
	switch {
	case s.Overdrawn[g.Owner] && (earlier == nil || q.sketches):
	case earlier != nil:
		s.charge(q, g.Owner, earlier.merge(q, g))
	case s.keeps(g.Hash, g.Owner):
		s.charge(q, g.Owner, q.groupBytes()+len(g.Key)+g.Sketched)
		s.insert(q, take(g))
	}
}

// report gives the groups to release, and counts what stays out.
func (s *grouping) report(q *query) (shown []*group, stats map[string]any) {
	s.trim(q, q.MaxGroups)
	dropped := s.Selected
	for _, g := range s.Groups {
		dropped -= g.Rows
		if g.Devices.Len() >= q.MinClients {
			shown = append(shown, g)
		}
	}
	slices.SortFunc(shown, func(a, b *group) int { return compareKeys(a.Key, b.Key) })
	return shown, map[string]any{"groups": int64(len(shown)), "hidden_groups": int64(len(s.Groups) - len(shown)), "dropped_rows": dropped}
}
