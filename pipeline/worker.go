package pipeline

import (
	"context"
	"errors"
	"unique"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/pipeline/internal/admit"
	"github.com/fedstreamer/streamer/pipeline/internal/fleet"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// RunWorker reads and folds a share of the partitions for the coordinator that
// has the same Exchange, until the context is cancelled. It keeps no state, uses
// none of the config's stores or outputs, and takes the coordinator's settings.
func RunWorker(ctx context.Context, config Config) error {
	if config.Exchange == nil {
		return errors.New("a worker needs an Exchange")
	}
	env, err := newEnvironment(config)
	if err != nil {
		return err
	}
	on, err := env.Factory.CreateExecutor(cardinalities(env.Rounds.Goal))
	if err != nil {
		return err
	}
	err = fleet.Work(ctx, fleet.WorkerOptions{
		Exchange: env.Exchange, Source: env.Source, Rule: env.Rule, Retrier: env.retrier, Ignored: env.noteIgnored,
		NewFolder: func(source sources.Source) fleet.Folder {
			cached := &environment{Config: env.Config, retrier: env.retrier}
			cached.Source = source
			return &workerFolder{refolder: newRefolder(cached), on: on}
		},
	})
	if ctx.Err() != nil {
		err = nil
	}
	return errors.Join(err, env.Factory.CleanUpExecutor(cardinalities(env.Rounds.Goal)))
}

// workerFolder folds granted positions just as recovery folds recorded ones.
type workerFolder struct {
	refolder *refolder
	on       executor.Executor
	fold     executor.PartialFold
	rules    admit.Rules
	round    int64
}

func (w *workerFolder) Begin(form executor.Form, settings fleet.Settings, round int64) (err error) {
	w.refolder.bench.clear()
	if w.rules, err = recordedRounds(&ledger.Entry{Round: round, Rounds: settings.Rounds}); err != nil {
		return err
	}
	if w.fold, err = fleet.BeginPartial(w.on, form); err != nil {
		return err
	}
	w.refolder.bench.readFor(form)
	w.refolder.bench.fold, w.round = w.fold, round
	return nil
}

func (w *workerFolder) TrustChecks(passed bool) {
	if w.fold != nil {
		w.fold.TrustChecks(passed)
	}
}

func (w *workerFolder) Fold(ctx context.Context, positions *ledger.Admitted) error {
	err := w.refolder.foldPartition(ctx, positions, w.round, w.rules, func(_ *schemas.Update, err error) error { return err })
	return errors.Join(err, w.refolder.bench.flush())
}

func (w *workerFolder) Partial(partition sources.Partition) (any, error) {
	return w.fold.Partial(laneOf(partition))
}

func (w *workerFolder) Joined(ctx context.Context, partition sources.Partition, offset int64, chunks *ledger.Chunks) (key, value []byte, err error) {
	joined, err := w.refolder.shelf.Joined(ctx, unique.Make(partition), offset, chunks)
	if err = errors.Join(err, w.refolder.bench.flush()); err != nil {
		return nil, nil, err
	}
	return joined.Key, joined.Value, nil
}

func (w *workerFolder) Close() { w.refolder.close() }
