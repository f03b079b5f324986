package history

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
)

// chargeUnread gives exactly the budget that a round left, without its updates.
func (h *History) chargeUnread(env *setup.Env, entry *ledger.Entry) (Budget, error) {
	budget, guessed, err := h.chargeRecorded(env, entry)
	switch {
	case err != nil:
		return Budget{}, err
	case guessed:
		return Budget{}, ErrParticipantsUnknown
	case entry.Privacy != nil && budget.Account.Spent() != privacy.Cost(entry.Privacy.Spent):
		return Budget{}, errors.New("its settings do not give the privacy cost that the ledger records")
	default:
		return budget, nil
	}
}

// chargeRecorded charges a round by its entry alone. If it had a cap and the entry does not
// say who took part, the guess is that every device did.
func (h *History) chargeRecorded(env *setup.Env, entry *ledger.Entry) (_ Budget, guessed bool, err error) {
	if err := h.settleIntent(env, entry); err != nil || entry.Privacy == nil {
		return h.Server.Budget, false, err
	}
	rule, err := recordedRule(env, entry.Rule, nil)
	if err != nil {
		return Budget{}, false, err
	}
	rules, err := entry.Settings()
	if err != nil {
		return Budget{}, false, err
	}
	budget, settings, skipped := h.Server.Budget, privacy.Of(rule), entry.Stats["skipped"]
	switch {
	case settings == nil || entry.Restored != nil:
	case settings.MaxParticipations > 0 && len(entry.Participants) == 0 && !isFree(entry, skipped):
		budget.Account, guessed = budget.Account.Plus(settings.Cost(1)), true
	default:
		budget, err = settleUnread(h.NewRound(rule, nil, privacy.Secret{}, entry.Arithmetic, rules).accountant, entry)
	}
	budget.Secret = entry.Privacy.Secret
	return budget, guessed, err
}

func settleUnread(a accountant, entry *ledger.Entry) (Budget, error) {
	if _, err := a.close(entry); err != nil {
		return Budget{}, err
	}
	return a.settle(entry, entry.Stats["skipped"]), nil
}

// settleIntent comes before an entry is taken in. Unless that completes the open intent, the
// intended round is lost. It is charged all the same, since the helper may have answered.
func (h *History) settleIntent(env *setup.Env, next *ledger.Entry) error {
	intended := h.intended
	h.intended = nil
	if intended == nil || (next.Masking != nil && bytes.Equal(next.Masking.Batch, intended.Masking.Batch)) {
		return nil
	}
	budget, _, err := h.chargeRecorded(env, intended)
	if err != nil {
		return fmt.Errorf("the intent of round %d: %w", intended.Round, err)
	}
	h.Server.Budget = budget
	return nil
}

// LoseIntent charges the round of any open intent, for an entry that is to overtake it.
func (h *History) LoseIntent(env *setup.Env) error { return h.settleIntent(env, &ledger.Entry{}) }
