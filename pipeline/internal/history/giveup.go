package history

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/pipeline/internal/cut"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/schemas"
)

// Loss is the rest of a ledger, after a history whose next round has lost its updates.
type Loss struct {
	// History is at the ledger's tip, but has the model that round StateOf left.
	History *History
	StateOf int64
	// First is the first round that could not be folded.
	First int64

	// schema is that of the newest round, for a history that had no model yet.
	schema []schemas.Spec
	// released tells the release of each lost round.
	released map[int64]fingerprint
	// whole is set if History has the whole release of its own round.
	whole bool
	// gated is the newest release that was to be kept for promotion.
	gated int64
}

type fingerprint struct {
	digest   string
	modelSum uint32
}

// FindLoss follows the ledger to its end without folding. The history stays as it is.
func (r *Refolder) FindLoss(ctx context.Context, from *History) (*Loss, error) {
	h, err := from.clone()
	if err != nil {
		return nil, err
	}
	loss := &Loss{History: h, StateOf: h.Tip.Round, First: h.Tip.Round + 1, released: map[int64]fingerprint{}}
	return loss, r.Env.Chain().Follow(ctx, h.Tip, func(entry *ledger.Entry, tip ledger.Tip) error {
		if entry.Checkpoint != nil {
			// Its writer has moved the ledger on since it was searched for one.
			return &ledger.SupersededError{By: entry}
		}
		if entry.Candidate != nil && entry.Candidate.Kept {
			loss.gated = entry.Round
		}
		if entry.Kind != ledger.Round {
			if err := r.Apply(ctx, h, entry, tip); err != nil || r.OnDirection == nil || !entry.Kind.Directs() {
				return err
			}
			return r.OnDirection(ctx, h)
		}
		budget, guessed, err := h.chargeRecorded(r.Env, entry)
		if guessed && r.Env.Rounds.Mode == rounds.Window {
			// The caps share out all of δ, so one release more for everyone would leave no finite ε.
			return fmt.Errorf("round %d cannot be computed again: %w. An older Streamer committed it with privacy.max_participations, "+
				"so only the updates say who took part. Restore the state folder or the updates topic", loss.First, rounds.ErrUpdatesGone)
		}
		if err == nil && entry.Restored != nil {
			loss.StateOf = entry.Round
			h.Server, _, err = r.recompute(ctx, h, entry)
			budget.Account = budget.Account.WithBuffers(h.Server.Budget.Account.Buffers())
		}
		if err != nil {
			return fmt.Errorf("round %d: %w", entry.Round, err)
		}
		loss.schema, loss.released[entry.Round] = entry.Schema, fingerprint{entry.Digest, entry.ModelSum}
		return h.skipRound(entry, tip, budget)
	})
}

// Adopt takes the model of a lost round from a sink, if it is the one that the ledger
// describes. The rest of the rule's state stays as it could be rebuilt.
func (l *Loss) Adopt(rule executor.Rule, release schemas.Release) error {
	state, err := l.stateFor(rule)
	if err != nil {
		return err
	}
	if state, err = withModel(rule, state, release.Model); err != nil {
		return err
	}
	recorded := l.released[release.Round]
	found := Server{Rule: rule, State: state, Metrics: schemas.Nest(release.Metrics), Stats: schemas.Nest(release.Stats), Budget: l.History.Server.Budget}
	value := found.Value()
	// The state's on-read variables are older than the release's, and no digest covers them.
	whole := ledger.Digest(value) == recorded.digest && !slices.ContainsFunc(schemas.Flatten(value), isReference)
	if !whole && ledger.ModelChecksum(state.Model()) != recorded.modelSum {
		return errors.New("it is not the model that the ledger describes")
	}
	l.History.Server, l.StateOf, l.whole = found, release.Round, whole && release.Round == l.History.Tip.Round
	return nil
}

func isReference(leaf schemas.Leaf) bool {
	_, is := leaf.Value.(schemas.Reference)
	return is
}

func withModel(rule executor.Rule, state executor.State, model schemas.Model) (executor.State, error) {
	type replaceable interface {
		WithModel(schemas.Model) (executor.State, error)
	}
	if state, ok := state.(replaceable); ok {
		return state.WithModel(model)
	}
	return rule.Start(model)
}

func (l *Loss) stateFor(rule executor.Rule) (executor.State, error) {
	state, err := l.History.Server.StateFor(rule, l.schema)
	if err != nil {
		return nil, fmt.Errorf("the state after round %d cannot take the changed settings: %w", l.StateOf, err)
	}
	return state, nil
}

// GoOn gives the entry that goes on after the lost rounds, to follow the history's tip at
// that time. A claim will do for windows, which share no state, and if the newest release
// has been adopted whole. Otherwise it is a rollback, which tells devices the model.
func (r *Refolder) GoOn(loss *Loss, outputs map[string]OutputState, now time.Time) (*ledger.Entry, error) {
	h, err := loss.History.clone()
	if err == nil {
		err = h.LoseIntent(r.Env)
	}
	if err != nil {
		return nil, err
	}
	entry := &ledger.Entry{Kind: ledger.Claim, LostFrom: loss.First}
	switch {
	case r.Env.Rounds.Mode == rounds.Window:
		h.Server = Server{Budget: h.Server.Budget}
		return entry, h.Snapshot().PutIn(entry, outputs)
	case loss.whole:
		// Nothing says who counted in the lost rounds, so a resend could count again.
		h.Book.CloseEarlierRounds()
		if loss.gated == h.Tip.Round && h.mayCallFor(loss.gated) {
			h.keep(loss.gated, h.Server)
		}
		return entry, h.Snapshot().PutIn(entry, outputs)
	}
	state, err := loss.stateFor(r.Env.Rule)
	if err != nil {
		return nil, err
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
