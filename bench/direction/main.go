// Command direction measures how real streamer processes direct a fleet, on Linux, and
// exits 1 if a demand is missed. docs/performance.md has the method and the figures.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/bench/internal/harness"
)

type bench struct {
	streamer, dir string
	missed        int
}

func main() { harness.Main("direction", run) }

func run(ctx context.Context, dir string) {
	b := &bench{dir: dir}
	flag.StringVar(&b.streamer, "streamer", "", "the program to measure (default: build it)")
	only := flag.String("only", "", "measure only `churn` or crowd")
	churnFor := flag.Duration("churn-for", 40*time.Second, "how long each mode trains")
	crowdFor := flag.Duration("crowd-for", 50*time.Second, "how long each crowd checks in")
	few := flag.Int("few", 1000, "the devices of the small crowd")
	many := flag.Int("many", 100_000, "the devices of the large crowd")
	flag.Parse()
	if !slices.Contains([]string{"", "churn", "crowd"}, *only) || min(*few, *many) < 100 || min(*churnFor, *crowdFor) < 10*time.Second {
		harness.Fail("-only must be churn or crowd, a crowd 100 devices or more, and a run 10s or more")
	}
	if b.streamer == "" {
		b.streamer = filepath.Join(dir, "streamer")
		build := exec.CommandContext(ctx, "go", "build", "-o", b.streamer, "github.com/fedstreamer/streamer/cmd/streamer")
		build.Stderr = os.Stderr
		harness.Check(build.Run())
	}
	if *only != "crowd" {
		b.reportChurn(ctx, *churnFor)
	}
	if *only != "churn" {
		b.reportCrowds(ctx, *few, *many, *crowdFor)
	}
	if b.missed > 0 {
		harness.Fail("demands missed: %d", b.missed)
	}
}

// demand prints whether a figure is as it must be.
func (b *bench) demand(met bool, format string, args ...any) {
	verdict := "met   "
	if !met {
		verdict = "MISSED"
		b.missed++
	}
	fmt.Println(verdict, fmt.Sprintf(format, args...))
}

// printRow prints a row of a Markdown table with two columns of figures.
func printRow[T any](name string, of [2]T, cell func(T) string) {
	fmt.Printf("| %s | %s | %s |\n", name, cell(of[0]), cell(of[1]))
}
