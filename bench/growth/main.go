// Command growth shows that cost grows no faster than the job, and that a
// million clients fit in memory. docs/performance.md has the figures.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"runtime/pprof"
	"slices"
	"strings"

	"github.com/fedstreamer/streamer/bench/internal/harness"
)

// quickShare is how many times smaller the jobs of a quick run are.
const quickShare = 50

type options struct {
	turns int
	quick bool
	dir   string
}

func main() { harness.Main("growth", run) }

func run(ctx context.Context, dir string) {
	var names []string
	for _, axis := range axes {
		names = append(names, axis.name)
	}
	names = append(names, "memory")
	o := options{dir: dir}
	flag.IntVar(&o.turns, "turns", 5, "measured turns at each size")
	flag.BoolVar(&o.quick, "quick", false, "use small jobs and judge no target")
	only := flag.String("only", strings.Join(names, ","), "the rows to measure")
	profile := flag.String("profile", "", "write a CPU profile to this file")
	flag.Parse()
	chosen := strings.Split(*only, ",")
	if o.turns < 1 || slices.ContainsFunc(chosen, func(name string) bool { return !slices.Contains(names, name) }) {
		harness.Fail("-turns must be 1 or more, and -only must list some of %s", strings.Join(names, ","))
	}
	if *profile != "" {
		harness.Check(pprof.StartCPUProfile(harness.Must(os.Create(*profile))))
		defer pprof.StopCPUProfile()
	}

	fmt.Println("| Ten times the | From | ms before | ms after | Ratio | Target |\n|---|---|---|---|---|---|")
	for _, axis := range axes {
		if slices.Contains(chosen, axis.name) {
			o.reportGrowth(ctx, axis)
		}
	}
	if slices.Contains(chosen, "memory") {
		o.reportMemory(ctx)
	}
}

func (o options) scaled(size int) int {
	if o.quick {
		return max(size/quickShare, 2)
	}
	return size
}

func (o options) verdict(figure, limit float64, unit string) string {
	switch {
	case o.quick:
		return "not judged"
	case figure <= limit:
		return fmt.Sprintf("%g%s met", limit, unit)
	default:
		return fmt.Sprintf("%g%s MISSED", limit, unit)
	}
}
