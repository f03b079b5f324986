package replay

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/fedstreamer/streamer/internal/format/valuecodec"
	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/pipeline/rounds"
)

// Rollback commits the open round with the model and optimizer state of an
// earlier one, and gives the new round's number. It only appends to the ledger:
// a running owner releases the round within a second, or else the next Run does.
func Rollback(ctx context.Context, config Config, to int64) (round int64, err error) {
	env, err := config.open(ctx)
	if err != nil {
		return 0, err
	}
	refolder := history.Refolder{Env: env}
	defer refolder.Close()
	if to < 0 {
		return 0, errors.New("rounds count from 0, the initial model")
	}
	past, err := refolder.Rebuild(ctx, to)
	switch {
	case err != nil:
		return 0, fmt.Errorf("round %d can no longer be rebuilt: %w", to, suggestCheckpoints(ctx, env, err, to, "These later rounds have checkpoints"))
	case past.Tip.Empty() || past.Tip.Round < to:
		return 0, fmt.Errorf("round %d has not been committed; the newest is round %d", to, past.Tip.Round)
	case env.Rounds.Mode == rounds.Window:
		return 0, errors.New("windows have no model to roll back, and each has one final release; `streamer replay --set` computes them anew")
	case !past.Server.HasModel():
		return 0, errors.New("there is no round 0, because the pipeline started without model.init")
	}
	state, err := past.Server.StateFor(env.Rule, nil)
	if err != nil {
		return 0, fmt.Errorf("the state after round %d cannot take today's settings: %w", to, err)
	}
	var saved bytes.Buffer
	if err := valuecodec.Write(&saved, state.Save()); err != nil {
		return 0, err
	}
	entry := &ledger.Entry{
		Kind: ledger.Round, Cause: ledger.Rollback, Resume: ledger.Resume{Cursors: past.Book.Cursors()}, Rounds: past.Rounds,
		Restored: &ledger.Restored{Round: to, State: saved.Bytes()},
	}
	describe := func(spent *ledger.Privacy) {
		history.RolledBack(env.Rule, state, entry, history.RecordedBudget(spent)).Describe(entry)
	}
	describe(past.Server.Budget.Record())
	return appendRollback(ctx, env, past.Tip, entry, describe)
}

// appendRollback tries until it comes between two of the owner's rounds. The
// release shows what they have spent, so it is described again if that changes.
func appendRollback(ctx context.Context, env *setup.Env, tip ledger.Tip, entry *ledger.Entry, describe func(*ledger.Privacy)) (int64, error) {
	for {
		var spent *ledger.Privacy
		err := env.Chain().Follow(ctx, tip, func(newer *ledger.Entry, after ledger.Tip) error {
			tip = after
			if newer.Kind == ledger.Round {
				entry.Resume.Cursors, entry.Rounds, spent = newer.Resume.Cursors, newer.Rounds, newer.Privacy
			}
			return nil
		})
		if err != nil {
			return 0, err
		}
		if tip.Round == 0 {
			return 0, errors.New("no round has been committed, so there is nothing to roll back")
		}
		if spent != nil {
			describe(spent)
		}
		committed, err := env.Chain().Propose(ctx, tip, entry, rand.Text(), env.Now())
		if _, lost := errors.AsType[*ledger.SupersededError](err); !lost {
			return committed.Round, err
		}
	}
}
