package simulation

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/schemas"
)

// windows is the oracle of analytics. It takes from the ledger how far each round
// read and up to when windows had closed, and checks that they might close.
type windows struct {
	*admission
	// pending holds the rows that wait for their window, and heard all that ever did.
	pending, heard []row
	// closed is the time that windows have closed up to, and shut has the starts of
	// those that take no more rows.
	closed time.Time
	shut   map[int64]bool
}

func (u update) window() time.Time { return u.time.Truncate(windowLength) }

// checkWindows gives the rows that count in each round.
func (w *world) checkWindows(a *admission, released map[int64]release) [][]row {
	oracle, counted := &windows{admission: a, shut: map[int64]bool{}}, make([][]row, 1)
	for _, e := range w.ledger.chain[1:] {
		rows := oracle.next(e)
		if e.Kind != "round" {
			continue
		}
		oracle.checkCostAndResult(e, rows, released[e.Round])
		w.counts["window"]++
		w.counts["row in a window"] += len(rows)
		counted = append(counted, rows)
	}
	return counted
}

func (o *windows) next(e *entry) (counted []row) {
	o.giveUp(e)
	if e.Kind == "claim" {
		if o.claim(e) {
			*o = windows{admission: o.admission, shut: map[int64]bool{}}
		}
		return nil
	}
	claims, closed := o.newAudit(e), e.closedUntil()
	o.require(!closed.Before(o.closed), "%v opens the windows from %v again", e, closed)
	read := o.read(claims)
	for i, r := range read {
		o.place(claims, r)
		if i > 0 && read[i-1].at.Partition == r.at.Partition && !r.time.IsZero() && r.window().Before(read[i-1].window()) {
			o.counts["row out of order"]++
			if read[i-1].at.Offset == r.at.Offset {
				o.counts["record in several windows"]++
			}
		}
	}
	if closed.After(o.closed) {
		o.checkClosing(e, closed)
	}
	var settled []row
	o.pending = slices.DeleteFunc(o.pending, func(r row) bool {
		if !e.settles(r.window()) {
			return false
		}
		settled = append(settled, r)
		return true
	})
	counted = o.settle(claims, append(settled, o.takeRecovered(claims)...))
	o.checkNothingLeft(claims)
	o.previous, o.closed = e, closed
	o.noteShut(e)
	if e.isProgress() {
		o.counts["progress in a window"]++
		return nil
	}
	start := e.Stats.WindowStart
	o.require(len(counted) > 0, "round %d has no rows", e.Round)
	o.require(e.settles(start), "round %d releases the window from %v, and leaves it open", e.Round, start)
	if start.Before(o.lastRound.Stats.WindowStart) {
		o.counts["window after a later one"]++
		o.require(o.mayHaveOpenedBehind(start), "round %d releases the window from %v after a later one, though its rows came first", e.Round, start)
	}
	o.lastRound = e
	return counted
}

// mayPrecede reports whether a row can have been read before another.
func (r row) mayPrecede(other row) bool {
	return r.at.Partition != other.at.Partition || r.at.before(other.at)
}

// mayHaveOpenedBehind reports whether a later window's row can have been read before all of a window's.
func (o *windows) mayHaveOpenedBehind(start time.Time) bool {
	return slices.ContainsFunc(o.heard, func(later row) bool {
		return later.window().After(start) && !slices.ContainsFunc(o.heard, func(r row) bool { return r.window().Equal(start) && !later.mayPrecede(r) })
	})
}

// noteShut demands that a window closes once, and that one which closes by itself is over.
func (o *windows) noteShut(e *entry) {
	for _, start := range e.Windows.Done {
		o.require(!o.shut[start], "%v closes the window from %d again", e, start)
		end := time.UnixMilli(start).Add(windowLength)
		o.require(!end.After(o.closed) || !e.Time.Before(end.Add(e.settings.rounds.Grace)), "%v closes the window from %d early", e, start)
		o.shut[start] = true
	}
	for _, lull := range e.Windows.Late {
		o.require(o.shut[lull.Start-windowLength.Milliseconds()] && o.shut[lull.End], "%v closes %v, which is not between closed windows", e, lull)
		for start := lull.Start; start < lull.End; start += windowLength.Milliseconds() {
			o.shut[start] = o.shut[start] || !slices.ContainsFunc(o.pending, func(r row) bool { return r.window().UnixMilli() == start })
		}
	}
}

// mayBeLate reports whether an entry closes a row's window with no release, or its
// device may have a slow clock.
func (o *windows) mayBeLate(e *entry, r row) bool {
	unreleased := e.settles(r.window()) && !r.window().Equal(e.Stats.WindowStart)
	inLull := func(lull period) bool { return lull.Start <= r.time.UnixMilli() && r.time.UnixMilli() < lull.End }
	return unreleased || slices.ContainsFunc(e.Windows.Late, inLull) || hasSlowClock(e, r)
}

func hasSlowClock(e *entry, r row) bool {
	return r.window().Add(windowLength).Before(r.arrived) && slices.ContainsFunc(e.rejections, func(rejection pipeline.Rejected) bool {
		return rejection.ClientID == r.client && strings.Contains(rejection.Detail, "same distance behind")
	})
}

