package history

import (
	"context"
	"errors"
	"fmt"

	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/pipeline/internal/cut"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
)

// CrossGap moves a history whose next round has lost its updates on to the next rollback
// to a saved model, by which an operator has given up the rounds between. It reports
// whether there is one up to a round, and otherwise changes nothing.
func (r *Refolder) CrossGap(ctx context.Context, h *History, upTo int64) (crossed bool, err error) {
	var rollback int64
	err = r.Env.Chain().Follow(ctx, h.Tip, func(entry *ledger.Entry, _ ledger.Tip) error {
		switch {
		case entry.Round > upTo:
			return ledger.ErrStop
		case entry.RestoresModel():
			rollback = entry.Round
			return ledger.ErrStop
		default:
			return nil
		}
	})
	if err != nil || rollback == 0 {
		return false, err
	}
	err = r.Skip(ctx, h)
	return err == nil, err
}

// Skip follows the ledger without folding, through the next rollback to a saved model or
// else to its end. The book and the budget keep up, but the rule's state is stale until a
// rollback replaces it. The ids of the skipped rounds' updates are not remembered.
func (r *Refolder) Skip(ctx context.Context, h *History) error {
	return r.Env.Chain().Follow(ctx, h.Tip, func(entry *ledger.Entry, tip ledger.Tip) error {
		if entry.Kind == ledger.Round && entry.Restored == nil {
			return r.skipRound(h, entry, tip)
		}
		if err := r.Apply(ctx, h, entry, tip); err != nil || !entry.RestoresModel() {
			return err
		}
		return ledger.ErrStop
	})
}

func (r *Refolder) skipRound(h *History, entry *ledger.Entry, tip ledger.Tip) error {
	rules, err := entry.Settings()
	if err != nil {
		return err
	}
	next := h.Server
	if next.Budget, err = r.chargeUnread(next.Budget, entry); err != nil {
		return fmt.Errorf("round %d cannot be passed over: %w", entry.Round, err)
	}
	if err := h.Advance(cut.Round{Entry: entry}, rules, next); err != nil {
		return err
	}
	h.Tip = tip
	return nil
}

// chargeUnread gives exactly the budget that a round left, without its updates.
func (r *Refolder) chargeUnread(budget Budget, entry *ledger.Entry) (Budget, error) {
	if entry.Privacy == nil {
		return budget, nil
	}
	rule, err := recordedRule(r.Env, entry.Rule, nil)
	if err != nil {
		return Budget{}, err
	}
	if settings := privacy.Of(rule); settings != nil && entry.Cause != ledger.Abandoned && entry.Stats["skipped"] != privacy.SkippedTooFew {
		if settings.MaxParticipations > 0 {
			return Budget{}, errors.New("with privacy.max_participations each device has its own account, and only the updates say who took part. " +
				"Restore the state folder or the updates topic")
		}
		budget.Account = budget.Account.Open(*settings).Settle()
	}
	if budget.Account.Spent() != privacy.Cost(entry.Privacy.Spent) {
		return Budget{}, errors.New("its settings do not give the privacy cost that the ledger records")
	}
	budget.Secret = entry.Privacy.Secret
	return budget, nil
}
