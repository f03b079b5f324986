package commit

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
)

// gate stands before a sink. It drops the rounds that the sink holds, and
// retries below the operators, so that they count each round once.
type gate struct {
	env     *setup.Env
	name    string
	sink    sinks.ReleaseManager
	highest int64
	// found is what the sink held before the ledger was read. Only that can be compared
	// with the ledger, since another owner may have released more rounds since.
	found int64
}

func (g *gate) refresh(ctx context.Context) error {
	durable, ok := g.sink.(sinks.Durable)
	if !ok {
		return nil
	}
	highest, found, err := durable.Highest(ctx)
	if err == nil && found {
		g.highest = max(g.highest, highest)
	}
	return err
}

func (g *gate) Release(ctx context.Context, value, key any) error {
	round, ok := key.(int64)
	if !ok {
		return fmt.Errorf("%w: an operator changed the round to a %T", sinks.ErrKeyType, key)
	}
	if _, holdsModels := g.sink.(sinks.ModelSink); round == 0 && !holdsModels {
		return nil
	}
	failed := false
	return g.env.Retrier.While(ctx, "release to "+g.name, releaseMayPass, func() error {
		if err := ctx.Err(); err != nil {
			return err
		}
		if failed {
			if err := g.refresh(ctx); err != nil {
				return err
			}
		}
		if round <= g.highest {
			return nil
		}
		err := g.sink.Release(ctx, value, key)
		failed = err != nil
		if !failed {
			g.highest = round
		}
		g.env.OnSink(g.name, g.highest, err)
		return err
	})
}

func releaseMayPass(err error) bool {
	permanent := []error{sinks.ErrClosed, sinks.ErrKeyType, sinks.ErrUnsupportedValue, sinks.ErrNotFilterable, schemas.ErrNotEncodable, schemas.ErrClientPlaced}
	return !slices.ContainsFunc(permanent, func(kind error) bool { return errors.Is(err, kind) })
}
