package pipeline

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
)

// ErrBudgetSpent stops a pipeline before a release that would exceed its
// privacy budget.
var ErrBudgetSpent = errors.New("the privacy budget is spent")

// budget is what a pipeline's releases have cost. It lives beside the rule's
// state and not in it, so that no rollback and no other rule can drop it.
type budget struct {
	// pipeline is the id that keys the noise.
	pipeline string
	account  privacy.Account
	// secret is the fingerprint of the secret that last keyed any noise.
	secret string
}

// guardRound gives the guard of the round that follows a server.
func (e *environment) guardRound(before server, rule executor.Rule, round int64) *guard {
	private, ok := rule.(privacy.Rule)
	if !ok || private.Privacy() == nil {
		return nil
	}
	settings, pipeline := *private.Privacy(), before.budget.pipeline
	if e.byRecordTime {
		// A replay's own ledger may have a random id. Its secret is its own already.
		pipeline = ""
	}
	return &guard{
		settings: settings, secret: e.Secret.Fingerprint(),
		key: e.Secret.Key(pipeline, round, private), charge: before.budget.account.Open(settings),
	}
}

// settle gives the server that a round leaves its budget, and takes from its
// release all that has no noise.
func (g *guard) settle(before budget, next server, entry *ledger.Entry) (server, error) {
	if next.budget = before; g == nil {
		return next, nil
	}
	if entry.Cause == ledger.Abandoned {
		// Nothing that depends on a device's values goes out, so it costs nothing.
		next.metrics = map[string]any{}
		maps.DeleteFunc(next.stats, func(name string, _ any) bool { return name != "clients" && name != "weight" && name != "skipped" })
		return next.showingBudget(), nil
	}
	if next.budget.secret = g.secret; next.stats["skipped"] == privacy.SkippedTooFew {
		return next.showingBudget(), nil
	}
	next.budget.account = g.charge.Settle()
	if s, spent := g.settings, next.budget.account.Spent(); !s.Allows(spent) {
		return server{}, fmt.Errorf("%w: this release would take ε from %.4g to %.4g at δ = %v, past privacy.epsilon of %v",
			ErrBudgetSpent, before.account.Spent().Epsilon(s.Delta), spent.Epsilon(s.Delta), s.Delta, s.Epsilon)
	}
	return next.showingBudget(), nil
}

// showingBudget puts ε in a private rule's stats, in place of the exact counts
// of rejections.
func (s server) showingBudget() server {
	if settings := privacy.Of(s.rule); settings != nil {
		delete(s.stats, "rejected")
		s.stats["epsilon"] = s.budget.account.Spent().Epsilon(settings.Delta)
	}
	return s
}

// record is nil until something has been spent.
func (b budget) record() *ledger.Privacy {
	if spent := b.account.Spent(); spent != (privacy.Cost{}) {
		return &ledger.Privacy{Spent: ledger.Cost(spent), Secret: b.secret}
	}
	return nil
}

// recordedBudget is enough to describe a round that costs nothing.
func recordedBudget(record *ledger.Privacy) budget {
	if record == nil {
		return budget{}
	}
	return budget{account: privacy.AccountOf(privacy.Cost(record.Spent)), secret: record.Secret}
}

// charge settles the round that the owner is about to commit.
func (o *owner) charge(ctx context.Context, next server, entry *ledger.Entry) (server, error) {
	next, err := o.bench.guard.settle(o.history.server.budget, next, entry)
	if o.bench.guard = nil; err != nil {
		// The next start may have other settings, so spare it the old rounds.
		o.checkpoint(ctx)
		return next, fmt.Errorf("round %d was not released: %w", o.history.Tip.Round+1, err)
	}
	o.warnIfSpent(next.budget)
	return next, nil
}

// checkPrivacy tells at the start what the settings mean for the budget.
func (o *owner) checkPrivacy(from server) error {
	if _, rehearsal := o.env.Ledger.(*tailLedger); rehearsal {
		// Inspect finishes no round, and a trial has been checked already.
		return nil
	}
	switch private, log := privacy.Of(o.env.Rule) != nil, o.env.Logger; {
	case !private && from.budget.record() != nil:
		log.Warn("privacy is off: new releases have no noise, and stats/epsilon will never cover them")
	case !private:
	case o.env.Secret.IsZero():
		return errors.New("a private rule needs a Secret, which privacy.secret_file gives")
	case from.budget.secret != "" && from.budget.secret != o.env.Secret.Fingerprint():
		log.Warn("privacy.secret_file is not the secret of the earlier rounds; replaying those needs the old one",
			"fingerprint", o.env.Secret.Fingerprint(), "earlier", from.budget.secret)
	case from.rule != nil && privacy.Of(from.rule) == nil:
		log.Warn("privacy is now on; stats/epsilon does not cover the rounds that were released without it")
	}
	o.warnIfSpent(from.budget)
	return nil
}

func (o *owner) budgetStatus(b budget) BudgetStatus {
	s := privacy.Of(o.env.Rule)
	if s == nil {
		return BudgetStatus{}
	}
	return BudgetStatus{
		Spent: b.account.Spent().Epsilon(s.Delta), Limit: s.Epsilon,
		Exhausted: s.MaxParticipations == 0 && !s.Allows(b.account.Open(*s).Settle().Spent()),
	}
}

func (o *owner) warnIfSpent(b budget) {
	if status := o.budgetStatus(b); status.Exhausted {
		o.env.Logger.Warn("the privacy budget allows no further round; the pipeline will stop when the next one closes",
			"spent", status.Spent, "epsilon", status.Limit)
	}
}

// checkSecret refuses to compute a private round again with other noise.
func (e *environment) checkSecret(rule executor.Rule, entry *ledger.Entry) error {
	switch own := e.Secret.Fingerprint(); {
	case privacy.Of(rule) == nil:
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
