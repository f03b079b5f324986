package pipeline

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
)

// ErrNewRelease stops a replay that would release private data anew without
// ReplayOptions.SpendPrivacy.
var ErrNewRelease = errors.New("this replay is a new release of private data, at a cost that the pipeline's budget does not count")

// ReplayCost is what a replay's new releases have cost the device that lost most.
type ReplayCost struct {
	// Epsilon covers the replay so far. WithProduction covers the ledger's rounds too.
	Epsilon, WithProduction float64
	Delta                   float64
}

// permitTrial decides whether results that production never released may be
// computed from the updates after a history, and gives the environment to do it in.
func (r *replay) permitTrial(ctx context.Context, from *history) (*environment, error) {
	private, spent := privacy.Of(r.env.Rule) != nil, from.server.budget.account.Spent()
	err := r.env.follow(ctx, from.Tip, func(entry *ledger.Entry, _ ledger.Tip) error {
		// Such a round has spent nothing, but its rows are as private as any.
		private = private || entry.Stats["skipped"] == privacy.SkippedTooFew
		if entry.Privacy != nil {
			_, showsBudget := entry.Stats["epsilon"]
			private, spent = private || showsBudget, privacy.Cost(entry.Privacy.Spent)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	rule := r.Trial.Rule
	if rule == nil {
		rule = r.env.Rule
	}
	switch {
	case private && privacy.Of(rule) == nil:
		return nil, errors.New("these updates are private, so a replay with changed settings needs privacy on")
	case private && !r.SpendPrivacy:
		return nil, ErrNewRelease
	}
	r.private, r.spentByProduction = private, spent
	config := r.env.Config
	config.Secret = config.Secret.For(r.describeTrial(from.Tip))
	return newEnvironment(config)
}

// describeTrial keys a trial's noise apart from production's and other trials'.
// Equal noise would otherwise show where two aggregates happen to be equal.
func (r *replay) describeTrial(from ledger.Tip) []byte {
	var rule, rounds json.RawMessage
	if r.Trial.Rule != nil {
		rule = r.Trial.Rule.Settings()
	}
	if r.Trial.Rounds != nil {
		rounds = encodeRules(rulesOf(*r.Trial.Rounds))
	}
	return fmt.Appendf(nil, "%q %d %q %q %q %q %q", from.Pipeline, from.Round, rule, rounds, modelDigest(r.Trial.Model),
		encodeRules(rulesOf(r.env.Rounds)), modelDigest(r.env.Model))
}

func (r *replay) costOf(tried server) *ReplayCost {
	settings := privacy.Of(tried.rule)
	if settings == nil {
		return nil
	}
	spent := tried.budget.account.Spent()
	return &ReplayCost{spent.Epsilon(settings.Delta), spent.Plus(r.spentByProduction).Epsilon(settings.Delta), settings.Delta}
}
