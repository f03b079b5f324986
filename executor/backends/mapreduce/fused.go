package mapreduce

import (
	"context"
	"fmt"

	"github.com/fedstreamer/streamer/executor/internal/graph"
	"github.com/fedstreamer/streamer/schemas"
)

// fused is several aggregations that fold in one pass. Their accumulators,
// uploads and reports are structs with a field for each.
type fused []aggregation

type aggregation struct {
	graph.Aggregator
	name string
	step *graph.Node
}

func newFused(steps []*graph.Node) (fused, error) {
	machine, all := new(graph.Machine), make(fused, len(steps))
	for i, name := range namesOf(steps) {
		var zero any
		var err error
		if step := steps[i]; len(step.Inputs) > 1 {
			zero, err = machine.Call(context.Background(), graph.NewFunction(name, nil, step.Inputs[1]), nil)
		}
		all[i].name, all[i].step = name, steps[i]
		if err == nil {
			all[i].Aggregator, err = machine.NewAggregator(steps[i], zero)
		}
		if err != nil {
			return nil, all[i].withStep(err)
		}
	}
	return all, nil
}

func (a aggregation) withStep(err error) error { return fmt.Errorf("%v: %w", a.step, err) }

// each fills a struct with what do gives for every aggregation.
func (f fused) each(into map[string]any, do func(aggregation) (any, error)) (map[string]any, error) {
	for _, a := range f {
		result, err := do(a)
		if err != nil {
			return nil, a.withStep(err)
		}
		into[a.name] = result
	}
	return into, nil
}

func (f fused) accumulatorType() schemas.StructType {
	t := schemas.StructType{}
	for _, a := range f {
		t[a.name] = a.Type()
	}
	return t
}

func (f fused) zero() map[string]any {
	total := make(map[string]any, len(f))
	for _, a := range f {
		total[a.name] = a.Zero()
	}
	return total
}

// stage does whatever an upload can make fail, and changes nothing.
func (f fused) stage(ctx context.Context, total map[string]any, upload any) (map[string]any, error) {
	return f.each(map[string]any{}, func(a aggregation) (any, error) { return a.Stage(ctx, total[a.name], graph.At(upload, a.name)) })
}

func (f fused) commit(total, staged map[string]any) error {
	_, err := f.each(total, func(a aggregation) (any, error) { return a.Commit(total[a.name], staged[a.name]) })
	return err
}

func (f fused) accumulate(ctx context.Context, total map[string]any, upload any) error {
	staged, err := f.stage(ctx, total, upload)
	if err != nil {
		return err
	}
	return f.commit(total, staged)
}

func (f fused) merge(ctx context.Context, total, later map[string]any) error {
	_, err := f.each(total, func(a aggregation) (any, error) { return a.Merge(ctx, total[a.name], later[a.name]) })
	return err
}

func (f fused) report(ctx context.Context, total map[string]any) (map[string]any, error) {
	return f.each(map[string]any{}, func(a aggregation) (any, error) { return a.Report(ctx, total[a.name]) })
}
