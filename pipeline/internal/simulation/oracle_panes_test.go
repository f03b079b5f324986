package simulation

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/schemas"
)

// panes is the oracle of sliding and amended windows, as docs/windows.md describes them. The
// ledger tells it only how far an entry read, what closed, and the fates of rows.
type panes struct {
	*windows
	byStart map[int64]*pane
	// newest is the latest arrival of a row that has been read.
	newest time.Time
}

// pane also stands for the window that ends with it.
type pane struct {
	start time.Time
	// taken has every row that was not rejected as it was read.
	taken []*takenRow
	// counted is what later windows hold of it, since the round foldedBy.
	counted  []row
	foldedBy *entry

	// It closed in closedBy, which is nil while it is open, and no sooner than closedAfter.
	closedBy    *entry
	closedAfter time.Time
	// mayBeOver is set once its time for amendments can have ended, and givenUp if retention has ended it.
	mayBeOver, givenUp bool

	// releases counts the window's. The last was in releasedBy, with the rows shown.
	releases   int64
	releasedBy *entry
	shown      []row
	// owed has the rows that its last release must hold.
	owed []row
}

type takenRow struct {
	row
	// fate is empty while it waits.
	fate schemas.Reason
	// readBy took it, and overThen has the windows whose amendments could have ended by then.
	readBy   *entry
	overThen map[*pane]bool
}

func (p *pane) end() time.Time { return p.start.Add(windowLength) }

func (p *pane) waits() bool {
	return slices.ContainsFunc(p.taken, func(r *takenRow) bool { return r.fate == "" })
}

func (p *pane) isOpen() bool { return p.closedBy == nil && p.waits() }

func (o *panes) at(start time.Time) *pane {
	if o.byStart[start.UnixMilli()] == nil {
		o.byStart[start.UnixMilli()] = &pane{start: start}
	}
	return o.byStart[start.UnixMilli()]
}

// inWindow lists the panes of the window that ends with one.
func (o *panes) inWindow(last *pane) []*pane {
	return o.from(last.start.Add(time.Duration(1-o.plan.panes) * windowLength))
}

// from lists a window's length of panes. These end the windows that hold the first.
func (o *panes) from(start time.Time) (all []*pane) {
	for i := range o.plan.panes {
		all = append(all, o.at(start.Add(time.Duration(i)*windowLength)))
	}
	return all
}

func newPanes(a *admission) *panes {
	return &panes{windows: &windows{admission: a}, byStart: map[int64]*pane{}}
}

// checkPanes gives the rows that count in each round.
func (w *world) checkPanes(a *admission, released map[int64]release) [][]row {
	oracle, counted := newPanes(a), make([][]row, 1)
	for _, e := range w.ledger.chain[1:] {
		a.giveUp(e)
		switch {
		case e.Kind == "claim":
			if a.claim(e) {
				oracle = newPanes(a)
			}
		case e.isProgress():
			oracle.next(e, nil)
		default:
			last := oracle.at(e.Stats.WindowStart.Add(time.Duration(w.plan.panes-1) * windowLength))
			oracle.next(e, last)
			counted = append(counted, oracle.checkRelease(e, last, released[e.Round]))
		}
	}
	oracle.checkEnd()
	return counted
}

// next checks the fates of rows. A round is given the last pane of its window.
func (o *panes) next(e *entry, last *pane) {
	claims, closed := o.newAudit(e), e.closedUntil()
	o.require(!closed.Before(o.closed), "%v opens the windows from %v again", e, closed)
	read := o.read(claims)
	for _, r := range read {
		if r.arrived.After(o.newest) {
			o.newest = r.arrived
		}
	}
	o.note("the oracle checks %v by %s, with %+v", e, e.writer.name, e.Windows)
	closing := o.noteClosed(e)
	o.noteTimeOver(e)
	o.noteLost(e)
	for _, r := range read {
		o.place(claims, r)
	}
	for _, r := range o.takeRecovered(claims) {
		p := o.at(r.window())
		p.taken = append(p.taken, &takenRow{row: r, readBy: e})
	}
	if closed.After(o.closed) {
		o.checkClosing(e, closed)
	}
	for _, start := range slices.Sorted(maps.Keys(o.byStart)) {
		p := o.byStart[start]
		o.settle(claims, p, p == last, closing[p])
	}
	o.checkNothingLeft(claims)
	o.previous, o.closed = e, closed
}

