package simulation

import (
	"fmt"
	"maps"
	"math"
	"slices"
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
	// closed is the time before which every row is late.
	closed time.Time
}

func (u update) window() time.Time { return u.time.Truncate(windowLength) }

// checkWindows gives the rows that count in each round.
func (w *world) checkWindows(a *admission, released map[int64]release) [][]row {
	oracle, counted := &windows{admission: a}, make([][]row, 1)
	for _, e := range w.ledger.chain[1:] {
		rows := oracle.next(e)
		if e.Kind != "round" {
			continue
		}
		oracle.account.charge(e, rows, released[e.Round])
		oracle.checkResult(e, rows, released[e.Round])
		w.counts["window"]++
		w.counts["row in a window"] += len(rows)
		counted = append(counted, rows)
	}
	return counted
}

func (o *windows) next(e *entry) (counted []row) {
	if e.Kind == "claim" {
		if o.claim(e) {
			*o = windows{admission: o.admission}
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
	if e.isProgress() {
		o.counts["progress in a window"]++
		return nil
	}
	start := e.Stats.WindowStart
	o.require(len(counted) > 0, "round %d has no rows", e.Round)
	o.require(start.After(o.lastRound.Stats.WindowStart), "round %d releases the window from %v after a later one, or again", e.Round, start)
	o.require(start.Before(closed), "round %d releases the window from %v with windows closed up to %v", e.Round, start, closed)
	o.lastRound = e
	return counted
}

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
	if e.isProgress() {
		return window.Before(e.closedUntil()) && slices.Contains(e.Windows.Done, window.UnixMilli())
	}
	return !window.After(e.Stats.WindowStart)
}

// place judges a row as it is first read.
func (o *windows) place(claims *audit, r row) {
	tooFarAhead := func(now time.Time) bool { return r.window().Sub(now) > windowsAhead*windowLength }
	lateBefore, judged := claims.Stats.WindowStart, claims.Time
	if claims.isProgress() {
		lateBefore = claims.closedUntil()
	}
	if o.plan.brokerTime {
		judged = r.arrived
	}
	switch reason := claims.rejected[r.at]; {
	case r.time.IsZero():
		o.demand(claims, r, r.flaw)
	case r.window().Before(o.closed):
		o.demand(claims, r, schemas.ReasonLate)
	case reason == schemas.ReasonLate && r.window().Before(lateBefore):
		// Its window closed during this round, with no row that counted.
		o.demand(claims, r, schemas.ReasonLate)
	case tooFarAhead(judged.Add(time.Millisecond)), reason == schemas.ReasonEarly && tooFarAhead(r.arrived.Add(-time.Millisecond)):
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
		if o.demand(claims, r, want) == admitted {
			o.require(r.window().Equal(claims.Stats.WindowStart), "%v counts %+v in the window from %v", claims, r, claims.Stats.WindowStart)
			counted = append(counted, r)
		}
	}
	return counted
}

// expired reports whether a row is gone, and a rejection names its record.
func (o *windows) expired(e *entry, r row) bool {
	return e.deleted.lacks(r) && slices.ContainsFunc(e.rejections, func(rejection pipeline.Rejected) bool {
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
		devices := map[string]bool{}
		for _, r := range o.heard {
			if on(r.at.Partition) && !r.time.Before(due) {
				devices[r.client] = true
			}
		}
		return len(devices) >= rules.Min
	}
	fits := map[string]bool{
		"watermark": !e.Time.Before(due) && passed(func(int32) bool { return true }),
		"deadline":  !e.Time.Before(due) && !e.settings.untilEnd,
		"end":       !e.Time.Before(end.Add(-windowLength)) && e.settings.untilEnd,
	}
	if e.isProgress() {
		// It names no cause, so any will do.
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

// checkResult computes the query of settings.analytics.
func (o *windows) checkResult(e *entry, rows []row, r release) {
	o.require(r.leaf("stats/clients") == int64(len(devicesOf(rows))), "round %d has the rows %v, but released %v", e.Round, rows, r.leaves)
	got := map[string][]any{}
	for _, column := range r.leaf("metrics/q").(schemas.Table).Columns {
		got[column.Name] = column.Values
	}
	var shown []any
	for _, region := range regions {
		group := slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return r.region != region })
		devices, fewest := devicesOf(group), e.settings.minClients
		count, sum := len(group), 0.0
		for _, r := range group {
			sum += r.values[0]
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
		o.require(at >= 0 && got["count"][at] == int64(count) && got["window_start"][at].(time.Time).Equal(group[0].window()),
			"round %d released %v, and the oracle has %d rows for the %s", e.Round, got, count, region)
		// Which of a device's rows a private sum keeps depends on the partitions, so only its bound is known.
		gotSum := got["v_sum"][at].(float64)
		o.require(near(sum, gotSum) != o.plan.private && (!o.plan.private || math.Abs(gotSum) < float64(count+1)),
			"round %d released %v, and the oracle has the exact sum %v for the %s", e.Round, got, sum, region)
	}
	o.require(slices.Equal(shown, got["region"]), "round %d released %v, and the oracle has the groups %v", e.Round, got, shown)
}
