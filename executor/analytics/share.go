package analytics

import "math"

// A device has a share of a query's groups and of its memory. Past either, its rows
// are dropped and not rejected, since a worker's checks cannot depend on other rows.

const (
	// A device may always have max_groups/groupShares groups that no other has rows in.
	groupShares = 8
	// A device's memory is that of max_groups groups with keys of
	// ordinaryKey bytes, and sketchAllowance more.
	ordinaryKey     = 32
	sketchAllowance = 16 << 20
)

// groupBytes is about what a new group takes, beside its key. Results depend on it,
// so it is not measured and changes only with executor.ArithmeticVersion.
func (q *query) groupBytes() int {
	size := 256 + 192*len(q.measures) + 128*len(q.tallies)
	for i := range q.measures {
		size += 8 * len(q.measures[i].edges)
	}
	return size
}

// owner is the number under which a device has its share, or 0 if it has none.
func (s *grouping) owner(device uint64) uint64 {
	if s.Unshared {
		return 0
	}
	return max(device, 1)
}

// charge counts bytes against a device's share of the memory.
func (s *grouping) charge(q *query, owner uint64, bytes int) {
	if bytes == 0 || owner == 0 {
		return
	}
	if s.Spent == nil {
		s.Spent, s.Overdrawn = map[uint64]int64{}, map[uint64]bool{}
	}
	spent := s.Spent[owner] + int64(bytes)
	s.Spent[owner] = spent
	if spent > sketchAllowance && spent > sketchAllowance+int64(q.MaxGroups)*int64(q.groupBytes()+ordinaryKey) {
		s.Overdrawn[owner] = true
	}
}

// room is the most groups that are held before the window's end. With twice
// max_groups, a device that fills it has more than all others that would have fitted.
func (s *grouping) room(q *query) int {
	if s.Unshared {
		return q.MaxGroups
	}
	return 2 * q.MaxGroups
}

// greediest gives the device that pays for an excess of groups, or 0 if all must. It is
// the one that has sent the most keys of its own among those past their shares, or else
// among those whose own keys are the whole excess.
func (s *grouping) greediest(q *query, excess int) uint64 {
	owned := map[uint64]int{}
	for _, g := range s.Groups {
		if g.Owner != 0 {
			owned[g.Owner]++
		}
	}
	overdraws := func(device uint64) bool {
		return owned[device] > max(q.MaxGroups/groupShares, 1) || s.Levels[device] > s.Level
	}
	if device := s.mostKeys(owned, overdraws); device != 0 {
		return device
	}
	return s.mostKeys(owned, func(device uint64) bool { return owned[device] >= excess })
}

func (s *grouping) mostKeys(owned map[uint64]int, among func(device uint64) bool) (greediest uint64) {
	most := 0.0
	for device, groups := range owned {
		// Each level has halved the device's keys.
		sent := math.Ldexp(float64(groups), s.level(device))
		if among(device) && (sent > most || (sent == most && device < greediest)) {
			greediest, most = device, sent
		}
	}
	return greediest
}

func (s *grouping) raise(device uint64, level int) {
	if s.Levels == nil {
		s.Levels = map[uint64]int{}
	}
	s.Levels[device] = max(s.Levels[device], level)
}

// found counts a new group under arithmetic version 1, whose only share was half
// of max_groups, and only if groups could be hidden.
func (s *grouping) found(q *query, device uint64) (allowed bool) {
	if q.MinClients > 1 && 2*s.Founded[device] >= q.MaxGroups {
		return false
	}
	if s.Founded == nil {
		s.Founded = map[uint64]int{}
	}
	s.Founded[device]++
	return true
}