// mayHaveStraggled reports whether devices can have passed a row's window, and its time for
// amendments, while it waited for the backlog to be read.
func (o *windows) mayHaveStraggled(e *entry, r row) bool {
	rules := e.settings.rounds
	earlier := func(other row) bool { return other.mayPrecede(r) }
	return o.devicesPast(r.window().Add(windowLength+rules.Grace+rules.AmendFor), earlier) >= rules.Min
}

// isEarly reports whether a row must be rejected as early, or may be and is.
func (o *windows) isEarly(claims *audit, r row) bool {
	tooFarAhead := func(now time.Time) bool { return r.window().Sub(now) > windowsAhead*windowLength }
	judged := claims.Time
	if o.plan.brokerTime {
		judged = r.arrived
	}
	return tooFarAhead(judged.Add(time.Millisecond)) || (claims.rejected[r.at] == schemas.ReasonEarly && tooFarAhead(r.arrived.Add(-time.Millisecond)))
}

// devicesPast counts the devices that have sent a time in some rows.
func (o *windows) devicesPast(t time.Time, among func(row) bool) int {
	devices := map[string]bool{}
	for _, r := range o.heard {
		if among(r) && !r.time.Before(t) {
			devices[r.client] = true
		}
	}
	return len(devices)
}

func anyPartition(int32) bool { return true }

// closedUntil is the zero time while no window has closed.
func (e *entry) closedUntil() time.Time {
	if e.Windows.Closed == math.MinInt64 {
		return time.Time{}
	}
	return time.UnixMilli(e.Windows.Closed)
}

// settles reports whether an entry gives a window's rows their fates. One in which no
// row counted makes no round, and is settled by the next entry.
func (e *entry) settles(window time.Time) bool {
	return slices.Contains(e.Windows.Done, window.UnixMilli())
}

// place judges a row as it is first read.
func (o *windows) place(claims *audit, r row) {
	switch reason := claims.rejected[r.at]; {
	case r.time.IsZero():
		o.demand(claims, r, r.flaw)
	case o.shut[r.window().UnixMilli()]:
		o.demand(claims, r, schemas.ReasonLate)
	case reason == schemas.ReasonLate && o.mayBeLate(claims.entry, r):
		o.demand(claims, r, schemas.ReasonLate)
	case o.isEarly(claims, r):
		o.demand(claims, r, schemas.ReasonEarly)
	default:
		o.pending, o.heard = append(o.pending, r), append(o.heard, r)
	}
}

// takeRecovered gives the skipped rows that have a fate after all. A worker may
// still hold their records when their window is folded.
func (o *windows) takeRecovered(claims *audit) (rows []row) {
	o.skippedRows = slices.DeleteFunc(o.skippedRows, func(r row) bool {
		recovered := o.plan.workers > 0 && (claims.admitted[r.at] || claims.rejected[r.at] != "")
		if recovered {
			rows = append(rows, r)
		}
		return recovered
	})
	return rows
}

// settle demands the fates of the rows whose windows a round has closed.
func (o *windows) settle(claims *audit, rows []row) (counted []row) {
	type batch struct {
		client, id string
		window     int64
	}
	batchOf := func(r row) batch { return batch{r.client, r.id, r.window().UnixMilli()} }
	winners := map[batch]position{}
	for _, r := range rows {
		if _, found := winners[batchOf(r)]; !found && r.id != "" && claims.admitted[r.at] {
			winners[batchOf(r)] = r.at
		}
	}
	for _, r := range rows {
		if !claims.admitted[r.at] && claims.rejected[r.at] == "" && o.expired(claims.entry, r) {
			o.counts["row that expired"]++
			continue
		}
		want := o.ownFate(claims.entry, r)
		if winner, found := winners[batchOf(r)]; found && (winner.Partition != r.at.Partition || winner.Offset != r.at.Offset) {
			want = schemas.ReasonDuplicate
		}
		if claims.rejected[r.at] == schemas.ReasonLate && o.mayHaveStraggled(claims.entry, r) {
			want = schemas.ReasonLate
		}
		if o.demand(claims, r, want) == admitted {
			o.require(r.window().Equal(claims.Stats.WindowStart), "%v counts %+v in the window from %v", claims, r, claims.Stats.WindowStart)
			counted = append(counted, r)
		}
	}
	return counted
}

// expired reports whether a row is gone, and a rejection names its record.
func (o *windows) expired(e *entry, r row) bool {
	return e.lost.lacks(r) && slices.ContainsFunc(e.rejections, func(rejection pipeline.Rejected) bool {
		first, last := rejection.Offset, rejection.Offset
		// A chunked value's rejection has no range.
		_, _ = fmt.Sscanf(rejection.Detail, "retention removed offsets %d to %d", &first, &last)
		return rejection.Reason == schemas.ReasonExpired && rejection.Index == r.at.Partition && first <= r.at.Offset && r.at.Offset <= last
	})
}

