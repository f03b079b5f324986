package mapreduce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/internal/graph"
	"github.com/fedstreamer/streamer/internal/kernels"
	"github.com/fedstreamer/streamer/schemas"
)

const (
	// maxMagnitude bounds float64 elements, so that no weighted sum overflows.
	maxMagnitude = 1e140
	maxWeight    = 1 << 53
)

var errNotFinite = errors.New("the result is not finite")

// form is a round in a pipeline, where nothing that a client sends may stop the
// server: a failure on one update rejects it, and a later one skips the round.
// Its functions get a context that never ends, since a replay must not differ.
type form struct {
	rule   *Rule
	before *state
	round  int64
}

var _ executor.DivisibleForm = (*form)(nil)

type accumulator struct {
	total   map[string]any
	clients int64
	weight  float64
	// failure is that of a merge.
	failure error
}

func (f *form) Vectors() []executor.Vector { return nil }
func (f *form) Zero() any                  { return &accumulator{total: f.rule.deployment.fused.zero()} }

func (f *form) Accumulate(sofar any, input *executor.Input) (any, error) {
	a := sofar.(*accumulator)
	staged, err := f.stage(a, input)
	if err != nil {
		return a, err
	}
	a.clients++
	a.weight += input.Update.Weight
	return a, f.rule.deployment.fused.commit(a.total, staged)
}

func (f *form) Check(sofar any, input *executor.Input) error {
	_, err := f.stage(sofar.(*accumulator), input)
	return err
}

func (f *form) stage(a *accumulator, input *executor.Input) (map[string]any, error) {
	if input.Discount != 1 {
		return nil, schemas.Reject(schemas.ReasonStale, "a computation cannot discount a stale update; set rounds.staleness to none")
	}
	upload, err := f.read(input.Update)
	if err != nil {
		return nil, err
	}
	fused := f.rule.deployment.fused
	staged, err := fused.stage(context.Background(), a.total, upload)
	if err != nil {
		return nil, rejectionFor(err)
	}
	for _, part := range fused {
		switch part.step.Op {
		case graph.WeightedMean:
			if weight := graph.At(upload, part.name, "weight").(schemas.Tensor).Float(0); weight < 0 || weight > maxWeight {
				return nil, schemas.Reject(schemas.ReasonBadWeight, "the weight of %s is not from 0 to 2^53", part.name)
			}
		case graph.Aggregate:
			if turnsNonFinite(a.total[part.name], staged[part.name]) {
				return nil, schemas.Reject(schemas.ReasonNonFinite, "it would put NaN or infinity in the accumulator of %s", part.name)
			}
		}
	}
	return staged, nil
}

func (f *form) read(update *schemas.Update) (any, error) {
	if update.Columns == nil || len(update.Columns.Variables) != len(update.Variables) {
		return nil, schemas.Reject(schemas.ReasonMalformed, "the update's values do not match its columns")
	}
	upload, err := f.rule.deployment.uploaded.gather(len(update.Variables), func(name string) (schemas.Variable, bool) {
		if i, found := slices.BinarySearch(update.Columns.Variables, name); found {
			return update.Variables[i], true
		}
		return schemas.Variable{}, false
	})
	if err != nil {
		return nil, schemas.Reject(schemas.ReasonSchema, "%.300s", err.Error())
	}
	for i, variable := range update.Variables {
		if !kernels.Finite(variable.DType, variable.Data) ||
			(variable.DType == schemas.Float64 && kernels.MaxAbs(variable.DType, variable.Data) > maxMagnitude) {
			return nil, schemas.Reject(schemas.ReasonNonFinite, "variable %q holds NaN or a number beyond ±%g", update.Columns.Variables[i], maxMagnitude)
		}
	}
	return upload, nil
}

