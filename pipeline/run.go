package pipeline

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/fedstreamer/streamer/internal/system/retry"
	"github.com/fedstreamer/streamer/pipeline/internal/commit"
	"github.com/fedstreamer/streamer/pipeline/internal/fleet"
	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/pipeline/internal/term"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// ErrFenced ends a pipeline with no Election when another process has taken
// over its ledger.
var ErrFenced = term.ErrFenced

// ErrBudgetSpent stops a pipeline before a release that would exceed its
// privacy budget.
var ErrBudgetSpent = history.ErrBudgetSpent

// ErrBudgetLost stops a private pipeline whose sinks or checkpoints show rounds that
// its ledger lacks. To go on would give their data a new budget and new noise.
var ErrBudgetLost = commit.ErrBudgetLost

// Run runs a pipeline from where its ledger ends. Cancelling the context stops
// it cleanly, with no error. With an Election, it stands by while another
// process is the owner.
func Run(ctx context.Context, config Config) (Summary, error) {
	process, err := config.process()
	if err != nil {
		return Summary{Rejected: map[schemas.Reason]int64{}}, err
	}
	defer config.Monitor.setPhase(Stopped)
	ctx = retry.WithReports(ctx, process.Env.Retrier)
	err = checkSource(ctx, process.Env)
	if err == nil {
		err = process.Run(ctx)
	}
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		err = nil
	}
	return Summary(process.Totals), err
}

func checkSource(ctx context.Context, env *setup.Env) error {
	checker, ok := env.Source.(sources.Checker)
	if !ok {
		return nil
	}
	openFor := max(env.Rounds.Deadline, env.Rounds.Window+env.Rounds.Grace+env.Rounds.AmendFor)
	return checker.Check(ctx, sources.Needs{Retention: openFor, SkipDeleted: env.SkipDeleted, Logger: env.Logger})
}

// RunWorker reads and folds a share of the partitions for the coordinator that
// has the same Exchange, until the context is cancelled. It keeps no state, uses
// no output and no store but Copies, and takes the coordinator's settings.
func RunWorker(ctx context.Context, config Config) error {
	if config.Exchange == nil {
		return errors.New("a worker needs an Exchange")
	}
	env, err := config.env()
	if err != nil {
		return err
	}
	err = fleet.Work(retry.WithReports(ctx, env.Retrier), env)
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// Inspect works out the open round from outside the pipeline: it reads on from
// the newest commit as an owner would, until the round is full or the log ends.
// It writes nothing. The status's totals cover that reading alone.
func Inspect(ctx context.Context, config Config) (Status, error) {
	config.Exchange = nil
	env, err := config.env()
	if err != nil {
		return Status{}, err
	}
	refolder := history.Refolder{Env: env}
	defer refolder.Close()
	newest, err := refolder.Rebuild(ctx, math.MaxInt64)
	if errors.Is(err, ErrUpdatesGone) {
		return Status{}, fmt.Errorf("%w. The next run goes on after the lost rounds, or says what it needs for that", err)
	} else if err != nil {
		return Status{}, err
	}
	open, err := term.Inspect(ctx, *env, newest)
	if err != nil {
		return Status{}, err
	}
	var status Status
	status.describe(open, new(rowHistory))
	return status, nil
}
