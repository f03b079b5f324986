package history

import (
	"context"
	"fmt"
	"time"

	"github.com/fedstreamer/streamer/pipeline/internal/cut"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/schemas"
)

// Loss is the rest of a ledger, after a history whose next round has lost its updates.
type Loss struct {
	// History is at the ledger's tip, but has the state that round StateOf left.
	History *History
	StateOf int64
	// First is the first round that could not be folded.
	First int64

	// schema is that of the newest round, for a history that had no model yet.
	schema []schemas.Spec
}

// FindLoss follows the ledger to its end without folding. The history stays as it is.
func (r *Refolder) FindLoss(ctx context.Context, from *History) (*Loss, error) {
	h, err := from.clone()
	if err != nil {
		return nil, err
	}
	loss := &Loss{History: h, StateOf: h.Tip.Round, First: h.Tip.Round + 1}
	return loss, r.Env.Chain().Follow(ctx, h.Tip, func(entry *ledger.Entry, tip ledger.Tip) error {
		if entry.Checkpoint != nil {
			// Its writer has moved the ledger on since it was searched for one.
			return &ledger.SupersededError{By: entry}
		}
		if entry.Kind != ledger.Round {
			return r.Apply(ctx, h, entry, tip)
		}
		budget, capped, err := r.chargeEveryone(h.Server.Budget, entry)
		if capped && r.Env.Rounds.Mode == rounds.Window {
			// The caps share out all of δ, so one release more for everyone would leave no finite ε.
			return fmt.Errorf("round %d cannot be computed again: %w. Windows with privacy.max_participations cannot be given up, "+
				"since only the updates say who took part. Restore the state folder or the updates topic", loss.First, rounds.ErrUpdatesGone)
		}
		if err == nil && entry.Restored != nil {
			loss.StateOf = entry.Round
			h.Server, _, err = r.recompute(ctx, h, entry)
		}
		if err != nil {
			return fmt.Errorf("round %d: %w", entry.Round, err)
		}
		loss.schema = entry.Schema
		return h.skipRound(entry, tip, budget)
	})
}

// GiveUp gives the entry that goes on without the lost rounds, to follow the history's tip
// at that time. In training it is a rollback, because devices need the model to go on from.
// Windows share no state, so there a claim will do.
func (r *Refolder) GiveUp(loss *Loss, outputs map[string]OutputState, now time.Time) (*ledger.Entry, error) {
	h, err := loss.History.clone()
	if err != nil {
		return nil, err
	}
	entry := &ledger.Entry{Kind: ledger.Claim, LostFrom: loss.First}
	if r.Env.Rounds.Mode == rounds.Window {
		h.Server = Server{Budget: h.Server.Budget}
		return entry, h.Snapshot().PutIn(entry, outputs)
	}
	state, err := h.Server.StateFor(r.Env.Rule, loss.schema)
	if err != nil {
		return nil, fmt.Errorf("the state after round %d cannot take the changed settings: %w", loss.StateOf, err)
	}
	entry.Kind, entry.Cause, entry.Round, entry.Time = ledger.Round, ledger.Rollback, h.Tip.Round+1, ledger.Stamp(now)
	entry.Rounds, entry.Resume.Cursors, entry.Restored = h.Rounds, h.Book.Cursors(), &ledger.Restored{Round: loss.StateOf}
	rules, err := entry.Settings()
	if err != nil {
		return nil, err
	}
	next := RolledBack(r.Env.Rule, state, entry, h.Server.Budget)
	next.Describe(entry)
	if err := h.Advance(cut.Round{Entry: entry}, rules, next); err != nil {
		return nil, err
	}
	return entry, h.Snapshot().PutIn(entry, outputs)
}