func (o *panes) noteClosed(e *entry) map[*pane]bool {
	starts := slices.Clone(e.Windows.Done)
	for _, empty := range e.Windows.Late {
		for start := empty.Start; start < empty.End; start += windowLength.Milliseconds() {
			if p := o.at(time.UnixMilli(start)); p.closedBy == nil && !p.waits() && !slices.Contains(starts, start) {
				starts = append(starts, start)
			}
		}
	}
	closing := map[*pane]bool{}
	for _, start := range starts {
		p := o.at(time.UnixMilli(start))
		o.require(p.closedBy == nil, "%v closes the pane from %v again", e, p.start)
		due := !e.Time.Before(p.end().Add(e.settings.rounds.Grace))
		o.require(due || e.settings.untilEnd || !p.end().After(o.closed), "%v closes the pane from %v early", e, p.start)
		p.closedBy, p.closedAfter, closing[p] = e, o.previous.Time, true
	}
	return closing
}

func (o *panes) noteTimeOver(e *entry) {
	now, amendFor := e.Time, e.settings.rounds.AmendFor
	if o.plan.brokerTime {
		now = o.newest
	}
	for _, p := range o.byStart {
		over := amendFor == 0 || !now.Before(p.closedAfter.Add(amendFor-time.Millisecond)) || !e.closedUntil().Before(p.end().Add(amendFor))
		// Devices may have passed it by that much while it waited for a backlog to be read.
		over = over || (p.closedBy == e && slices.ContainsFunc(e.rejections, p.hasStraggler))
		p.mayBeOver = p.mayBeOver || (p.closedBy != nil && over)
	}
}

func (p *pane) hasStraggler(rejection pipeline.Rejected) bool {
	return rejection.Reason == schemas.ReasonLate && slices.ContainsFunc(p.taken, func(r *takenRow) bool {
		return r.at == position{rejection.Index, rejection.Offset, int64(rejection.Row)}
	})
}

// isOver reports whether a row is surely too late to amend a closed pane.
func (o *panes) isOver(e *entry, p *pane, r row) bool {
	amendFor := e.settings.rounds.AmendFor
	passed := !o.closed.Before(p.end().Add(amendFor)) && !o.closed.Before(p.closedBy.closedUntil().Add(amendFor))
	return amendFor == 0 || passed || (o.plan.brokerTime && r.arrived.After(p.closedBy.Time.Add(amendFor+time.Millisecond)))
}

var lostPane = regexp.MustCompile(`retention removed rows of the time from (\S+), so`)

// noteLost allows a pane's loss only with a rejection that says so, and a record that is gone.
func (o *panes) noteLost(e *entry) {
	for _, rejection := range e.rejections {
		named := lostPane.FindStringSubmatch(rejection.Detail)
		if named == nil {
			continue
		}
		start, err := time.Parse(time.RFC3339Nano, named[1])
		o.must(err)
		p := o.at(start)
		o.require(o.mayLack(e, p), "%v gives up the pane from %v, though its rows are there", e, start)
		p.givenUp = true
		if !strings.Contains(rejection.Detail, "later windows lack") {
			o.counts["amendment that was given up"]++
			continue
		}
		o.counts["pane that was lost"]++
		p.counted = nil
		for _, holder := range o.from(start) {
			holder.givenUp = holder.givenUp || holder.closedBy != nil && holder.closedBy != e
			holder.owed = slices.DeleteFunc(holder.owed, func(r row) bool { return r.window().Equal(start) })
		}
	}
}

// mayLack reports whether a record is gone that has a row of a pane.
func (o *panes) mayLack(e *entry, p *pane) bool {
	for partition, before := range e.lost {
		for _, r := range o.fleet.log[partition][:before] {
			if slices.ContainsFunc(r.rows, func(u update) bool { return u.window().Equal(p.start) }) {
				return true
			}
		}
	}
	return false
}

