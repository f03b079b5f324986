package analytics

import (
	"iter"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/internal/format/window"
	"github.com/fedstreamer/streamer/schemas"
)

const revisionColumn = "revision"

var _ window.Form = (*form)(nil)

// CheckWindows says why the queries cannot run in windows that slide, or that late rows amend.
func (r *Rule) CheckWindows(slides, amends bool) error {
	private := r.plan.Privacy
	switch {
	case amends && private != nil:
		return schemas.BadSetting("rounds.amend_for", "cannot be used with privacy: each amendment would be one more release of the same devices, "+
			"so one late row could spend the budget; raise rounds.grace instead")
	case slides && private != nil && private.MaxParticipations != 0:
		return schemas.BadSetting("privacy.max_participations", "cannot be used with rounds.slide: a row counts in every window that holds it, "+
			"so a device cannot be left out of the later ones")
	}
	for _, q := range r.plan.queries {
		if amends && slices.ContainsFunc(q.emptyTable().Columns, func(column schemas.TableColumn) bool { return column.Name == revisionColumn }) {
			return schemas.BadSetting("rounds.amend_for", "adds the column %s, which the query %s has already; give that one another name with `as`", revisionColumn, q.Name)
		}
	}
	return nil
}

func (f *form) SetWindow(w window.Window) { f.window = &w }

func (f *form) Devices(summary any) iter.Seq[uint64] { return summary.(*accumulator).Devices.All() }

func (f *form) Absorb(earlier, later any) {
	f.merge(earlier.(*accumulator), later.(*accumulator), copyGroup)
}

// Prepend starts from the later summary, since that one is large and copying is faster than merging.
func (f *form) Prepend(pane, later any) any {
	joined := f.Zero()
	f.Absorb(joined, later)
	f.Absorb(joined, pane)
	return joined
}

// frame gives the window that a round's own rows end, with the summary and the devices of all of it.
func (f *form) frame(own *accumulator) (w window.Window, whole *accumulator, devices int) {
	if f.window == nil {
		// Ledgers before version 3 name no window.
		size := f.plan.Window.Milliseconds()
		start := window.FloorDivide(own.Time, size) * size
		return window.Window{Start: start, End: start + size}, own, own.Devices.Len()
	}
	if f.window.Widen == nil {
		return *f.window, own, own.Devices.Len()
	}
	widened, devices := f.window.Widen(f, own)
	whole = widened.(*accumulator)
	if whole.totals != nil {
		whole.Sightings = own.Sightings
	}
	return *f.window, whole, devices
}

func utc(t int64) time.Time { return time.UnixMilli(t).UTC() }

// withRevision adds that column after the window's bounds.
func withRevision(table schemas.Table, revision int64) schemas.Table {
	column := schemas.TableColumn{Name: revisionColumn, Type: schemas.IntCell, Values: slices.Repeat([]any{revision}, len(table.Columns[0].Values))}
	table.Columns = slices.Insert(table.Columns, 2, column)
	return table
}

// taking says how a merge gets a group that only the later side has.
type taking func(*group) *group

func moveGroup(g *group) *group { return g }

func copyGroup(g *group) *group {
	copied := *g
	copied.Devices, copied.Numbers, copied.Texts = g.Devices.Clone(), slices.Clone(g.Numbers), slices.Clone(g.Texts)
	for i := range copied.Numbers {
		n := &copied.Numbers[i]
		n.Buckets, n.Quantiles = slices.Clone(n.Buckets), n.Quantiles.Clone()
	}
	for i := range copied.Texts {
		t := &copied.Texts[i]
		t.Distinct, t.Frequent = t.Distinct.Clone(), t.Frequent.Clone()
	}
	return &copied
}
