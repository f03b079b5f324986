package history

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/fedstreamer/streamer/pipeline/internal/cut"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
)

// CrossGap moves a history whose next round has lost its updates on to the next entry that
// holds a checkpoint. Failing that, it goes to the next reshape, or rollback to a saved model,
// which need none of the rounds between. It reports whether there is any of these up to a round,
// and otherwise changes nothing.
func (r *Refolder) CrossGap(ctx context.Context, h *History, upTo int64) (crossed bool, err error) {
	standsAlone := false
	err = r.Env.Chain().Follow(ctx, h.Tip, func(entry *ledger.Entry, tip ledger.Tip) error {
		switch {
		case entry.Round > upTo:
			return ledger.ErrStop
		case entry.Checkpoint != nil:
			crossed = true
			return cmp.Or(r.load(h, entry, tip), ledger.ErrStop)
		default:
			standsAlone = standsAlone || entry.StandsAlone()
			return nil
		}
	})
	if err != nil || crossed || !standsAlone {
		return crossed && err == nil, err
	}
	skipped, err := h.clone()
	if err == nil {
		err = r.Skip(ctx, skipped)
	}
	if err != nil {
		return false, err
	}
	*h = *skipped
	return true, nil
}

func (h *History) clone() (_ *History, err error) {
	copied := *h
	copied.Book, err = h.Book.Save().Open()
	return &copied, err
}

// ErrParticipantsUnknown marks a round from before ledger version 3, whose cost to each
// device only its updates could tell.
var ErrParticipantsUnknown = errors.New("with privacy.max_participations each device has its own account, and only the updates say who took part. " +
	"Restore the state folder or the updates topic, or set source.skip_deleted to charge the round to every device")

// Skip follows the ledger without folding, through the next entry that stands alone or
// else to its end. The book and the budget keep up, but the rule's state is stale until a
// rollback replaces it. The ids of the skipped rounds' updates are not remembered.
func (r *Refolder) Skip(ctx context.Context, h *History) error {
	return r.Env.Chain().Follow(ctx, h.Tip, func(entry *ledger.Entry, tip ledger.Tip) error {
		if entry.Kind == ledger.Round && entry.Restored == nil {
			budget, err := h.chargeUnread(r.Env, entry)
			if err != nil {
				return fmt.Errorf("round %d cannot be passed over: %w", entry.Round, err)
			}
			return h.skipRound(entry, tip, budget)
		}
		if err := r.Apply(ctx, h, entry, tip); err != nil || !entry.StandsAlone() {
			return err
		}
		return ledger.ErrStop
	})
}

func (h *History) skipRound(entry *ledger.Entry, tip ledger.Tip, budget Budget) error {
	rules, err := entry.Settings()
	if err != nil {
		return err
	}
	next := h.Server
	next.Budget, next.stale = budget, true
	if err := h.Advance(cut.Round{Entry: entry}, rules, next); err != nil {
		return err
	}
	h.Tip = tip
	return nil
}
