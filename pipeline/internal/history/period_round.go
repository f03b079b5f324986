package history

import (
	"cmp"
	"errors"
	"time"

	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/internal/format/window"
	"github.com/fedstreamer/streamer/pipeline/internal/cut"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/schemas"
)

// periodRound charges a window to each period that it has any part in.
type periodRound struct {
	*privateRound
	rules rounds.Settings
	// grid is made when it is first needed.
	grid *window.Grid
	// capped is the period of the last row that was held against the cap.
	capped   span
	capCheck cut.Cap

	// These are set once the window has closed. own has each period's account after it.
	spans    []span
	own      []privacy.Account
	withheld bool
}

func newPeriodRound(p *privateRound, rules rounds.Settings, windowsEnd int64) *periodRound {
	p.before.periods = p.before.periods.covering(p.before.Account.Spent(), windowsEnd)
	return &periodRound{privateRound: p, rules: rules}
}

// around gives the period that holds a time. Periods are aligned as windows are, and weeks
// start on Monday unless that would cut a window in two.
func (p *periodRound) around(t int64) (period span) {
	if p.grid == nil {
		zone := p.rules.Zone
		if p.settings.Period%window.Week == 0 && window.Day%cmp.Or(p.rules.Slide, p.rules.Window) == 0 {
			zone = cmp.Or(zone, "UTC")
		}
		// The zone has been checked.
		p.grid, _ = window.NewGrid(p.settings.Period, zone)
	}
	period.start, period.end = p.grid.Around(t)
	return period
}

func (p *periodRound) checks() cut.Checks { return cut.Checks{p} }

// Allow holds a row against the cap of its own period.
func (p *periodRound) Allow(at *ledger.Position, u *schemas.Update, ahead bool) error {
	if ahead || p.settings.MaxParticipations == 0 {
		return nil
	}
	if period := p.around(u.Time.UnixMilli()); period != p.capped {
		own, _ := p.before.periods.of(period)
		p.capped, p.capCheck = period, cut.Cap{Charge: own.Open(p.settings), Limit: p.settings.MaxParticipations}
	}
	return p.capCheck.Allow(at, u, false)
}

// Count implements cut.Check.
func (p *periodRound) Count(u *schemas.Update) { p.cost.Add(u.ClientID) }

func (p *periodRound) close(entry *ledger.Entry) (withheld bool, err error) {
	release := entry.Released()
	if release == nil {
		return false, errors.New("privacy.period cannot be tried on a window that an older Streamer released, since its entry lacks the bounds")
	}
	if err := p.cost.AddDevices(entry.Participants); err != nil {
		return false, err
	}
	if len(entry.Periods) < 2 {
		entry.Periods = []int64{p.around(release.Start).start}
		for t := release.Start; t < release.End; {
			t = p.around(t).end
			entry.Periods = append(entry.Periods, t)
		}
	}
	mostDelta := -1.0
	for i, end := range entry.Periods[1:] {
		period := span{entry.Periods[i], end}
		p.spans = append(p.spans, period)
		if own, others := p.before.periods.of(period); own.Plus(others).Spent().Delta > mostDelta {
			mostDelta = own.Plus(others).Spent().Delta
			p.cost.Rebase(own.Plus(others))
		}
	}
	p.cost.FitSelection()
	for _, period := range p.spans {
		own, others := p.before.periods.of(period)
		p.cost.Rebase(own)
		p.own = append(p.own, p.cost.Settle())
		p.withheld = p.withheld || !p.settings.Allows(p.cost.Settle().Spent().Plus(others))
	}
	return p.withheld, nil
}

func (p *periodRound) settle(entry *ledger.Entry, skipped any) Budget {
	budget := p.before
	budget.Secret = p.secret
	if isFree(entry, skipped) {
		return budget
	}
	for i, period := range p.spans {
		budget.periods = budget.periods.with(period, p.own[i])
	}
	// The life's account knows no devices, since a fleet changes without end.
	budget.Account, entry.Participants = budget.Account.Plus(p.settings.Cost(1)), p.cost.Devices()
	budget.periods.covered = budget.Account.Spent()
	return budget
}

func (p *periodRound) charge(next Server, entry *ledger.Entry) (Server, error) {
	if p.withheld {
		next.Stats["skipped"] = privacy.SkippedSpent
	}
	budget := p.settle(entry, next.Stats["skipped"])
	next = next.withBudget(budget, p.arithmetic)
	epsilon := 0.0
	for _, period := range p.spans {
		own, others := budget.periods.of(period)
		epsilon = max(epsilon, own.Spent().Plus(others).Epsilon(p.settings.Delta))
	}
	last := p.spans[len(p.spans)-1]
	next.Stats["epsilon"], next.Stats["period_start"], next.Stats["period_end"] = epsilon, timeText(last.start), timeText(last.end)
	return next, nil
}

func timeText(t int64) string { return time.UnixMilli(t).UTC().Format(time.RFC3339Nano) }