// place judges a row as it is first read.
func (o *panes) place(claims *audit, r row) {
	if r.time.IsZero() {
		o.demand(claims, r, r.flaw)
		return
	}
	e, p, reason := claims.entry, o.at(r.window()), claims.rejected[r.at]
	closedBefore := p.closedBy != nil && p.closedBy != e
	switch {
	case closedBefore && o.isOver(e, p, r), reason == schemas.ReasonLate && (p.mayBeOver || p.givenUp):
		o.demand(claims, r, schemas.ReasonLate)
		if e.settings.rounds.AmendFor > 0 {
			o.counts["row too late to amend"]++
		}
	case p.closedBy != nil && reason == schemas.ReasonLate && o.isEarly(claims, r):
		o.demand(claims, r, schemas.ReasonLate)
	case reason == schemas.ReasonLate && !closedBefore && hasSlowClock(e, r):
		o.demand(claims, r, schemas.ReasonLate)
	case o.isEarly(claims, r):
		o.demand(claims, r, schemas.ReasonEarly)
	default:
		o.require(!closedBefore || reason != schemas.ReasonLate, "%v rejects %+v as late, though it is in time to amend", e, r)
		over := map[*pane]bool{}
		for _, holder := range o.from(p.start) {
			over[holder] = holder.mayBeOver
		}
		p.taken, o.heard = append(p.taken, &takenRow{row: r, readBy: e, overThen: over}), append(o.heard, r)
	}
}

// settle checks the fates that an entry gives a pane's rows. The last pane of its window leaves
// none waiting. Any other may have been found to have no row that counts.
func (o *panes) settle(claims *audit, p *pane, isLast, closing bool) {
	e := claims.entry
	winners, folded := map[string]position{}, false
	for _, r := range p.taken {
		if claims.admitted[r.at] {
			o.require(isLast, "%v counts %+v, which is not in its last pane", e, r.row)
			winners[o.resendKey(r.update)], folded = r.at, true
		}
	}
	var counted []row
	for _, r := range p.taken {
		fated := claims.admitted[r.at] || claims.rejected[r.at] != ""
		winner, found := winners[o.resendKey(r.update)]
		resent := r.id != "" && found && (winner.Partition != r.at.Partition || winner.Offset != r.at.Offset)
		switch {
		case r.fate != "" && r.fate != admitted:
			o.require(!fated, "%v judges %+v again, which was %s", e, r.row, r.fate)
			continue
		case !fated && r.fate == "" && closing && o.expired(e, r.row):
			r.fate = schemas.ReasonExpired
			o.counts["row that expired"]++
			continue
		case !fated && r.fate == admitted && !folded:
			continue
		case !fated && r.fate == "" && (p.givenUp || !isLast) && (!closing || r.readBy == e):
			continue
		}
		o.require(p.closedBy != nil, "%v judges %+v, whose pane is open", e, r.row)
		want := o.ownFate(e, r.row)
		if resent {
			want = schemas.ReasonDuplicate
		}
		if closing && claims.rejected[r.at] == schemas.ReasonLate && o.mayHaveStraggled(e, r.row) {
			want = schemas.ReasonLate
		}
		first := r.fate == ""
		r.fate = o.demand(claims, r.row, want)
		if r.fate == admitted {
			counted = append(counted, r.row)
		}
		if r.fate == admitted && first {
			o.owe(e, p, r)
		}
		if resent && !closing {
			o.counts["resend in an amendment"]++
		}
	}
	if folded {
		p.counted, p.foldedBy = counted, e
	}
}

// owe notes which windows must come to hold a row that counts. One that had closed
// may lack it only if it could no longer be amended.
func (o *panes) owe(e *entry, p *pane, r *takenRow) {
	for _, holder := range o.from(p.start) {
		over := holder.mayBeOver
		if p.closedBy != e && holder.closedBy != nil {
			// The row was late, so it is in time for the windows that it was in time for then.
			over = r.overThen[holder] || holder.closedBy.settings.rounds.AmendFor == 0
		}
		if holder == p || !over {
			holder.owed = append(holder.owed, r.row)
		}
	}
}

