package replay

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
)

// ErrNewRelease stops a replay that would release private data anew without
// Options.SpendPrivacy.
var ErrNewRelease = errors.New("this replay is a new release of private data, at a cost that the pipeline's budget neither counts nor limits")

// Cost is what a replay's new releases have cost the device that lost most. If production's
// budget renews, that is in the costliest period.
type Cost struct {
	// Epsilon covers the replay so far. WithProduction covers the ledger's rounds too.
	Epsilon, WithProduction float64
	Delta                   float64
	// BetweenValues is WithProduction for a reader who compares two contributions of a device,
	// and not one with zero. They can lie twice as far apart.
	BetweenValues float64
	// Exceeds is nil if the replay and the ledger's rounds together stay within production's
	// budget, at production's δ. A trial's own epsilon and delta may be anything.
	Exceeds *Budget
}

// Budget is the most that a pipeline lets a device lose.
type Budget struct{ Epsilon, Delta float64 }

// permitTrial decides whether results that production never released may be
// computed from the updates after a history, and gives the environment to do it in.
func (r *replay) permitTrial(ctx context.Context, from *history.History) (setup.Env, error) {
	private, spent := privacy.Of(r.env.Rule) != nil, from.Server.Budget.Account.Spent()
	var newestPrivate json.RawMessage
	err := r.env.Chain().Follow(ctx, from.Tip, func(entry *ledger.Entry, _ ledger.Tip) error {
		// Such a round has spent nothing, but its rows are as private as any.
		private = private || entry.Stats["skipped"] == privacy.SkippedTooFew
		if entry.Privacy != nil {
			_, showsBudget := entry.Stats["epsilon"]
			private, spent = private || showsBudget, privacy.Cost(entry.Privacy.Spent)
			r.spentInPeriod = privacy.Cost(entry.Privacy.InPeriod)
			if showsBudget {
				newestPrivate = entry.Rule
			}
		}
		return nil
	})
	if err != nil {
		return setup.Env{}, err
	}
	rule := r.Trial.Rule
	if rule == nil {
		rule = r.env.Rule
	}
	switch {
	case setup.IsSecure(rule):
		// It can only step anew from the sums that the helper has noised.
		return *r.env, nil
	case private && privacy.Of(rule) == nil:
		return setup.Env{}, errors.New("these updates are private, so a replay with changed settings needs privacy on, though its noise and epsilon may differ")
	case private && !r.SpendPrivacy:
		return setup.Env{}, ErrNewRelease
	}
	r.private, r.spentByProduction = private, spent
	if r.budget, err = r.budgetOf(newestPrivate); err != nil {
		return setup.Env{}, err
	}
	env := *r.env
	env.Secret = env.Secret.For(r.describeTrial(from.Tip))
	return env, nil
}

// budgetOf gives the privacy of a recorded rule, since the config may have been edited. With none, it is the config's.
func (r *replay) budgetOf(recorded json.RawMessage) (*privacy.Settings, error) {
	if recorded == nil {
		return privacy.Of(r.env.Rule), nil
	}
	rule, err := r.env.Rule.WithSettings(recorded)
	if err != nil {
		return nil, err
	}
	return privacy.Of(rule), nil
}

// describeTrial keys a trial's noise apart from production's and other trials'.
// Equal noise would otherwise show where two aggregates happen to be equal.
func (r *replay) describeTrial(from ledger.Tip) []byte {
	var rule, cutBy json.RawMessage
	if r.Trial.Rule != nil {
		rule = r.Trial.Rule.Settings()
	}
	if r.Trial.Rounds != nil {
		cutBy = setup.JSON(r.Trial.Rounds.WithDefaults())
	}
	purpose := fmt.Appendf(nil, "%q %d %q %q %q %q %q", from.Pipeline, from.Round, rule, cutBy, history.ModelDigest(r.Trial.Model),
		setup.JSON(r.env.Rounds), history.ModelDigest(r.env.Model))
	if r.Trial.Without != nil {
		purpose = fmt.Appendf(purpose, " without %q", slices.Sorted(slices.Values(*r.Trial.Without)))
	}
	if r.Trial.Columns != nil {
		purpose = fmt.Appendf(purpose, " columns %s", setup.JSON(r.Trial.Columns))
	}
	return purpose
}

func (r *replay) costOf(tried history.Server) *Cost {
	settings := privacy.Of(tried.Rule)
	if settings == nil || setup.IsSecure(tried.Rule) {
		return nil
	}
	spent, byProduction := tried.Budget.Account.Spent(), r.spentByProduction
	if r.budget != nil && r.budget.Period > 0 {
		byProduction = r.spentInPeriod
		// A trial that may have other periods is held whole against one.
		if record := tried.Budget.Record(); record != nil && settings.Period == r.budget.Period && r.Trial.Rounds == nil {
			spent = privacy.Cost(record.InPeriod)
		}
	}
	together := spent.Plus(byProduction)
	doubled := privacy.Cost{MuSquared: 4 * together.MuSquared, Delta: together.Delta, Pure: 2 * together.Pure}
	cost := &Cost{
		Epsilon: spent.Epsilon(settings.Delta), WithProduction: together.Epsilon(settings.Delta),
		BetweenValues: doubled.Epsilon(settings.Delta), Delta: settings.Delta,
	}
	if r.budget != nil && !r.budget.Allows(together) {
		cost.Exceeds = &Budget{r.budget.Epsilon, r.budget.Delta}
	}
	return cost
}
