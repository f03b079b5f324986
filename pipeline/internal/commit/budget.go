package commit

import (
	"errors"
	"time"

	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
)

// BudgetStatus has the fields of pipeline.BudgetStatus.
type BudgetStatus struct {
	Spent, Limit float64
	Exhausted    bool
	Renews       time.Time
	Withholding  bool
}

// Budget is zero unless privacy is on.
func (c *Committer) Budget() BudgetStatus { return c.budgetStatus(c.History.Server) }

func (c *Committer) budgetStatus(server history.Server) BudgetStatus {
	s, account := privacy.Of(c.Env.Rule), server.Budget.Account
	switch {
	case s == nil:
		return BudgetStatus{}
	case s.Period > 0:
		end, _ := server.Stats["period_end"].(string)
		renews, err := time.Parse(time.RFC3339Nano, end)
		if err != nil {
			// No window has been released under a period yet.
			return BudgetStatus{Limit: s.Epsilon}
		}
		spent, _ := server.Stats["epsilon"].(float64)
		return BudgetStatus{Spent: min(spent, s.Epsilon), Limit: s.Epsilon, Renews: renews, Withholding: server.Stats["skipped"] == privacy.SkippedSpent}
	default:
		// Under a cap, a round with no device yet costs only what every device pays.
		return BudgetStatus{
			Spent: account.Spent().Epsilon(s.Delta), Limit: s.Epsilon,
			Exhausted: (s.MaxParticipations == 0 || s.BLT != nil) && !s.Allows(account.Open(*s).Settle().Spent()),
		}
	}
}

// warnIfSpent says nothing after the last round.
func (c *Committer) warnIfSpent(server history.Server) {
	last := c.Env.Devices.Stop.Rounds
	if status := c.budgetStatus(server); status.Exhausted && (last == 0 || c.History.Tip.Round < last) {
		c.Env.Logger.Warn("the privacy budget allows no further round, so the pipeline will stop",
			"spent", status.Spent, "epsilon", status.Limit)
	}
}

// warnIfShort tells of a budget that ends before stop.rounds, as after a change of the noise.
func (c *Committer) warnIfShort(from history.Server) {
	s, left := privacy.Of(c.Env.Rule), c.Env.Devices.Stop.Rounds-c.History.Tip.Round
	if s == nil || left <= 1 || (s.MaxParticipations > 0 && s.BLT == nil) {
		return
	}
	if !s.Allows(from.Budget.Account.Open(*s).Foresee(left)) {
		c.Env.Logger.Warn("the privacy budget will be spent before stop.rounds", "rounds_until_stop", left, "epsilon", s.Epsilon)
	}
}

// checkPrivacy tells at the start what the settings mean for the budget.
func (c *Committer) checkPrivacy(from history.Server) error {
	private, secret, log := privacy.Of(c.Env.Rule) != nil, c.Env.Secret, c.Env.Logger
	switch {
	case private && privacy.Of(c.Env.Rule).Period > 0 && privacy.Of(c.Env.Rule).Releases() == 0:
		return errors.New("one window costs more than a period's budget, so none would ever show anything; raise the noise or ε")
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
	c.warnIfSpent(from)
	c.warnIfShort(from)
	return nil
}
