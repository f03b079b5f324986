package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"runtime/debug"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
)

const (
	// aboutTen leaves a fifth for noise and for caches that a larger job outgrows.
	aboutTen = 12
	// checkpointEvery is short, so that a run of a second saves as often as one of a minute would.
	checkpointEvery = 100 * time.Millisecond
)

// reportGrowth lets the two sizes take turns, after one small run to warm up.
func (o options) reportGrowth(ctx context.Context, a axis) error {
	from := o.scaled(a.from)
	if _, err := o.time(ctx, a.job(from)); err != nil {
		return err
	}
	var small, large []float64
	for range o.turns {
		before, smallErr := o.time(ctx, a.job(from))
		after, largeErr := o.time(ctx, a.job(10*from))
		if err := errors.Join(smallErr, largeErr); err != nil {
			return err
		}
		small, large = append(small, 1000*before.Seconds()), append(large, 1000*after.Seconds())
	}
	ratio := median(large) / median(small)
	fmt.Printf("| `%s` | %d %s | %s | %s | %.1f× | %s |\n", a.name, from, a.unit, spread(small), spread(large), ratio, o.verdict(ratio, aboutTen, "×"))
	return nil
}

func median(each []float64) float64 {
	sorted := slices.Sorted(slices.Values(each))
	return (sorted[len(each)/2] + sorted[(len(each)-1)/2]) / 2
}

func spread(each []float64) string {
	return fmt.Sprintf("%.0f (%.0f–%.0f)", median(each), slices.Min(each), slices.Max(each))
}

// time runs a whole pipeline, with its ledger, rejections, checkpoints and a CSV sink in files.
func (o options) time(ctx context.Context, j job) (time.Duration, error) {
	dir, err := os.MkdirTemp(o.dir, "")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)
	source, err := newTopic(j)
	if err != nil {
		return 0, err
	}
	stores, err := pipeline.OpenFileStores(pipeline.FileStoresConfig{Dir: dir})
	if err != nil {
		return 0, err
	}
	state, err := pipeline.NewFileProgramStateManager(dir, pipeline.FileStateOptions{})
	if err != nil {
		return 0, err
	}
	defer state.Close()
	stores.Checkpoints = []pipeline.ProgramStateManager{state}
	quiet := slog.New(slog.DiscardHandler)
	table, err := sinks.NewCSVFile(filepath.Join(dir, "releases.csv"), sinks.CSVOptions{Logger: quiet})
	if err != nil {
		return 0, err
	}
	defer table.Close()
	checked := &checker{job: j}
	config := pipeline.Config{
		Source: source, Rounds: pipeline.Rounds{Goal: j.clients}, Model: j.model(), Stores: stores.Stores,
		Outputs:         []pipeline.Output{{Name: "csv", Manager: table}, {Name: "check", Manager: checked}},
		CheckpointEvery: checkpointEvery, UntilEnd: true, Logger: quiet,
	}
	// Otherwise a small run would find memory that a large one had already mapped.
	debug.FreeOSMemory()
	began := time.Now()
	summary, err := pipeline.Run(ctx, config)
	took := time.Since(began)
	if err := errors.Join(err, ctx.Err(), checked.err); err != nil {
		return 0, err
	}
	if want := j.summary(); !reflect.DeepEqual(summary, want) || checked.rounds != j.rounds {
		return 0, fmt.Errorf("the run released %d rounds and ended with %+v, not %+v", checked.rounds, summary, want)
	}
	return took, nil
}

// summary is how a run of the job must end.
func (j job) summary() pipeline.Summary {
	summary := pipeline.Summary{
		Round: int64(j.rounds), Committed: int64(j.rounds), Admitted: int64(j.rounds * j.clients), Rejected: map[schemas.Reason]int64{},
	}
	if j.spoiled {
		for _, fault := range faults {
			summary.Rejected[fault] = summary.Admitted
		}
	}
	if j.cutOff {
		summary.Unfinished = j.rounds
	}
	return summary
}

// checker is a sink that compares each release with the job's mean.
type checker struct {
	job    job
	rounds int
	err    error
}

func (c *checker) Release(_ context.Context, value, _ any) error {
	c.rounds++
	var model schemas.Model
	for _, leaf := range schemas.Flatten(value) {
		if tensor, ok := leaf.Value.(schemas.Tensor); ok && leaf.Path.String() == "model/"+firstTensor {
			model = schemas.Model{firstTensor: tensor}
			break
		}
	}
	if c.err == nil {
		c.err = c.job.check(model, c.rounds)
	}
	return nil
}

func (j job) check(model schemas.Model, round int) error {
	if tensor, found := model[firstTensor]; !found || tensor.Floats()[0] != float64(j.mean(round)) {
		return fmt.Errorf("release %d is not the mean of its updates", round)
	}
	return nil
}
