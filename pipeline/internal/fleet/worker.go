package fleet

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/pipeline/internal/catalog"
	"github.com/fedstreamer/streamer/pipeline/internal/feed"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/sources"
)

// Work serves a coordinator until the context ends.
func Work(ctx context.Context, env *setup.Env) error {
	local, err := env.Executor(env.Rounds.Goal)
	if err != nil {
		return err
	}
	return env.Exchange.Share(ctx, func(ctx context.Context, assigned store.Shift) error {
		env.Logger.Info("working", "worker", assigned.Worker, "partitions", len(assigned.Partitions))
		if len(assigned.Partitions) == 0 {
			<-ctx.Done()
			return nil
		}
		for {
			a := &assignment{env: env, executor: local, Shift: assigned, briefingTurn: make(chan struct{}, 1), link: link{env.Exchange, env.Retrier}}
			err := a.run(ctx)
			remapped, _ := errors.AsType[remappedError](err)
			if remapped == nil {
				return err
			}
			if env, err = env.WithColumns(json.RawMessage(remapped)); err != nil {
				return err
			}
		}
	})
}

// remappedError holds a coordinator's mapping of columns that is not the worker'a.
// What the worker has read is then of no use, so it starts again.
type remappedError []byte

func (remappedError) Error() string { return "the coordinator has another source.columns" }

// assignment is a worker between two rebalances. It keeps nothing for the next: its
// hello has the coordinator say everything again.
type assignment struct {
	env      *setup.Env
	executor executor.Executor
	store.Shift
	link    link
	answers *outbox
	// schemas is changed only by the listener for orders.
	schemas schemaCopy
	// backlogReads counts the reads under way that need not wait for updates.
	backlogReads atomic.Int64
	// closings counts the closing grants that have yet to be carried out.
	closings atomic.Int64
	tasks    *errgroup.Group

	// briefingTurn guards briefed. It is held for as long as a brief takes to arrive.
	briefingTurn chan struct{}
	briefed      *briefing
}

func (a *assignment) run(ctx context.Context) error {
	a.tasks, ctx = errgroup.WithContext(ctx)
	a.answers, a.schemas.Table = newOutbox(a.link, store.Reports), catalog.NewTable(nil)
	a.tasks.Go(func() error { return a.answers.run(ctx) })
	partitions := map[sources.Partition]*partitionWorker{}
	source := a.env.Copied.Behind(a.env.Source)
	for _, partition := range a.Partitions {
		w := &partitionWorker{assignment: a, partition: partition, cache: &cache{source: source}, orders: make(chan message, 256)}
		input := feed.Direct{Source: folderSource{source, w}, SpoolDir: a.env.SpoolDir}
		w.folder, partitions[partition] = newGrantFolder(a.executor, feed.Log{Input: input, Retrier: a.env.Retrier}), w
		a.tasks.Go(func() error { return w.run(ctx) })
	}
	a.tasks.Go(func() error {
		return a.link.listen(ctx, store.Orders, func() error { return a.hello(ctx, a.Partitions...) }, func(order message) error {
			ready := a.schemas.follow(order)
			if w := partitions[order.Partition]; w != nil {
				if !ready {
					return a.hello(ctx, order.Partition)
				}
				if order.Closing {
					a.closings.Add(1)
				}
				select {
				case w.orders <- order:
				case <-ctx.Done():
					return ctx.Err()
				}
			}
			return nil
		})
	})
	err := a.tasks.Wait()
	for _, w := range partitions {
		w.folder.Close()
		w.cache.forget(math.MaxInt64)
	}
	return err
}

func (a *assignment) hello(ctx context.Context, partitions ...sources.Partition) error {
	return a.report(ctx, message{Kind: kindHello, Partitions: partitions})
}

func (a *assignment) report(ctx context.Context, m message) error {
	m.Worker = a.Worker
	_, err := a.link.send(ctx, store.Reports, m)
	return err
}
