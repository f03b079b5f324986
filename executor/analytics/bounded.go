package analytics

import (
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
	case len(q.Keys) > 0:
		return schemas.BadSetting("keys", "applies only with privacy; `where` can leave groups out")
	case q.StandardErrors:
		return schemas.BadSetting("standard_errors", "applies only with privacy, whose noise they measure")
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
			return schemas.BadSetting(fmt.Sprintf("clamp[%d].column", i), "%q has no sum, mean, variance or quantile in select", clamp.Column)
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
		if m.needsClamp() && m.clamp == nil {
			return schemas.BadSetting("clamp", "a private sum, mean, variance or quantile needs the range of its values, as in [{column: %q, min: 0, max: 100}]", m.column)
		}
	}
	return nil
}

// clampedBy gives the measures with a range that a name stands for: a column, an expression or an `as` name.
func (q *query) clampedBy(name string) (clamped []*measure) {
	unspaced := func(text string) string { return strings.Join(strings.Fields(text), "") }
	exact := func(m *measure) bool { return m.column == name || slices.Contains(m.aliases, name) }
	respaced := func(m *measure) bool { return unspaced(m.column) == unspaced(name) }
	for _, matches := range []func(*measure) bool{exact, respaced} {
		for at := range q.measures {
			if m := &q.measures[at]; m.needsClamp() && matches(m) {
				clamped = append(clamped, m)
			}
		}
		if clamped != nil {
			break
		}
	}
	return clamped
}

func (m *measure) needsClamp() bool { return m.sum || m.quantile }

func (r Range) bound() float64 { return max(math.Abs(r.Min), math.Abs(r.Max)) }
