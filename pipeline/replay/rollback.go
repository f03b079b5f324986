package replay

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/internal/format/valuecodec"
	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/schemas"
)

var (
	errWindows  = errors.New("windows have no model to roll back, and each has one final release; `streamer replay --set` computes them anew")
	errNoRounds = errors.New("no round has been committed, so there is nothing to roll back")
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
	case errors.Is(err, rounds.ErrUpdatesGone):
		return 0, fmt.Errorf("round %d can no longer be rebuilt: %w. If its model was saved, `streamer rollback CONFIG --model FILE` returns to that",
			to, suggestCheckpoints(ctx, env, err, to, "These later rounds have checkpoints"))
	case err != nil:
		return 0, fmt.Errorf("round %d can no longer be rebuilt: %w", to, err)
	case past.Tip.Empty() || past.Tip.Round < to:
		return 0, fmt.Errorf("round %d has not been committed; the newest is round %d", to, past.Tip.Round)
	case env.Rounds.Mode == rounds.Window:
		return 0, errWindows
	case !past.Server.HasModel():
		return 0, errors.New("there is no round 0, because the pipeline started without model.init")
	}
	state, err := past.Server.StateFor(env.Rule, nil)
	if err != nil {
		return 0, fmt.Errorf("the state after round %d cannot take today's settings: %w", to, err)
	}
	return commitRollback(ctx, env, past, state, to)
}

// RollbackToModel is Rollback to a saved model, which must have the pipeline's variables.
// The rest of the rule's state starts afresh, and the privacy budget stays as it is. It
// works even if retention has removed the updates of rounds that no checkpoint covers.
func RollbackToModel(ctx context.Context, config Config, model schemas.Model) (round int64, err error) {
	env, err := config.open(ctx)
	if err != nil {
		return 0, err
	}
	if env.Rounds.Mode == rounds.Window {
		return 0, errWindows
	}
	state, err := env.Rule.Start(model)
	if err != nil {
		return 0, fmt.Errorf("the settings do not fit the model: %w", err)
	}
	if err := checkVariables(ctx, env, state.Specs()); err != nil {
		return 0, err
	}
	// This takes the path of the next start, so that no entry is written which that could not reach.
	refolder := history.Refolder{Env: env}
	defer refolder.Close()
	newest, err := refolder.Rebuild(ctx, math.MaxInt64)
	if errors.Is(err, rounds.ErrUpdatesGone) {
		err = refolder.Skip(ctx, newest)
	}
	if err != nil {
		return 0, err
	}
	return commitRollback(ctx, env, newest, state, ledger.SavedModel)
}

// checkVariables compares variables with those of the ledger's first round.
func checkVariables(ctx context.Context, env *setup.Env, given []schemas.Spec) error {
	var first *ledger.Entry
	err := env.Chain().Follow(ctx, ledger.Tip{}, func(entry *ledger.Entry, _ ledger.Tip) error {
		if entry.Kind != ledger.Round {
			return nil
		}
		first = entry
		return ledger.ErrStop
	})
	if first == nil {
		return cmp.Or(err, errNoRounds)
	}
	for i := range max(len(given), len(first.Schema)) {
		if has, wants := variableAt(given, i), variableAt(first.Schema, i); has != wants {
			return fmt.Errorf("the model has %s where the pipeline has %s", has, wants)
		}
	}
	return nil
}

func variableAt(specs []schemas.Spec, i int) string {
	if i >= len(specs) {
		return "no further variable"
	}
	return fmt.Sprintf("the variable %q of %s %v", specs[i].Name, specs[i].DType, specs[i].Shape)
}

// commitRollback appends a state to the ledger, of which past is some beginning.
func commitRollback(ctx context.Context, env *setup.Env, past *history.History, state executor.State, to int64) (int64, error) {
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
			if newer.Resume.Cursors != nil {
				entry.Resume.Cursors = newer.Resume.Cursors
			}
			if newer.Kind == ledger.Round {
				entry.Rounds, spent = newer.Rounds, newer.Privacy
			}
			return nil
		})
		if err != nil {
			return 0, err
		}
		if tip.Round == 0 {
			return 0, errNoRounds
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
