package analytics

import (
	"cmp"
	"slices"
	"sort"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/window"
)

// running keeps the totals of a private sliding window as panes enter and leave it. A device's
// bounds hold across the window, so merging panes would go through all its devices each time.
// The totals are integers, so taking a device's part out again is exact.
type running struct {
	plan    *plan
	queries []runningQuery
}

type runningQuery struct {
	// devices has each one's contributions, by rank and then by pane.
	devices map[string][]paneContribution
	totals  map[string]*total
}

type paneContribution struct {
	*contribution
	pane int64
}

func (f *form) NewRunning() window.Running {
	if f.plan.Privacy == nil {
		return nil
	}
	r := &running{plan: f.plan}
	for range f.plan.queries {
		r.queries = append(r.queries, runningQuery{map[string][]paneContribution{}, map[string]*total{}})
	}
	return r
}

func (r *running) Enter(start int64, summary any) {
	r.change(start, summary, func(own []paneContribution, at int, part paneContribution) []paneContribution {
		return slices.Insert(own, at, part)
	})
}

func (r *running) Leave(start int64, summary any) {
	r.change(start, summary, func(own []paneContribution, at int, _ paneContribution) []paneContribution {
		return slices.Delete(own, at, at+1)
	})
}

func (r *running) change(start int64, summary any, edit func(own []paneContribution, at int, part paneContribution) []paneContribution) {
	for i, q := range r.plan.queries {
		state := r.queries[i]
		for device, parts := range summary.(*accumulator).Contributions[i] {
			own := state.devices[device]
			state.count(q, own, -1)
			for j := range parts {
				part := paneContribution{&parts[j], start}
				at, _ := slices.BinarySearchFunc(own, part, byRankThenPane)
				own = edit(own, at, part)
			}
			state.count(q, own, 1)
			if len(own) == 0 {
				delete(state.devices, device)
			} else {
				state.devices[device] = own
			}
		}
	}
}

func byRankThenPane(a, b paneContribution) int {
	if a.Rank != b.Rank {
		return cmp.Compare(a.Rank, b.Rank)
	}
	return cmp.Or(strings.Compare(a.Key, b.Key), cmp.Compare(a.pane, b.pane))
}

// count adds a device's first rows in its groups of lowest rank, or with a sign of -1 takes them out.
func (s runningQuery) count(q *query, own []paneContribution, sign int64) {
	for groups := 0; groups < q.GroupsPerClient && len(own) > 0; groups++ {
		key := own[0].Key
		t := s.totals[key]
		if t == nil {
			t = q.newTotal(key)
			s.totals[key] = t
		}
		end := sort.Search(len(own), func(i int) bool { return own[i].Key != key })
		for i, left := 0, q.RowsPerGroup; i < end && left > 0; i++ {
			rows := min(own[i].Rows, left)
			t.addRows(q, rows, own[i].Values, sign)
			left -= rows
		}
		t.devices += sign
		if t.devices == 0 {
			delete(s.totals, key)
		}
		own = own[end:]
	}
}

// Summary copies the totals, since noise is added in place.
func (r *running) Summary() any {
	a := new(accumulator)
	for i, q := range r.plan.queries {
		var copied []*total
		for _, t := range r.queries[i].totals {
			if t.devices >= int64(q.MinClients) {
				copied = append(copied, &total{copyGroup(t.group), t.devices, slices.Clone(t.quanta)})
			}
		}
		slices.SortFunc(copied, byKey)
		a.totals = append(a.totals, copied)
	}
	return a
}
