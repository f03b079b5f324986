package history

import (
	"fmt"
	"maps"

	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/pipeline/internal/cut"
	"github.com/fedstreamer/streamer/pipeline/internal/fold"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
)

// accountant charges one round to the budget.
type accountant interface {
	checks() cut.Checks
	prepare(*fold.Start)
	rebase(Budget)
	pending() privacy.Account
	// intend fails if the round would spend too much. Otherwise it notes the cost in an entry.
	intend(*ledger.Entry) error
	// close comes before the fold is finished. It reports whether the round must show nothing.
	close(*ledger.Entry) (withheld bool, err error)
	// charge gives the server that the round leaves, with its budget.
	charge(next Server, entry *ledger.Entry) (Server, error)
	// settle gives the budget after a round that has closed, and was skipped for a reason or not.
	settle(entry *ledger.Entry, skipped any) Budget
}

func (r *Round) newAccountant() accountant {
	before, settings := r.before.Budget, privacy.Of(r.rule)
	if settings == nil {
		return &noPrivacy{before}
	}
	p := &privateRound{
		before: before, settings: *settings, arithmetic: r.arithmetic.Version, secret: r.secret.Fingerprint(),
		key: r.secret.Key(before.Pipeline, r.start.Round, r.rule.(privacy.Rule)), cost: before.Account.Open(*settings),
	}
	if p.isCurrent() {
		p.key = p.key.For(p.cost)
	}
	if settings.Period > 0 {
		return newPeriodRound(p, r.rules, r.windowsEnd)
	}
	return p
}

// noPrivacy carries the budget through a round that has no noise.
type noPrivacy struct{ before Budget }

func (noPrivacy) checks() cut.Checks                 { return nil }
func (noPrivacy) prepare(*fold.Start)                {}
func (n *noPrivacy) rebase(before Budget)            { n.before = before }
func (n noPrivacy) pending() privacy.Account         { return n.before.Account }
func (noPrivacy) intend(*ledger.Entry) error         { return nil }
func (noPrivacy) close(*ledger.Entry) (bool, error)  { return false, nil }
func (n noPrivacy) settle(*ledger.Entry, any) Budget { return n.before }

func (n noPrivacy) charge(next Server, entry *ledger.Entry) (Server, error) {
	return next.withBudget(n.before, entry.Arithmetic), nil
}

// privateRound keys a round's noise, and notes whom the round will cost.
type privateRound struct {
	before     Budget
	settings   privacy.Settings
	arithmetic int
	secret     string
	key        privacy.Key
	cost       *privacy.Charge
}

// isCurrent is false for a round of the first arithmetic. Its noise did not depend on who
// took part, and its selection of keys could use up δ.
func (p *privateRound) isCurrent() bool { return p.arithmetic != 1 || p.before.ofTrial }

func (p *privateRound) checks() cut.Checks {
	return cut.Checks{cut.Cap{Charge: p.cost, Limit: p.settings.MaxParticipations}}
}

// rebase changes the charge in place, since the round's Cap and key have it.
func (p *privateRound) rebase(before Budget) {
	p.before = before
	p.cost.Rebase(before.Account)
}

func (p *privateRound) pending() privacy.Account { return p.cost.Settle() }

func (p *privateRound) prepare(start *fold.Start) {
	start.RowByRow = true
	if form, noised := start.Form.(privacy.Form); noised {
		form.SetKey(p.key)
	}
}

func (p *privateRound) intend(entry *ledger.Entry) error {
	budget := p.before
	budget.Account = p.pending()
	entry.Privacy, entry.Participants = budget.Record(), p.cost.Devices()
	return p.checkSpent(budget.Account.Spent())
}

func (p *privateRound) close(entry *ledger.Entry) (withheld bool, err error) {
	// Retention may have left only the entry to say who took part.
	err = p.cost.AddDevices(entry.Participants)
	if p.isCurrent() {
		p.cost.FitSelection()
	}
	return false, err
}

// isFree reports whether a round released nothing that depends on a device's values. One that
// stays masked is not free, since the helper may have answered.
func isFree(entry *ledger.Entry, skipped any) bool {
	return entry.Cause == ledger.Abandoned || skipped == privacy.SkippedTooFew || skipped == privacy.SkippedSpent
}

func (p *privateRound) settle(entry *ledger.Entry, skipped any) Budget {
	budget := p.before
	if entry.Cause != ledger.Abandoned {
		budget.Secret = p.secret
	}
	if !isFree(entry, skipped) {
		budget.Account, entry.Participants = p.cost.Settle(), p.cost.Devices()
	}
	return budget
}

func (p *privateRound) charge(next Server, entry *ledger.Entry) (Server, error) {
	if entry.Cause == ledger.Abandoned {
		next.Metrics = map[string]any{}
		maps.DeleteFunc(next.Stats, func(name string, _ any) bool { return name != "clients" && name != "weight" && name != "skipped" })
	}
	budget := p.settle(entry, next.Stats["skipped"])
	if !isFree(entry, next.Stats["skipped"]) {
		if err := p.checkSpent(budget.Account.Spent()); err != nil {
			return Server{}, err
		}
	}
	return next.withBudget(budget, p.arithmetic), nil
}

func (p *privateRound) checkSpent(spent privacy.Cost) error {
	switch s := p.settings; {
	case s.Allows(spent):
		return nil
	case spent.Delta >= s.Delta:
		return fmt.Errorf("%w: choosing which groups to show has taken a δ of %.4g over the pipeline's life, and privacy.delta is %v; raise it, or set privacy.period",
			ErrBudgetSpent, spent.Delta, s.Delta)
	default:
		return fmt.Errorf("%w: this release would take ε from %.4g to %.4g at δ = %v, past privacy.epsilon of %v",
			ErrBudgetSpent, p.before.Account.Spent().Epsilon(s.Delta), spent.Epsilon(s.Delta), s.Delta, s.Epsilon)
	}
}
