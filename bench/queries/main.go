// Command queries runs a config's queries over Arrow files that it holds in memory, and
// prints the median CPU time as JSON. That covers the whole pipeline on one thread:
// decoding, windows, the queries, the ledger and the release. examples/flights uses it.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"flag"
	"log/slog"
	"os"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/fedstreamer/streamer/bench/internal/harness"
	"github.com/fedstreamer/streamer/config"
	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/analytics"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
	"github.com/fedstreamer/streamer/sources"
)

type result struct {
	CPUSeconds float64 `json:"cpu_seconds"`
	Rows       int64   `json:"rows"`
	Groups     int     `json:"groups"`
}

func main() {
	defer harness.ExitOnFailure("queries")
	runs := flag.Int("runs", 7, "how many times to run")
	flag.Parse()
	if *runs < 1 || flag.NArg() < 2 {
		harness.Fail("usage: queries [-runs N] CONFIG FILE [FILE ...]")
	}
	runtime.GOMAXPROCS(1)
	cfg := harness.Must(config.Load(flag.Arg(0)))
	parts := harness.Must(cfg.Offline(config.Options{}))
	rule, hasQueries := parts.Rule.(*analytics.Rule)
	if !hasQueries {
		harness.Fail("the config has no queries")
	}
	source := sources.NewMemory(1)
	for _, path := range flag.Args()[1:] {
		source.Append(0, sources.Record{Value: harness.Must(os.ReadFile(path))})
	}
	var results []result
	for range *runs {
		results = append(results, measure(source, parts.Rounds, rule))
	}
	slices.SortFunc(results, func(a, b result) int { return cmp.Compare(a.CPUSeconds, b.CPUSeconds) })
	harness.Check(json.NewEncoder(os.Stdout).Encode(results[*runs/2]))
}

func measure(source sources.Source, rounds pipeline.Rounds, rule executor.Rule) result {
	released, start := sinks.NewMemory(), cpuTime()
	summary := harness.Must(pipeline.Run(context.Background(), pipeline.Config{
		Source: source, Rounds: rounds, Rule: rule, UntilEnd: true,
		Outputs: []pipeline.Output{{Name: "memory", Manager: released}}, Logger: slog.New(slog.DiscardHandler),
	}))
	measured := result{CPUSeconds: (cpuTime() - start).Seconds(), Rows: summary.Admitted}
	for _, release := range released.Values() {
		table, _, err := schemas.StackTables(release.Value)
		harness.Check(err)
		measured.Groups += table.Rows()
	}
	return measured
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	harness.Check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
