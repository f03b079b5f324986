package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/fedstreamer/streamer/executor"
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
	past, err := rebuild(ctx, env, to)
	if errors.Is(err, rounds.ErrUpdatesGone) {
		return 0, fmt.Errorf("%w. If its model was saved, `streamer rollback CONFIG --model FILE` returns to that", err)
	} else if err != nil {
		return 0, err
	}
	state, err := past.Server.StateFor(env.Rule, nil)
	if err != nil {
		return 0, fmt.Errorf("the state after round %d cannot take today's settings: %w", to, err)
	}
	return commitRollback(ctx, env, past, state, to)
}

// RollbackToModel is Rollback to a saved model, which must have the newest round's variables.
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
	wanted, err := newestVariables(ctx, env)
	if err != nil {
		return 0, err
	}
	if err := checkVariables(state.Specs(), wanted); err != nil {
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

// newestVariables gives those of the ledger's newest round.
func newestVariables(ctx context.Context, env *setup.Env) (newest []schemas.Spec, err error) {
	committed := false
	err = env.Chain().Follow(ctx, ledger.Tip{}, func(entry *ledger.Entry, _ ledger.Tip) error {
		if entry.Kind == ledger.Round {
			newest, committed = entry.Schema, true
		}
		return nil
	})
	if !committed {
		return nil, cmp.Or(err, errNoRounds)
	}
	return newest, err
}

func checkVariables(given, wanted []schemas.Spec) error {
	for i := range max(len(given), len(wanted)) {
		if has, wants := variableAt(given, i), variableAt(wanted, i); has != wants {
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
	if err := past.LoseIntent(env); err != nil {
		return 0, err
	}
	entry, err := past.RollbackEntry(state, to)
	if err != nil {
		return 0, err
	}
	describe := func(spent *ledger.Privacy) {
		history.RolledBack(env.Rule, state, entry, history.RecordedBudget(spent)).Describe(entry)
	}
	describe(past.Server.Budget.Record())
	var spent *ledger.Privacy
	variables := state.Specs()
	if past.Server.HasModel() {
		variables = past.Server.Specs()
	}
	return appendAct(ctx, env, past.Tip, entry, func(newer *ledger.Entry) {
		if newer.Resume.Cursors != nil {
			entry.Resume.Cursors = newer.Resume.Cursors
		}
		if newer.Kind == ledger.Round {
			entry.Rounds, variables = newer.Rounds, newer.Schema
		}
		spent = cmp.Or(newer.Privacy, spent)
	}, func(tip ledger.Tip) error {
		if tip.Round == 0 {
			return errNoRounds
		}
		if to == ledger.SavedModel {
			// A reshape may have come since the first check.
			if err := checkVariables(state.Specs(), variables); err != nil {
				return err
			}
		}
		// The release shows what has been spent, so it is described again if that has changed.
		if spent != nil {
			describe(spent)
			spent = nil
		}
		return nil
	})
}
