package history

import (
	"errors"
	"fmt"
	"maps"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/pipeline/internal/cut"
	"github.com/fedstreamer/streamer/pipeline/internal/fold"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
)

// ErrBudgetSpent marks a release that would exceed the privacy budget.
var ErrBudgetSpent = errors.New("the privacy budget is spent")

// Budget is what a pipeline's releases have cost. It lives beside the rule's state
// and not in it, so that no rollback and no other rule can drop it.
type Budget struct {
	// Pipeline is the id that keys the noise.
	Pipeline string
	Account  privacy.Account
	// Secret is the fingerprint of the secret that last keyed any noise.
	Secret string
}

// Record is nil until something has been spent.
func (b Budget) Record() *ledger.Privacy {
	if spent := b.Account.Spent(); spent != (privacy.Cost{}) {
		return &ledger.Privacy{Spent: ledger.Cost(spent), Secret: b.Secret}
	}
	return nil
}

// RecordedBudget gives a budget from an entry's total. It lacks each device's account,
// which a rollback's entry does not need.
func RecordedBudget(record *ledger.Privacy) Budget {
	if record == nil {
		return Budget{}
	}
	return Budget{Account: privacy.AccountOf(privacy.Cost(record.Spent)), Secret: record.Secret}
}

// withBudget also puts ε in a private rule's stats, in place of the exact counts of
// rejections.
func (s Server) withBudget(budget Budget) Server {
	s.Budget = budget
	if settings := privacy.Of(s.Rule); settings != nil {
		delete(s.Stats, "rejected")
		s.Stats["epsilon"] = budget.Account.Spent().Epsilon(settings.Delta)
	}
	return s
}

// accountant charges one round to the budget.
type accountant interface {
	checks() cut.Checks
	prepare(*fold.Start)
	rebase(Budget)
	pending() privacy.Account
	// check fails if the round would spend too much.
	check() error
	// charge gives the server that the round leaves, with its budget.
	charge(next Server, entry *ledger.Entry) (Server, error)
}

func newAccountant(before Budget, rule executor.Rule, secret privacy.Secret, round int64) accountant {
	settings := privacy.Of(rule)
	if settings == nil {
		return &noPrivacy{before}
	}
	return &privateRound{
		before: before, settings: *settings, secret: secret.Fingerprint(),
		key: secret.Key(before.Pipeline, round, rule.(privacy.Rule)), cost: before.Account.Open(*settings),
	}
}

// noPrivacy carries the budget through a round that has no noise.
type noPrivacy struct{ before Budget }

func (noPrivacy) checks() cut.Checks         { return nil }
func (noPrivacy) prepare(*fold.Start)        {}
func (n *noPrivacy) rebase(before Budget)    { n.before = before }
func (n noPrivacy) pending() privacy.Account { return n.before.Account }

func (noPrivacy) check() error { return nil }

func (n noPrivacy) charge(next Server, _ *ledger.Entry) (Server, error) {
	return next.withBudget(n.before), nil
}

// privateRound keys a round's noise, and notes whom the round will cost.
type privateRound struct {
	before   Budget
	settings privacy.Settings
	secret   string
	key      privacy.Key
	cost     *privacy.Charge
}

func (p *privateRound) checks() cut.Checks {
	if p.settings.MaxParticipations == 0 {
		return nil
	}
	return cut.Checks{cut.Cap{Charge: p.cost, Limit: p.settings.MaxParticipations}}
}

// rebase changes the charge in place, since the round's Cap has it.
func (p *privateRound) rebase(before Budget) {
	counted := p.cost.Devices()
	p.before, *p.cost = before, *before.Account.Open(p.settings)
	// A charge's own list is never damaged.
	_ = p.cost.AddDevices(counted)
}

func (p *privateRound) pending() privacy.Account { return p.cost.Settle() }

func (p *privateRound) prepare(start *fold.Start) {
	start.RowByRow = true
	if form, noised := start.Form.(privacy.Form); noised {
		form.SetKey(p.key)
	}
}

func (p *privateRound) charge(next Server, entry *ledger.Entry) (Server, error) {
	budget := p.before
	if entry.Cause == ledger.Abandoned {
		// Nothing that depends on a device's values goes out, so it costs nothing.
		next.Metrics = map[string]any{}
		maps.DeleteFunc(next.Stats, func(name string, _ any) bool { return name != "clients" && name != "weight" && name != "skipped" })
		return next.withBudget(budget), nil
	}
	budget.Secret = p.secret
	if next.Stats["skipped"] == privacy.SkippedTooFew || entry.StaysMasked() {
		return next.withBudget(budget), nil
	}
	budget.Account, entry.Participants = p.cost.Settle(), p.cost.Devices()
	if err := p.checkSpent(budget.Account.Spent()); err != nil {
		return Server{}, err
	}
	return next.withBudget(budget), nil
}

func (p *privateRound) check() error { return p.checkSpent(p.pending().Spent()) }

func (p *privateRound) checkSpent(spent privacy.Cost) error {
	if s := p.settings; !s.Allows(spent) {
		return fmt.Errorf("%w: this release would take ε from %.4g to %.4g at δ = %v, past privacy.epsilon of %v",
			ErrBudgetSpent, p.before.Account.Spent().Epsilon(s.Delta), spent.Epsilon(s.Delta), s.Delta, s.Epsilon)
	}
	return nil
}

// checkSecret refuses to compute a private round again with other noise.
func checkSecret(secret privacy.Secret, rule executor.Rule, entry *ledger.Entry) error {
	own := secret.Fingerprint()
	switch {
	case privacy.Of(rule) == nil, entry.Masking != nil:
		return nil
	case own == "":
		return errors.New("it was private, so computing it again needs privacy.secret_file " +
			"(with privacy.enabled: false if privacy is now off)")
	case entry.Cause != ledger.Abandoned && entry.Privacy != nil && entry.Privacy.Secret != own:
		return fmt.Errorf("its noise came from the secret with fingerprint %s, but privacy.secret_file has fingerprint %s: put the right file back",
			entry.Privacy.Secret, own)
	default:
		return nil
	}
}
