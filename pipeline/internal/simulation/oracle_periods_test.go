package simulation

import (
	"slices"
	"time"
)

// detailedPeriods is how many of the periods that were charged last know each device.
const detailedPeriods = 4

// periods is the oracle of a budget that renews, as docs/privacy.md describes it.
type periods struct {
	*world
	// charged has the most recent last.
	charged []*periodAccount
	// spentUntil is the end of the last period in which a window showed nothing.
	spentUntil int64
}

type periodAccount struct {
	period
	*account
	// by is the process that charged it last.
	by *process
}

func periodAround(t time.Time, length time.Duration) period {
	start := t.UnixMilli() - t.UnixMilli()%length.Milliseconds()
	return period{start, start + length.Milliseconds()}
}

// of gives a period's account, and what the periods of other lengths that overlap it have cost.
func (o *periods) of(p period) (own *periodAccount, others float64) {
	own = &periodAccount{period: p, account: blankAccount(o.world)}
	for _, a := range o.charged {
		if a.period == p {
			own = a
		} else if a.Start < p.End && p.Start < a.End {
			others += a.most()
		}
	}
	return own, others
}

func (o *periods) atCap(s settings, r row) bool {
	own, _ := o.of(periodAround(r.time, s.period))
	capped := own.atCap(s, r.client)
	cappedBefore := slices.ContainsFunc(o.charged, func(a *periodAccount) bool { return a.End == own.Start && a.atCap(s, r.client) })
	o.countIf(cappedBefore && !capped, "cap that was renewed")
	return capped
}

// touchedBy lists the periods that a round's window has any part in.
func touchedBy(e *entry) []period {
	start, s := e.Stats.WindowStart, e.settings
	// No window is longer than a period.
	return slices.Compact([]period{periodAround(start, s.period), periodAround(start.Add(s.rounds.Window-time.Millisecond), s.period)})
}

func (o *periods) canPay(p period, s settings, devices map[string]int) bool {
	own, others := o.of(p)
	most := own.most()
	if s.maxParticipations == 0 {
		most += s.cost()
	}
	for client := range devices {
		most = max(most, own.everyone+own.costs[client]+s.cost())
	}
	return most+others <= s.allowance
}

func (o *periods) add(p period, e *entry, devices map[string]int) {
	own, _ := o.of(p)
	own.addIndependent(e.settings, devices)
	own.by = e.writer
	o.charged = append(slices.DeleteFunc(o.charged, func(a *periodAccount) bool { return a == own }), own)
	for _, old := range o.charged[:max(0, len(o.charged)-detailedPeriods)] {
		old.everyone = old.most()
		clear(old.costs)
		clear(old.rounds)
	}
}

// charge reports whether a window shows its result, which it must if its periods can all pay for it.
func (o *periods) charge(e *entry, rows []row, r release) (shows bool) {
	s, devices, touched := e.settings, devicesOf(rows), touchedBy(e)
	spent := slices.DeleteFunc(slices.Clone(touched), func(p period) bool { return o.canPay(p, s, devices) })
	withheld := r.leaf("stats/skipped") == "budget_spent"
	o.require(withheld || len(spent) == 0, "round %d passes the budget of %v", e.Round, spent)
	o.require(!withheld || len(spent) > 0, "round %d shows nothing, though %v can pay for it", e.Round, touched)
	if withheld {
		o.require(len(columnsOf(r)["count"]) == 0, "round %d is past its budget, and released %v", e.Round, r.leaves)
		own, _ := o.of(spent[0])
		o.counts["window of a spent period"]++
		o.countIf(own.by != nil && own.by != e.writer, "period that another process had spent")
		o.countIf(!slices.Contains(spent, touched[len(touched)-1]), "window that needs an earlier period's budget")
		o.spentUntil = own.End
	} else if len(devices) > s.minClients {
		for _, p := range touched {
			o.add(p, e, devices)
		}
		o.counts["window in a period"]++
		o.countIf(o.crew != nil, "window on workers in a period")
		o.countIf(len(touched) > 1, "window in two periods")
		o.countIf(touched[0].Start == o.spentUntil, "window after a spent period")
	}
	o.checkStats(e, touched, r)
	return !withheld
}

func (o *periods) checkStats(e *entry, touched []period, r release) {
	spent := 0.0
	for _, p := range touched {
		own, others := o.of(p)
		o.countIf(others > 0, "period that overlaps others")
		spent = max(spent, own.most()+others)
	}
	shown, _ := r.leaf("stats/epsilon").(float64)
	// Choosing which groups to show takes part of δ, which moves ε far less than a release does.
	// Periods of another length that have together passed the budget may have taken all of it.
	low, high := e.settings.epsilon(spent, delta), e.settings.epsilon(spent, delta/10)
	o.require(shown >= low*(1-1e-7) && (shown <= high || spent > e.settings.allowance),
		"round %d released ε = %v, and the oracle has %v to %v", e.Round, shown, low, high)

	text := func(t int64) string { return time.UnixMilli(t).UTC().Format(time.RFC3339) }
	last, unit := touched[len(touched)-1], "device per "+e.settings.period.String()
	o.require(r.leaf("stats/period_start") == text(last.Start) && r.leaf("stats/period_end") == text(last.End) && r.leaf("stats/privacy_unit") == unit,
		"round %d ends in the period from %s, for each %s, and released %v", e.Round, text(last.Start), unit, r.leaves)
	columns := columnsOf(r)
	o.require(slices.Equal(columns["privacy_unit"], slices.Repeat([]any{unit}, len(columns["count"]))), "round %d has the units %v", e.Round, columns["privacy_unit"])
}
