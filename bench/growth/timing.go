package main

import (
	"cmp"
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

	"github.com/fedstreamer/streamer/bench/internal/harness"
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
func (o options) reportGrowth(ctx context.Context, a axis) {
	from := o.scaled(a.from)
	o.time(ctx, a, from)
	var small, large []float64
	for range o.turns {
		small = append(small, o.time(ctx, a, from))
		large = append(large, o.time(ctx, a, 10*from))
	}
	ratio := median(large) / median(small)
	fmt.Printf("| `%s` | %d %s | %s | %s | %.1f× | %s |\n", a.name, from, a.unit, spread(small), spread(large), ratio, o.verdict(ratio, aboutTen, "×"))
}

func median(each []float64) float64 {
	sorted := slices.Sorted(slices.Values(each))
	return (sorted[len(each)/2] + sorted[(len(each)-1)/2]) / 2
}

func spread(each []float64) string {
	return fmt.Sprintf("%.0f (%.0f–%.0f)", median(each), slices.Min(each), slices.Max(each))
}

// time runs a whole pipeline, with its ledger, rejections, checkpoints and a CSV sink in files.
func (o options) time(ctx context.Context, a axis, size int) (milliseconds float64) {
	j, quiet := a.job(size), slog.New(slog.DiscardHandler)
	dir := harness.Must(os.MkdirTemp(o.dir, ""))
	defer os.RemoveAll(dir)
	stores := harness.Must(pipeline.OpenFileStores(pipeline.FileStoresConfig{Dir: dir}))
	state := harness.Must(pipeline.NewFileProgramStateManager(dir, pipeline.FileStateOptions{}))
	defer state.Close()
	stores.Checkpoints = []pipeline.ProgramStateManager{state}
	table := harness.Must(sinks.NewCSVFile(filepath.Join(dir, "releases.csv"), sinks.CSVOptions{Logger: quiet}))
	defer table.Close()
	checked := &checker{job: j}
	config := pipeline.Config{
		Source: newTopic(j), Rounds: pipeline.Rounds{Goal: j.clients}, Model: j.model(), Stores: stores.Stores,
		Outputs:         []pipeline.Output{{Name: "csv", Manager: table}, {Name: "check", Manager: checked}},
		CheckpointEvery: checkpointEvery, UntilEnd: true, Logger: quiet,
	}
	// Otherwise a small run would find memory that a large one had already mapped.
	debug.FreeOSMemory()
	began := time.Now()
	summary, err := pipeline.Run(ctx, config)
	took := time.Since(began)
	if err := errors.Join(err, ctx.Err(), checked.err); err != nil {
		harness.Fail("%s: %w", a.name, err)
	}
	if want := j.summary(); !reflect.DeepEqual(summary, want) || checked.rounds != j.rounds {
		harness.Fail("%s: the run released %d rounds and ended with %+v, not %+v", a.name, checked.rounds, summary, want)
	}
	return 1000 * took.Seconds()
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
	model, _ := value.(map[string]any)["model"].(map[string]any)
	first, _ := model[firstTensor].(schemas.Tensor)
	c.err = cmp.Or(c.err, c.job.check(first, c.rounds))
	return nil
}

func (j job) check(first schemas.Tensor, round int) error {
	if len(first.Data) == 0 || first.Float(0) != float64(j.mean(round)) {
		return fmt.Errorf("release %d is not the mean of its updates", round)
	}
	return nil
}