// checkClosing demands a cause for closing every window that ends by some time.
func (o *windows) checkClosing(e *entry, end time.Time) {
	rules, due := e.settings.rounds, end.Add(e.settings.rounds.Grace)
	passed := func(on func(partition int32) bool) bool {
		return o.devicesPast(due, func(r row) bool { return on(r.at.Partition) }) >= rules.Min
	}
	fits := map[string]bool{
		"watermark": !e.Time.Before(due) && passed(anyPartition),
		"deadline":  !e.Time.Before(due) && !e.settings.untilEnd,
		"end":       !e.Time.Before(end.Add(-windowLength)) && e.settings.untilEnd,
	}
	if e.isProgress() || (o.plan.panes > 0 && !e.Stats.WindowStart.Add(rules.Window).Equal(end)) || e.Cause == "late_rows" {
		// It names no cause, or that of another window, so any will do.
		o.require(slices.Contains(slices.Collect(maps.Values(fits)), true), "%v closed windows up to %v under %+v", e, end, rules)
	} else {
		o.require(fits[e.Cause], "%v closed windows up to %v by %q under %+v", e, end, e.Cause, rules)
		o.counts["window closed by "+e.Cause]++
	}
	if e.settings.untilEnd {
		return
	}
	for _, known := range o.previous.Resume.Cursors {
		unread := o.fleet.log[known.Partition][e.cursor(known.Partition).Offset:]
		o.require(len(unread) == 0 || !unread[0].arrived.Before(due) || passed(func(partition int32) bool { return partition == known.Partition }),
			"%v closed windows that partition %d had not passed", e, known.Partition)
	}
}

func devicesOf(rows []row) map[string]int {
	devices := map[string]int{}
	for _, r := range rows {
		devices[r.client]++
	}
	return devices
}

func columnsOf(r release) map[string][]any {
	columns := map[string][]any{}
	for _, column := range r.leaf("metrics/q").(schemas.Table).Columns {
		columns[column.Name] = column.Values
	}
	return columns
}

func (o *windows) checkCostAndResult(e *entry, rows []row, r release) {
	shows := true
	if e.settings.period > 0 {
		shows = o.account.periods.charge(e, rows, r)
	} else {
		o.account.charge(e, rows, r)
	}
	if shows {
		o.checkResult(e, rows, r)
	}
}

// checkClients allows for a private window's noise, which has a thousandth of the release's cost.
func (o *windows) checkClients(e *entry, devices int, r release) {
	tooFew, slack := o.plan.private && devices <= e.settings.minClients, math.Round(farOut*e.settings.noise*math.Sqrt(1000))
	if e.settings.laplace {
		// That has a hundredth of the cost, and passes 23 times its scale as rarely.
		slack = math.Round(23 * e.settings.noise * 100)
	}
	if tooFew {
		devices, slack = 0, 0
	}
	shown, found := r.leaf("stats/clients").(int64)
	o.require(found && math.Abs(float64(shown)-float64(devices)) <= slack && tooFew == (r.leaf("stats/skipped") == "too_few_clients"),
		"round %d should show %d devices, but released %v", e.Round, devices, r.leaves)
	o.countIf(shown != int64(devices), "noised count of devices")
}

// checkResult computes the query of settings.analytics.
func (o *windows) checkResult(e *entry, rows []row, r release) {
	o.checkClients(e, len(devicesOf(rows)), r)
	got := columnsOf(r)
	var shown []any
	for _, region := range regions {
		group := slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return r.region != region || r.hasTextForValue() })
		devices, fewest := devicesOf(group), e.settings.minClients
		count, sum, highest := len(group), 0.0, math.Inf(-1)
		for _, r := range group {
			sum += r.values[0]
			highest = max(highest, r.values[0])
		}
		if o.plan.private {
			// The noised number of devices must be above min_clients.
			fewest, count = fewest+1, 0
			for sent := range maps.Values(devices) {
				count += min(sent, rowsPerGroup)
			}
		}
		if len(devices) < fewest {
			o.counts["hidden group"] += min(len(group), 1)
			continue
		}
		shown = append(shown, region)
		at := slices.Index(got["region"], any(region))
		o.require(at >= 0 && got["count"][at] == int64(count) && got["window_start"][at].(time.Time).Equal(e.Stats.WindowStart),
			"round %d released %v, and the oracle has %d rows for the %s", e.Round, got, count, region)
		o.require(!e.settings.showsMax || got["v_max"][at] == highest, "round %d released %v, and the oracle has the maximum %v", e.Round, got, highest)
		// Which of a device's rows a private sum keeps depends on the partitions, so only its bound is known.
		gotSum := got["v_sum"][at].(float64)
		o.require(near(sum, gotSum) != o.plan.private && (!o.plan.private || math.Abs(gotSum) < float64(count+1)),
			"round %d released %v, and the oracle has the exact sum %v for the %s", e.Round, got, sum, region)
	}
	o.require(slices.Equal(shown, got["region"]), "round %d released %v, and the oracle has the groups %v", e.Round, got, shown)
}

// period is in Unix milliseconds.
type period struct{ Start, End int64 }
