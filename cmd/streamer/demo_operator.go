package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/fedstreamer/streamer/config"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/pipeline/replay"
)

// blockFrom is how many times the round's median norm an update must have for the demo
// to block its device. Honest ones, whose digits differ, reach about ten times.
const blockFrom = 100

// demoOperator does in the demo what a person would: it reads each evaluation, and after a
// failure runs `explain --round` and `block`.
type demoOperator struct {
	app *app
	cfg *config.Config
	// run outlasts the context of a release, which a rollback ends.
	run       context.Context
	inquiries sync.WaitGroup
}

// watchEvaluations adds an operator to the outputs of a pipeline that is about to run.
func watchEvaluations(ctx context.Context, app *app, cfg *config.Config, parts *pipeline.Config) *demoOperator {
	o := &demoOperator{app: app, cfg: cfg, run: ctx}
	if config.Get[string](cfg, "secure.task") != "" {
		// A secure pipeline evaluates nothing.
		return o
	}
	parts.EvaluationOutputs = append(slices.Clip(parts.EvaluationOutputs), pipeline.Output{Name: "the demo's terminal", Manager: o})
	return o
}

func (o *demoOperator) Release(_ context.Context, value, key any) error {
	release, _ := key.(int64)
	result, _ := value.(map[string]any)
	metrics, _ := result["metrics"].(map[string]any)
	stats, _ := result["stats"].(map[string]any)
	accuracy, _ := metrics["accuracy"].(float64)
	evaluated := fmt.Sprintf("release %d scores %.1f%% on %d devices", release, 100*accuracy, stats["clients"])
	switch stats["verdict"] {
	case "passed":
		o.say("%s, and is promoted", evaluated)
	case "failed":
		o.say("%s, and FAILS: it is not promoted", evaluated)
		o.inquiries.Go(func() {
			if err := o.blockCulprit(release); err != nil && o.run.Err() == nil {
				o.app.logger.Warn("cannot find or block the device behind a failure", "release", release, "error", err)
			}
		})
	default:
		o.say("%s", evaluated)
	}
	return nil
}

func (o *demoOperator) blockCulprit(round int64) error {
	return withPast(o.run, o.app, o.cfg, func(past *config.Past) error {
		explained, err := replay.ExplainRound(o.run, past.Config.ForReplay(), round, false)
		if err != nil || len(explained.Updates) == 0 {
			return err
		}
		updates := explained.Updates
		slices.SortFunc(updates, func(a, b replay.ExplainedUpdate) int { return cmp.Compare(b.Norm, a.Norm) })
		largest, median := updates[0], updates[len(updates)/2].Norm
		if largest.Norm <= blockFrom*median {
			return nil
		}
		if _, err := past.Block(o.run, largest.ClientID); err != nil {
			return err
		}
		o.say("%s is blocked: its norm in round %d is %.0f, and the median %.2g", printable(largest.ClientID), round, largest.Norm, median)
		return nil
	})
}

func (o *demoOperator) say(format string, args ...any) {
	fmt.Fprintf(logWriter{o.app}, "           "+format+"\n", args...)
}
