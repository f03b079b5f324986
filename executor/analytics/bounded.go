package analytics

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/fedstreamer/streamer/schemas"
)

const (
	maxGroupsPerClient = 1000
	maxRowsPerGroup    = 100_000
	// leastBound and greatestBound keep sensitivities within what noise can cover.
	leastBound, greatestBound = 1e-50, 1e50
)

func (q *query) checkUnbounded() error {
	switch {
	case q.GroupsPerClient != 0:
		return schemas.BadSetting("groups_per_client", "applies only with privacy")
	case q.RowsPerGroup != 0:
		return schemas.BadSetting("rows_per_group", "applies only with privacy")
	case len(q.Clamp) > 0:
		return schemas.BadSetting("clamp", "applies only with privacy; `where` can leave values out")
	}
	return nil
}

func (q *query) checkBounds() error {
	if q.GroupsPerClient < 1 || q.GroupsPerClient > maxGroupsPerClient {
		return schemas.BadSetting("groups_per_client", "must be from 1 to %d", maxGroupsPerClient)
	}
	if q.RowsPerGroup < 1 || q.RowsPerGroup > maxRowsPerGroup {
		return schemas.BadSetting("rows_per_group", "must be from 1 to %d", maxRowsPerGroup)
	}
	for i, clamp := range q.Clamp {
		clamped := q.clampedBy(clamp.Column)
		if len(clamped) == 0 {
			return schemas.BadSetting(fmt.Sprintf("clamp[%d].column", i), "%q has no sum or mean in select", clamp.Column)
		}
		if !(clamp.Min < clamp.Max && clamp.bound() >= leastBound && clamp.bound() <= greatestBound) {
			return schemas.BadSetting(fmt.Sprintf("clamp[%d].max", i), "must be above min, and the larger in size must be from %g to %g", leastBound, greatestBound)
		}
		for _, m := range clamped {
			if m.clamp != nil {
				return schemas.BadSetting(fmt.Sprintf("clamp[%d].column", i), "%q is listed twice", m.column)
			}
			m.clamp = &clamp
		}
	}
	for _, m := range q.measures {
		if m.sum && m.clamp == nil {
			return schemas.BadSetting("clamp", "a private sum or mean needs the range of its values, as in [{column: %q, min: 0, max: 100}]", m.column)
		}
	}
	return nil
}

// clampedBy gives the summed measures that a name stands for: a column, an expression or an `as` name.
func (q *query) clampedBy(name string) (clamped []*measure) {
	unspaced := func(text string) string { return strings.Join(strings.Fields(text), "") }
	exact := func(m *measure) bool { return m.column == name || slices.Contains(m.aliases, name) }
	respaced := func(m *measure) bool { return unspaced(m.column) == unspaced(name) }
	for _, matches := range []func(*measure) bool{exact, respaced} {
		for at := range q.measures {
			if m := &q.measures[at]; m.sum && matches(m) {
				clamped = append(clamped, m)
			}
		}
		if clamped != nil {
			break
		}
	}
	return clamped
}

func (r Range) bound() float64 { return max(math.Abs(r.Min), math.Abs(r.Max)) }

// contributions holds what each device may add to a private query. A device may
// write to several lanes, so nothing is summed until they have all merged. What is
// kept of a device depends on its own rows alone.
type contributions map[string][]contribution

// contribution is a device's first rows in one group. A device keeps those with
// the lowest Rank, in order. Rank is a hash, so it favours no group and no time.
type contribution struct {
	Rank uint64
	Key  string
	Rows int
	// Values has each row's measures, with NaN for one that does not count.
	Values []float64
}

func (c contributions) add(q *query, b *batch) {
	for _, row := range b.selected(q) {
		// The id itself is the key, since two devices must never share a bound.
		device, _ := b.texts[clientSlot].At(int(row))
		part := c.open(q, device, mix(b.texts[clientSlot].hashes[row], b.keyHash(q, row)), b.keyOf(q, row))
		if part == nil || part.Rows == q.RowsPerGroup {
			continue
		}
		part.Rows++
		for _, m := range q.measures {
			x := b.numbers[m.slot].values[row]
			if b.numbers[m.slot].null[row] || !(math.Abs(x) <= largest) {
				x = math.NaN()
			}
			part.Values = append(part.Values, x)
		}
	}
}

// open finds or makes a device's contribution to a group. It gives nil if the
// device has enough groups of lower rank.
func (c contributions) open(q *query, device []byte, rank uint64, key []byte) *contribution {
	own := c[string(device)]
	at, found := slices.BinarySearchFunc(own, rank, func(part contribution, rank uint64) int {
		if part.Rank != rank || part.Key == string(key) {
			return cmp.Compare(part.Rank, rank)
		}
		return strings.Compare(part.Key, string(key))
	})
	if at >= q.GroupsPerClient {
		return nil
	}
	if !found {
		own = slices.Insert(own[:min(len(own), q.GroupsPerClient-1)], at, contribution{Rank: rank, Key: string(key)})
		c[string(device)] = own
	}
	return &own[at]
}

func (c contributions) merge(q *query, later contributions) {
	for device, parts := range later {
		for _, from := range parts {
			if part := c.open(q, []byte(device), from.Rank, []byte(from.Key)); part != nil {
				rows := min(from.Rows, q.RowsPerGroup-part.Rows)
				part.Rows, part.Values = part.Rows+rows, append(part.Values, from.Values[:rows*len(q.measures)]...)
			}
		}
	}
}
