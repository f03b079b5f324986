package replay

import (
	"context"
	"math"
	"slices"

	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/sources"
)

// OldestRound gives the oldest round within reach: Run can compute it and every later
// one, and Rollback can return to the one before it too. If retention has left no such
// round, it is the open one. It lists the checkpoints, and does not check them for damage.
func OldestRound(ctx context.Context, config Config) (int64, error) {
	env, err := config.open(ctx)
	if err != nil {
		return 0, err
	}
	return oldestRound(ctx, env, math.MaxInt64)
}

// oldestRound gives the oldest round from which all up to the last can be computed.
func oldestRound(ctx context.Context, env *setup.Env, last int64) (int64, error) {
	bounds, err := env.Log().Bounds(ctx)
	if err != nil {
		return 0, err
	}
	// lost is the newest round that lacks updates, and start the first from there on
	// whose state is stored: in an entry, or in a checkpoint.
	var newest, lost, start int64
	err = env.Chain().Follow(ctx, ledger.Tip{}, func(entry *ledger.Entry, _ ledger.Tip) error {
		if entry.Round > last {
			return ledger.ErrStop
		}
		if lacksUpdates(entry, bounds) {
			lost, start = entry.Round, math.MaxInt64
		}
		if entry.StandsAlone() || entry.Checkpoint != nil {
			start = min(start, entry.Round)
		}
		newest = entry.Round
		return nil
	})
	if err != nil {
		return 0, err
	}
	stored, err := history.ListCheckpoints(ctx, env)
	if err != nil {
		return 0, err
	}
	return slices.Min(append(stored.From(lost), start, newest)) + 1, nil
}

func lacksUpdates(entry *ledger.Entry, bounds map[sources.Partition]sources.Bounds) bool {
	return entry.Kind == ledger.Round && slices.ContainsFunc(entry.Needs(), func(admitted *ledger.Admitted) bool {
		held, exists := bounds[admitted.Partition]
		return !exists || admitted.Earliest() < held.Start
	})
}

// locateInReach is locate for a whole ledger. A selection with no start of its own
// begins at the oldest round within reach, if that leaves it any.
func locateInReach(ctx context.Context, env *setup.Env, selection Selection) (span, error) {
	whole, err := locate(ctx, env, ledger.Tip{}, selection)
	if err != nil || whole.first == 0 || selection.From > 0 || !selection.Since.IsZero() {
		return whole, err
	}
	selection.From, err = oldestRound(ctx, env, whole.last)
	if err != nil || selection.From <= whole.first || selection.From > whole.last {
		return whole, err
	}
	env.Logger.Info("starting at the oldest round within reach, since retention has removed earlier updates", "round", selection.From)
	reached, err := locate(ctx, env, ledger.Tip{}, selection)
	reached.shortened = true
	return reached, err
}
