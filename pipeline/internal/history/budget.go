package history

import (
	"errors"
	"fmt"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
)

// ErrBudgetSpent marks a release that would exceed the privacy budget.
var ErrBudgetSpent = errors.New("the privacy budget is spent")

// Budget is what a pipeline's releases have cost. It lives beside the rule's state
// and not in it, so that no rollback and no other rule can drop it.
type Budget struct {
	// Pipeline is the id that keys the noise.
	Pipeline string
	// Account covers the pipeline's life, whether or not the budget renews.
	Account privacy.Account
	// Secret is the fingerprint of the secret that last keyed any noise.
	Secret  string
	periods periods
	// ofTrial is set if the releases are in no ledger, and so need not repeat older noise.
	ofTrial bool
}

// ForTrial gives a budget that measures a trial by itself.
func (b Budget) ForTrial() Budget {
	return Budget{Pipeline: b.Pipeline, Account: b.Account.Afresh(), Secret: b.Secret, ofTrial: true}
}

// Record is nil until something has been spent.
func (b Budget) Record() *ledger.Privacy {
	if spent := b.Account.Spent(); spent != (privacy.Cost{}) {
		return &ledger.Privacy{Spent: ledger.Cost(spent), InPeriod: ledger.Cost(b.periods.most), Secret: b.Secret}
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
// rejections. The first arithmetic did not say its unit.
func (s Server) withBudget(budget Budget, arithmetic int) Server {
	settings := privacy.Of(s.Rule)
	if settings == nil || settings.BLT == nil {
		budget.Account = budget.Account.WithBuffers(nil)
	}
	s.Budget = budget
	if settings == nil {
		return s
	}
	delete(s.Stats, "rejected")
	s.Stats["epsilon"] = budget.Account.Spent().Epsilon(settings.Delta)
	if arithmetic != 1 {
		s.Stats[statUnit] = settings.Unit()
	}
	return s
}

const statUnit = "privacy_unit"

func (b Budget) saveIn(tree map[string]any) {
	tree["privacy"] = b.Account.Save()
	if buffers := b.Account.Buffers(); buffers != nil {
		tree["noise_buffers"] = buffers
	}
	if len(b.periods.accounts) > 0 {
		tree["periods"] = b.periods.save()
	}
}

func (b *Budget) loadFrom(tree map[string]any) (err error) {
	// With secure aggregation there is an account and no secret.
	account, saved := tree["privacy"].([]byte)
	if !saved && b.Secret == "" {
		return nil
	}
	if b.Account, err = privacy.LoadAccount(account); err != nil {
		return err
	}
	buffers, _ := tree["noise_buffers"].([]byte)
	b.Account = b.Account.WithBuffers(buffers)
	if text, found := tree["periods"].([]byte); found {
		b.periods, err = loadPeriods(text)
	}
	return err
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
