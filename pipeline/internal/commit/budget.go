package commit

import (
	"errors"

	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
)

// BudgetStatus has the fields of pipeline.BudgetStatus.
type BudgetStatus struct {
	Spent, Limit float64
	Exhausted    bool
}

// Budget is zero unless privacy is on.
func (c *Committer) Budget() BudgetStatus { return c.budgetStatus(c.History.Server.Budget) }

func (c *Committer) budgetStatus(b history.Budget) BudgetStatus {
	s := privacy.Of(c.Env.Rule)
	if s == nil {
		return BudgetStatus{}
	}
	return BudgetStatus{
		Spent: b.Account.Spent().Epsilon(s.Delta), Limit: s.Epsilon,
		Exhausted: s.MaxParticipations == 0 && !s.Allows(b.Account.Open(*s).Settle().Spent()),
	}
}

func (c *Committer) warnIfSpent(b history.Budget) {
	if status := c.budgetStatus(b); status.Exhausted {
		c.Env.Logger.Warn("the privacy budget allows no further round, so the pipeline will stop",
			"spent", status.Spent, "epsilon", status.Limit)
	}
}

// checkPrivacy tells at the start what the settings mean for the budget.
func (c *Committer) checkPrivacy(from history.Server) error {
	private, secret, log := privacy.Of(c.Env.Rule) != nil, c.Env.Secret, c.Env.Logger
	switch {
	case !private && from.Budget.Record() != nil:
		log.Warn("privacy is off: new releases have no noise, and stats/epsilon will never cover them")
	case !private, setup.IsSecure(c.Env.Rule):
	case secret.IsZero():
		return errors.New("a private rule needs a Secret, which privacy.secret_file gives")
	case from.Budget.Secret != "" && from.Budget.Secret != secret.Fingerprint():
		log.Warn("privacy.secret_file is not the secret of the earlier rounds; replaying those needs the old one",
			"fingerprint", secret.Fingerprint(), "earlier", from.Budget.Secret)
	case from.Rule != nil && privacy.Of(from.Rule) == nil:
		log.Warn("privacy is now on; stats/epsilon does not cover the rounds that were released without it")
	}
	c.warnIfSpent(from.Budget)
	return nil
}
