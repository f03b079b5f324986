// Timing runs a config's queries over Arrow files that it holds in memory, and
// prints the median CPU time as JSON. That covers the whole pipeline on one thread:
// decoding, windows, the queries, the ledger and the release.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"slices"
	"syscall"
	"time"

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
	runs := flag.Int("runs", 7, "how many times to run")
	flag.Parse()
	runtime.GOMAXPROCS(1)
	if err := run(*runs, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(runs int, arguments []string) error {
	if runs < 1 || len(arguments) < 2 {
		return errors.New("usage: timing [-runs N] CONFIG FILE [FILE ...]")
	}
	cfg, err := config.Load(arguments[0])
	if err != nil {
		return err
	}
	parts, err := cfg.Offline(config.Options{})
	if err != nil {
		return err
	}
	rule, hasQueries := parts.Rule.(*analytics.Rule)
	if !hasQueries {
		return errors.New("the config has no queries")
	}
	source := sources.NewMemory(1)
	for _, path := range arguments[1:] {
		value, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		source.Append(0, sources.Record{Value: value})
	}
	var last result
	seconds := make([]float64, runs)
	for i := range seconds {
		if last, err = measure(source, parts.Rounds, rule); err != nil {
			return err
		}
		seconds[i] = last.CPUSeconds
	}
	slices.Sort(seconds)
	last.CPUSeconds = seconds[runs/2]
	return json.NewEncoder(os.Stdout).Encode(last)
}

func measure(source sources.Source, rounds pipeline.Rounds, rule executor.Rule) (result, error) {
	released, start := sinks.NewMemory(), cpuTime()
	summary, err := pipeline.Run(context.Background(), pipeline.Config{
		Source: source, Rounds: rounds, Rule: rule, UntilEnd: true,
		Outputs: []pipeline.Output{{Name: "memory", Manager: released}}, Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		return result{}, err
	}
	measured := result{CPUSeconds: (cpuTime() - start).Seconds(), Rows: summary.Admitted}
	for _, release := range released.Values() {
		table, _, err := schemas.StackTables(release.Value)
		if err != nil {
			return result{}, err
		}
		measured.Groups += table.Rows()
	}
	return measured, nil
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	// It fails only for a wrong argument.
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
