package replay

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/fedstreamer/streamer/pipeline/internal/evaluation"
	"github.com/fedstreamer/streamer/pipeline/internal/feed"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/pipeline/rounds"
)

// checkEvaluation folds an evaluation's reports again, if they are retained. No round
// depends on them, since the entry has the result.
func checkEvaluation(ctx context.Context, env *setup.Env, entry *ledger.Entry) error {
	result := entry.Evaluated
	if env.Reports == nil || result.Cause == ledger.Abandoned || (entry.Privacy != nil && entry.Privacy.Secret != env.Secret.Fingerprint()) {
		return nil
	}
	rule, err := evaluation.Recorded(result.Rule)
	if err != nil {
		return err
	}
	records, free := evaluation.Stored(ctx, env)
	defer free()
	outcome, err := rule.Fold(ctx, env, entry.Pipeline, result.Release, result.Admitted, records)
	switch {
	case errors.Is(err, feed.ErrGone):
		return nil
	case err != nil:
		return fmt.Errorf("the evaluation of release %d: %w", result.Release, err)
	case !maps.Equal(outcome.Metrics, result.Metrics):
		return &rounds.MismatchError{Round: result.Release, Detail: fmt.Sprintf("its evaluation gives %.300s, not %.300s", fmt.Sprint(outcome.Metrics), fmt.Sprint(result.Metrics))}
	default:
		return nil
	}
}
