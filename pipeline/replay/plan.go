package replay

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
)

// Plan is what a replay is about to do.
type Plan struct {
	// ID is shared only by replays that number and compute their rounds alike. So it
	// tells whether the rounds that a sink holds are this replay's.
	ID string
	// First and Last are the selected rounds of the ledger, or 0 with no ledger.
	First, Last int64
	// Windows is set if those rounds are windows, and Trial if any setting is tried.
	Windows, Trial bool
	Edits          []Edit
	// NewerSyntax is set if some round's queries were read in an older syntax than the config's are.
	NewerSyntax bool
}

// chooseTrial settles what is tried beside the selected rounds.
func (r *replay) chooseTrial(ctx context.Context) error {
	edits, changed, err := r.findEdits()
	if err != nil {
		return err
	}
	if r.TryConfigured {
		changed.Without = r.Trial.Without
		r.Trial = changed
	}
	if r.Trial.Columns != nil && bytes.Equal(setup.JSON(r.Trial.Columns), setup.JSON(r.env.Columns)) {
		r.Trial.Columns = nil
	}
	r.lastRevisions = r.span.lastRevisions()
	if err := r.weighTrial(ctx); err != nil {
		return err
	}
	return r.announce(r.production.Tip, edits)
}

// weighTrial finds out what the trial's settings can change.
func (r *replay) weighTrial(ctx context.Context) error {
	if err := r.checkColumns(); err != nil {
		return err
	}
	if r.Trial.Rounds != nil {
		if err := r.Trial.Rounds.Check(); err != nil {
			return err
		}
	}
	if err := r.doubtColumns(ctx); err != nil {
		return err
	}
	if err := r.doubtEarlierArrivals(); err != nil {
		return err
	}
	if err := r.weighCuts(ctx); err != nil || !r.TryConfigured {
		return err
	}
	return r.dropIdleChanges(ctx)
}

func (r *replay) announce(from ledger.Tip, edits []Edit) error {
	if r.OnStart == nil {
		return nil
	}
	described := r.describeTrial(from)
	if from.Empty() {
		described = slices.Concat(described, r.env.Rule.Settings(), setup.JSON(r.env.Columns))
	}
	return r.OnStart(Plan{
		ID: fmt.Sprintf("%x", sha256.Sum256(described)), First: r.span.first, Last: r.span.last,
		Windows: r.span.windows != nil, Trial: !r.Trial.isZero(), Edits: slices.DeleteFunc(slices.Clone(edits), isDerived),
		NewerSyntax: slices.ContainsFunc(edits, func(edit Edit) bool { return edit.Key == syntaxKey && edit.Recorded == "" }) && !slices.ContainsFunc(edits, isOfQueries),
	})
}
