package analytics

import (
	"cmp"
	"slices"

	"github.com/fedstreamer/streamer/internal/format/window"
)

// running keeps the totals of a private sliding window as panes enter and leave it. A device's
// bounds hold across the window, so merging panes would go through all its devices each time.
// The totals are integers, so taking a row out again is exact.
type running []*runningQuery

type runningQuery struct {
	*query
	// devices has each one's groups, by rank. The first few count.
	devices map[string][]heldGroup
	totals  totals
}

// heldGroup has what all panes have kept of a device's rows in a group, by draw. The first few count.
type heldGroup struct {
	rankedKey
	rows []heldRow
}

type heldRow struct {
	drawnRow
	pane int64
}

func byDrawThenPane(a, b heldRow) int {
	return cmp.Or(cmp.Compare(a.Draw, b.Draw), cmp.Compare(a.pane, b.pane))
}

func (f *form) NewRunning() window.Running {
	if !f.plan.isPrivate() {
		return nil
	}
	var r running
	for _, q := range f.plan.queries {
		r = append(r, &runningQuery{q, map[string][]heldGroup{}, totals{}})
	}
	return r
}

func (r running) Enter(start int64, summary any) { r.change(start, summary, (*runningQuery).enter) }
func (r running) Leave(start int64, summary any) { r.change(start, summary, (*runningQuery).leave) }

func (r running) change(pane int64, summary any, edit func(q *runningQuery, own []heldGroup, s *packedSample, pane int64) []heldGroup) {
	for i, samples := range summary.(*accumulator).pack(r) {
		q := r[i]
		for at := range samples {
			s := &samples[at]
			own := edit(q, q.devices[s.device], s, pane)
			if len(own) == 0 {
				delete(q.devices, s.device)
			} else {
				// This replaces the key too, so it keeps no old pane's memory.
				q.devices[s.device] = own
			}
		}
	}
}

func findGroup(own []heldGroup, key rankedKey) (at int, found bool) {
	return slices.BinarySearchFunc(own, key, heldGroup.compare)
}

func (q *runningQuery) enter(own []heldGroup, s *packedSample, pane int64) []heldGroup {
	at, found := findGroup(own, s.group)
	if !found {
		own = slices.Insert(own, at, heldGroup{rankedKey: s.group})
	}
	g, rows := &own[at], s.rows
	// A key is a part of its pane's memory, so an old one would keep that from being freed.
	g.Key = s.group.Key
	if at >= q.GroupsPerClient {
		g.insert(rows, pane)
		return own
	}
	if !found {
		q.count(g, 1)
		if len(own) > q.GroupsPerClient {
			q.count(&own[q.GroupsPerClient], -1)
		}
	}
	q.displace(g, rows, pane, 1)
	g.insert(rows, pane)
	return own
}

func (q *runningQuery) leave(own []heldGroup, s *packedSample, pane int64) []heldGroup {
	at, _ := findGroup(own, s.group)
	g, rows := &own[at], s.rows
	counts := at < q.GroupsPerClient
	g.remove(rows, pane)
	if counts {
		q.displace(g, rows, pane, -1)
	}
	if len(g.rows) > 0 {
		return own
	}
	if counts {
		q.count(g, -1)
		if len(own) > q.GroupsPerClient {
			q.count(&own[q.GroupsPerClient], 1)
		}
	}
	return slices.Delete(own, at, at+1)
}

// count adds a device and its rows to a group's totals, or with a sign of -1 takes them out.
func (q *runningQuery) count(g *heldGroup, sign int64) {
	cells := q.totals.of(q.query, g.Key)
	for _, row := range g.rows[:min(len(g.rows), q.RowsPerGroup)] {
		q.layout.addRow(cells, row.Values, sign)
	}
	cells[devicesCell] += sign
	if cells[devicesCell] == 0 {
		delete(q.totals, g.Key)
	}
}

// displace counts those of a pane's rows that would be among a group's first, in place of as many
// of the others. A sign of -1 undoes that. The group does not hold the pane's rows.
func (q *runningQuery) displace(g *heldGroup, rows []drawnRow, pane, sign int64) {
	cells := q.totals[g.Key]
	for i, row := range rows {
		last := q.RowsPerGroup - 1 - i
		if last < len(g.rows) {
			if byDrawThenPane(g.rows[last], heldRow{row, pane}) < 0 {
				return
			}
			q.layout.addRow(cells, g.rows[last].Values, -sign)
		}
		q.layout.addRow(cells, row.Values, sign)
	}
}

// insert merges from the back, so that each held row moves once.
func (g *heldGroup) insert(rows []drawnRow, pane int64) {
	end := len(g.rows)
	g.rows = slices.Grow(g.rows, len(rows))[:end+len(rows)]
	for i, row := range slices.Backward(rows) {
		at, _ := slices.BinarySearchFunc(g.rows[:end], heldRow{row, pane}, byDrawThenPane)
		copy(g.rows[at+i+1:], g.rows[at:end])
		g.rows[at+i], end = heldRow{row, pane}, at
	}
}

func (g *heldGroup) remove(rows []drawnRow, pane int64) {
	kept, rest := 0, g.rows
	for _, row := range rows {
		at, _ := slices.BinarySearchFunc(rest, heldRow{row, pane}, byDrawThenPane)
		kept += copy(g.rows[kept:], rest[:at])
		rest = rest[at+1:]
	}
	g.rows = slices.Delete(g.rows, kept, len(g.rows)-len(rest))
}

// Summary is valid until the next change.
func (r running) Summary() any {
	a := new(accumulator)
	for _, q := range r {
		a.totals = append(a.totals, q.totals)
	}
	return a
}