// checkRelease gives the rows of a round's window.
func (o *panes) checkRelease(e *entry, last *pane, r release) (rows []row) {
	o.require(last.closedBy != nil, "round %d releases the window up to %v, and leaves it open", e.Round, last.end())
	for _, p := range o.inWindow(last) {
		rows = append(rows, p.counted...)
		if p.isOpen() {
			o.require(o.mayHaveOpenedBehind(p.start), "round %d lacks the pane from %v, whose rows came in order", e.Round, p.start)
			o.counts["window released before its history"]++
		}
	}
	o.require(len(rows) > 0, "round %d has no rows", e.Round)
	o.require(last.releases == 0 || !last.givenUp, "round %d amends a window that has lost rows", e.Round)
	for _, earlier := range last.shown {
		o.require(holds(rows, earlier), "round %d lacks %+v, which revision %d had", e.Round, earlier, last.releases-1)
	}
	o.require((e.Cause == "late_rows") == (last.closedBy != e) || last.releases == 0 && e.Cause == "late_rows", "round %d has the cause %s", e.Round, e.Cause)
	o.checkRevision(e, last, r)
	o.checkCostAndResult(e, rows, r)
	o.countRelease(e, last)
	last.releases, last.releasedBy, last.shown = last.releases+1, e, rows
	o.lastRound = e
	return rows
}

// holds takes a resend for its original.
func holds(rows []row, wanted row) bool {
	return slices.ContainsFunc(rows, func(r row) bool {
		return r.is(wanted) || (r.id != "" && r.id == wanted.id && r.time.Equal(wanted.time) && slices.Equal(r.values, wanted.values))
	})
}

func (o *panes) checkRevision(e *entry, last *pane, r release) {
	var want any
	if e.settings.rounds.AmendFor > 0 || last.releases > 0 {
		want = last.releases
	}
	o.require(r.leaf("stats/revision") == want, "round %d has the revision %v, not %v", e.Round, r.leaf("stats/revision"), want)
	columns := columnsOf(r)
	for i, end := range columns["window_end"] {
		o.require(end.(time.Time).Equal(last.end()), "round %d has a window that ends at %v, not %v", e.Round, end, last.end())
		o.require(want == nil && columns["revision"] == nil || columns["revision"][i] == want, "round %d has the revisions %v, not %v", e.Round, columns["revision"], want)
	}
}

func (o *panes) countRelease(e *entry, last *pane) {
	slides, amends, onWorkers := o.plan.panes > 1, last.releases > 0, o.plan.workers > 0
	events := map[string]bool{
		"window":                                 true,
		"sliding window":                         slides,
		"sliding window with an empty last pane": len(last.counted) == 0,
		"window after a later one":               !amends && e.Stats.WindowStart.Before(o.lastRound.Stats.WindowStart),
		"amendment":                              amends,
		"second amendment":                       last.releases > 1,
		"amendment of a sliding window":          amends && slides,
		"amendment for an earlier pane":          amends && last.foldedBy != e,
		"amendment on workers":                   amends && onWorkers,
		"amendment in another term":              amends && last.releasedBy.writer != e.writer,
		"amendment under another amend_for":      amends && last.releasedBy.settings.rounds.AmendFor != e.settings.rounds.AmendFor,
	}
	for _, p := range o.inWindow(last) {
		if len(p.counted) == 0 || p.foldedBy == e {
			continue
		}
		anew := p.foldedBy.writer != e.writer
		events["pane carried into another term"] = anew
		events["pane carried from its copy"] = anew && e.deleted.lacksAny(p.counted)
		events["pane carried to other queries"] = p.foldedBy.settings.showsMax != e.settings.showsMax
		events["pane carried on workers"] = onWorkers
		events["private window of several panes"] = o.plan.private
	}
	for event, happened := range events {
		if happened {
			o.counts[event]++
		}
	}
}

// checkEnd demands that no late row still waits, and that each window's last release is whole.
// Until the input ends, the pane of a fast clock may stay open, and keep later windows waiting.
func (o *panes) checkEnd() {
	for _, start := range slices.Sorted(maps.Keys(o.byStart)) {
		p := o.byStart[start]
		held := p.closedBy == nil && slices.ContainsFunc(o.inWindow(p), (*pane).isOpen)
		if p.givenUp || (held && !o.inputEnded) {
			continue
		}
		o.require(!p.waits(), "rows of the pane from %v still wait at the end", p.start)
		for _, r := range p.owed {
			o.require(p.releases > 0, "the window up to %v holds %+v, and is never released", p.end(), r)
			o.require(holds(p.shown, r), "the window up to %v is never amended with %+v", p.end(), r)
		}
	}
}
