package replay

import (
	"context"
	"slices"

	"github.com/fedstreamer/streamer/executor/analytics"
	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/pipeline/internal/fold"
	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/rounds"
)

// dropIdleChanges takes out of a private trial what leaves production's results as they are. If
// nothing is left, the replay gives those results, which are no new release.
func (r *replay) dropIdleChanges(ctx context.Context) error {
	if r.recuts || privacy.Of(r.env.Rule) == nil {
		return nil
	}
	sameValues := func(was, is rounds.Settings) bool {
		return was.Goal == is.Goal && was.Staleness == is.Staleness && (was.AmendFor > 0) == (is.AmendFor > 0)
	}
	if r.holdsForRounds(sameValues) {
		r.Trial.Rounds = nil
	}
	if r.Trial.Rule == nil || r.Trial.Rounds != nil || !r.onlyRaisesBudget() {
		return nil
	}
	same := true
	if queries, is := r.Trial.Rule.(*analytics.Rule); is {
		var err error
		// The budget sets how rare a group may be shown, and a newer syntax may read a query otherwise.
		if same, err = r.repeatsProduction(ctx, queries); err != nil {
			return err
		}
	}
	if same {
		r.Trial.Rule = nil
	}
	return nil
}

// onlyRaisesBudget reports whether the trial's rule is written as each recorded one, but perhaps for a higher epsilon.
func (r *replay) onlyRaisesBudget() bool {
	is := privacy.Of(r.Trial.Rule)
	return is != nil && !slices.ContainsFunc(r.span.settings, func(recorded stretch) bool {
		rule, err := r.Trial.Rule.WithSettings([]byte(recorded.rule))
		if err != nil || privacy.Of(rule) == nil || privacy.Of(rule).Epsilon > is.Epsilon {
			return true
		}
		return slices.ContainsFunc(diffSettings("", rule.Settings(), r.Trial.Rule.Settings()), func(edit Edit) bool {
			return edit.Key != "privacy.epsilon" && !isDerived(edit)
		})
	})
}

// disguised has a recorded rule's settings, and so its noise. Its results must not be shown.
type disguised struct {
	*analytics.Rule
	settings []byte
}

func (d disguised) Settings() []byte { return d.settings }

// repeatsProduction reports whether queries, with production's noise, give every selected result.
func (r *replay) repeatsProduction(ctx context.Context, queries *analytics.Rule) (bool, error) {
	production, trial := history.Refolder{Env: r.env}, history.Refolder{Env: r.env}
	defer production.Close()
	defer trial.Close()
	h, err := production.Rebuild(ctx, r.span.first-1)
	if err != nil {
		return false, err
	}
	same := true
	err = r.env.Chain().Follow(ctx, h.Tip, func(entry *ledger.Entry, tip ledger.Tip) error {
		if entry.Round > r.span.last || !same {
			return ledger.ErrStop
		}
		if entry.Kind != ledger.Round {
			return production.Apply(ctx, h, entry, tip)
		}
		tried, _, err := trial.Fold(ctx, h, disguised{queries, r.respelled(string(entry.Rule))}, entry, fold.Lenient{})
		if err != nil {
			return err
		}
		if err := production.Apply(ctx, h, entry, tip); err != nil {
			return err
		}
		same = !differ{}.result(Window{}, sideOf(h), side{entry.Round, tried.Value()}).Differs()
		return nil
	})
	return same, err
}