// rejectionFor keeps a Rejection that the user's function made, if its reason is known.
func rejectionFor(err error) *schemas.Rejection {
	if chosen, ok := errors.AsType[*schemas.Rejection](err); ok && chosen != nil && slices.Contains(schemas.Reasons(), chosen.Reason) {
		return chosen
	}
	return schemas.Reject(schemas.ReasonMalformed, "%s", summarize(err))
}

// summarize leaves out what a function said, which could hold a client's values
// or differ in a replay, and the source lines, which move between builds.
func summarize(err error) string {
	failed, ok := errors.AsType[*graph.FunctionError](err)
	switch {
	case ok && failed.Panicked:
		return fmt.Sprintf("function %q panicked", failed.Name)
	case ok:
		return fmt.Sprintf("function %q failed", failed.Name)
	}
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err.Error()
}

// turnsNonFinite allows for values that are infinite by design, such as a running minimum.
func turnsNonFinite(before, after any) bool { return !finite(after) && finite(before) }

func finite(value any) bool {
	return !slices.ContainsFunc(schemas.Flatten(value), func(leaf schemas.Leaf) bool {
		tensor, ok := leaf.Value.(schemas.Tensor)
		return ok && !kernels.Finite(tensor.DType, tensor.Data)
	})
}

func (f *form) Merge(earlier, later any) (any, error) {
	a, b := earlier.(*accumulator), later.(*accumulator)
	a.clients += b.clients
	a.weight += b.weight
	a.failure = cmp.Or(a.failure, b.failure)
	if a.failure == nil {
		a.failure = f.rule.deployment.fused.merge(context.Background(), a.total, b.total)
	}
	return a, nil
}

// Report leaves the work to Update, which can skip the round.
func (f *form) Report(merged any) (any, error) { return merged, nil }

func (f *form) Update(merged any, _ executor.Totals) (executor.Result, error) {
	a := merged.(*accumulator)
	result := executor.Result{State: f.before, Stats: map[string]any{"clients": a.clients, "weight": a.weight}}
	next, output, err := f.finish(context.Background(), a)
	if err != nil {
		f.rule.options.Logger.Warn("a computation failed, so its state stays as it was", "round", f.round, "error", err)
		result.Stats["skipped"] = summarize(err)
		return result, nil
	}
	result.State = next
	result.Metrics, _ = output.(map[string]any)
	if result.Metrics == nil && len(schemas.Flatten(output)) > 0 {
		result.Metrics = map[string]any{unnamed: output}
	}
	return result, nil
}

func (f *form) finish(ctx context.Context, a *accumulator) (next *state, output any, err error) {
	if a.failure != nil {
		return nil, nil, a.failure
	}
	report, err := f.rule.deployment.fused.report(ctx, a.total)
	if err != nil {
		return nil, nil, err
	}
	// The copy keeps the state sound even if a function writes to it.
	pair, err := call(ctx, f.rule.deployment.Update, updateArgument(graph.Clone(f.before.value), report))
	if err != nil {
		return nil, nil, err
	}
	if next, err = f.rule.newState(ctx, graph.At(pair, 0)); err != nil {
		return nil, nil, err
	}
	if turnsNonFinite(f.before.value, next.value) || turnsNonFinite(f.before.sent, next.sent) {
		return nil, nil, errNotFinite
	}
	return next, graph.At(pair, 1), nil
}

func (f *form) SaveAccumulator(sofar any) any {
	a := sofar.(*accumulator)
	return []any{a.total, a.clients, a.weight}
}

func (f *form) LoadAccumulator(saved any) (any, error) {
	t := schemas.TupleType{f.rule.deployment.fused.accumulatorType(), schemas.TensorOf(schemas.Int64), schemas.TensorOf(schemas.Float64)}
	conformed, err := schemas.Conform(t, saved)
	if err != nil {
		return nil, err
	}
	parts := graph.Clone(conformed).([]any)
	return &accumulator{total: parts[0].(map[string]any), clients: parts[1].(schemas.Tensor).Int(0), weight: parts[2].(schemas.Tensor).Float(0)}, nil
}
