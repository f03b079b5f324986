package pipeline

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/fedstreamer/streamer/internal/format/valuecodec"
	"github.com/fedstreamer/streamer/pipeline/internal/admit"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
)

// Rollback commits the open round with the model and optimizer state of an
// earlier one, and gives the new round's number. It only appends to the ledger:
// a running owner releases the round within a second, or else the next Run does.
func Rollback(ctx context.Context, config Config, to int64) (round int64, err error) {
	env, err := newEnvironment(config)
	if err != nil {
		return 0, err
	}
	refolder := newRefolder(env)
	defer refolder.close()
	if to < 0 {
		return 0, errors.New("rounds count from 0, the initial model")
	}
	past, err := env.rebuild(ctx, refolder, to)
	switch {
	case err != nil:
		return 0, fmt.Errorf("round %d can no longer be rebuilt: %w", to, env.suggestLaterTarget(ctx, err, to))
	case past.Tip.Empty() || past.Tip.Round < to:
		return 0, fmt.Errorf("round %d has not been committed; the newest is round %d", to, past.Tip.Round)
	case env.Rounds.Mode == admit.Window:
		return 0, errors.New("windows have no model to roll back, and each has one final release; `streamer replay --set` computes them anew")
	case past.server.value() == nil:
		return 0, errors.New("there is no round 0, because the pipeline started without model.init")
	}
	state, err := past.server.stateFor(env.Rule, nil)
	if err != nil {
		return 0, fmt.Errorf("the state after round %d cannot take today's settings: %w", to, err)
	}
	var saved bytes.Buffer
	if err := valuecodec.Write(&saved, state.Save()); err != nil {
		return 0, err
	}
	entry := &ledger.Entry{
		Kind: ledger.Round, Cause: ledger.Rollback, Resume: past.book.Resume(), Rounds: past.Rounds,
		Restored: &ledger.Restored{Round: to, State: saved.Bytes()},
	}
	describe := func(spent *ledger.Privacy) {
		rolledBackTo(env.Rule, state, entry, recordedBudget(spent)).describe(entry)
	}
	describe(past.server.budget.record())
	return env.appendRollback(ctx, past.Tip, entry, describe)
}

// appendRollback tries until it comes between two of the owner's rounds. The
// release shows what they have spent, so it is described again if that changes.
func (e *environment) appendRollback(ctx context.Context, tip ledger.Tip, entry *ledger.Entry, describe func(*ledger.Privacy)) (int64, error) {
	for {
		var spent *ledger.Privacy
		err := e.follow(ctx, tip, func(newer *ledger.Entry, after ledger.Tip) error {
			if tip = after; newer.Kind == ledger.Round {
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
		committed, err := e.propose(ctx, tip, entry, rand.Text())
		if superseded := (*supersededError)(nil); !errors.As(err, &superseded) {
			return committed.Round, err
		}
	}
}

func (e *environment) suggestLaterTarget(ctx context.Context, err error, after int64) error {
	if rounds := e.checkpointsFrom(ctx, after); errors.Is(err, ErrUpdatesGone) && len(rounds) > 0 {
		return fmt.Errorf("%w. These later rounds have checkpoints: %v", err, rounds)
	}
	return err
}
