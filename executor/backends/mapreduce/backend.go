package mapreduce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/federated"
	"github.com/fedstreamer/streamer/executor/internal/graph"
	"github.com/fedstreamer/streamer/schemas"
)

const (
	defaultLanes = 4
	// batchPerThread bounds the uploads that a simulation holds at once.
	batchPerThread = 16
)

// Options tune a Backend.
type Options struct {
	// Concurrency is the most clients that run at once, over all calls. The
	// default is GOMAXPROCS.
	Concurrency int
	// Lanes is the number of accumulators, which stand for a topic's partitions.
	// Client i goes to lane i modulo Lanes. The default is 4.
	Lanes int
}

// Backend is a federated.Backend that simulates a computation in the parts that
// a deployment would have.
type Backend struct {
	pool  *graph.Pool
	lanes int
}

// New makes a backend.
func New(options Options) *Backend {
	return &Backend{graph.NewPool(options.Concurrency), cmp.Or(max(options.Lanes, 0), defaultLanes)}
}

// Compile makes a round a MapReduceForm if it can, and else a
// DistributeAggregateForm. A computation that ends at the clients becomes a
// BroadcastForm, and one that has no clients runs as it is. Anything else fails
// with ErrDoesNotFit, and a secure intrinsic with federated.ErrSecure.
func (b *Backend) Compile(c *federated.Computation) (executor.Function, error) {
	if err := federated.CheckNotSecure(c); err != nil {
		return nil, err
	}
	f := &function{Backend: b, signature: c.Type()}
	var err error
	switch {
	case !involvesClients(functionOf(c)):
		f.whole = c
	case graph.PerClient(c.Type().Result):
		f.broadcast, err = NewBroadcastForm(c)
	default:
		if f.mapReduce, err = NewMapReduceForm(c); errors.Is(err, ErrDoesNotFit) {
			f.distribute, err = NewDistributeAggregateForm(c)
		}
	}
	if err != nil {
		return nil, err
	}
	return f, nil
}

func involvesClients(f *graph.Function) bool {
	return slices.ContainsFunc(f.Steps, func(n *graph.Node) bool { return !schemas.ContainsOnlyServerPlacedData(n.Type) })
}

// function has one of its forms set.
type function struct {
	*Backend
	signature  schemas.FunctionType
	whole      *federated.Computation
	broadcast  *BroadcastForm
	mapReduce  *MapReduceForm
	distribute *DistributeAggregateForm
}

func (f *function) Type() schemas.FunctionType { return f.signature }

func (f *function) Call(ctx context.Context, on executor.Executor, clients int, argument any) (any, error) {
	if f.whole != nil {
		return new(graph.Machine).Defer(functionOf(f.whole), argument), nil
	}
	state, data := graph.At(argument, 0), graph.At(argument, 1).(schemas.ClientValues)
	switch {
	case f.broadcast != nil:
		return f.runBroadcast(ctx, state, data)
	case f.mapReduce != nil:
		return f.runMapReduce(ctx, on, state, data)
	default:
		return f.runDistribute(ctx, &graph.Machine{Clients: clients, Pool: f.pool}, state, data)
	}
}

func (f *function) runBroadcast(ctx context.Context, state any, data schemas.ClientValues) (any, error) {
	sent, err := call(ctx, f.broadcast.ComputeServerContext, state)
	if err != nil {
		return nil, err
	}
	return f.pool.Map(ctx, 0, len(data), func(ctx context.Context, client int) (any, error) {
		return call(ctx, f.broadcast.ClientProcessing, []any{sent, data[client]})
	})
}

func (f *function) runDistribute(ctx context.Context, machine *graph.Machine, state any, data schemas.ClientValues) (any, error) {
	prepared, err := machine.Call(ctx, functionOf(f.distribute.ServerPrepare), state)
	if err != nil {
		return nil, err
	}
	received, err := machine.Call(ctx, functionOf(f.distribute.ServerToClientBroadcast), []any{graph.At(prepared, 0), data})
	if err != nil {
		return nil, err
	}
	uploaded, err := machine.Call(ctx, functionOf(f.distribute.ClientWork), []any{data, received})
	if err != nil {
		return nil, err
	}
	aggregates, err := machine.Call(ctx, functionOf(f.distribute.ClientToServerAggregation), []any{graph.At(prepared, 1), uploaded})
	if err != nil {
		return nil, err
	}
	return machine.Defer(functionOf(f.distribute.ServerResult), []any{graph.At(prepared, 1), aggregates}), nil
}

func (f *function) runMapReduce(ctx context.Context, on executor.Executor, state any, data schemas.ClientValues) (any, error) {
	sent, err := call(ctx, f.mapReduce.Prepare, state)
	if err != nil {
		return nil, err
	}
	form := &simulatedForm{ctx: ctx, fused: f.mapReduce.fused}
	fold, err := on.Begin(form)
	if err != nil {
		return nil, err
	}
	defer fold.Close()
	for start, batch := 0, batchPerThread*f.pool.Limit(); start < len(data); start += batch {
		uploads, err := f.pool.Map(ctx, start, min(start+batch, len(data)), func(ctx context.Context, client int) (any, error) {
			return f.mapReduce.upload(ctx, data[client], sent)
		})
		if err != nil {
			return nil, err
		}
		for i, upload := range uploads {
			form.upload = upload
			if err := fold.Add(executor.Lane{Partition: int32((start + i) % f.lanes)}, &schemas.Update{Weight: 1}, 1); err != nil {
				return nil, fmt.Errorf("client %d: %w", start+i, err)
			}
		}
	}
	if _, err := fold.Finish(); err != nil {
		return nil, err
	}
	return new(graph.Machine).Defer(functionOf(f.mapReduce.Update), updateArgument(state, form.report)), nil
}

// simulatedForm is given each upload directly, since a simulation's values
// need not fit the wire format.
type simulatedForm struct {
	ctx            context.Context
	fused          fused
	upload, report any
}

func (f *simulatedForm) Vectors() []executor.Vector { return nil }
func (f *simulatedForm) Zero() any                  { return f.fused.zero() }

func (f *simulatedForm) Accumulate(total any, _ *executor.Input) (any, error) {
	return total, f.fused.accumulate(f.ctx, total.(map[string]any), f.upload)
}

func (f *simulatedForm) Merge(total, later any) (any, error) {
	return total, f.fused.merge(f.ctx, total.(map[string]any), later.(map[string]any))
}

func (f *simulatedForm) Report(total any) (any, error) {
	return f.fused.report(f.ctx, total.(map[string]any))
}

func (f *simulatedForm) Update(report any, _ executor.Totals) (executor.Result, error) {
	f.report = report
	return executor.Result{}, nil
}
