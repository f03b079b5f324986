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
	// newest is the value of the pipeline's newest round, if that went to a Perishable sink.
	newest any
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
	if _, perishable := g.sink.(sinks.Perishable); perishable {
		g.newest = value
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

// renew releases the pipeline's newest round again if the sink has lost it. Devices
// send nothing without it, so no later round would come to take its place.
func (g *gate) renew(ctx context.Context, round int64) error {
	if g.newest == nil {
		return nil
	}
	// A sink that cannot tell is asked again at the next look.
	if held, err := g.sink.(sinks.Perishable).Holds(ctx, round); held || err != nil {
		return nil
	}
	g.env.Logger.Warn("a sink has lost the newest round; releasing it again", "sink", g.name, "round", round)
	g.highest = round - 1
	return g.Release(ctx, g.newest, round)
}

func releaseMayPass(err error) bool {
	permanent := []error{sinks.ErrClosed, sinks.ErrKeyType, sinks.ErrUnsupportedValue, sinks.ErrNotFilterable, schemas.ErrNotEncodable, schemas.ErrClientPlaced}
	return !slices.ContainsFunc(permanent, func(kind error) bool { return errors.Is(err, kind) })
}
