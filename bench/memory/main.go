// Command memory measures the peak anonymous memory of real streamer processes,
// on Linux. docs/performance.md has the figures.
package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/fedstreamer/streamer/bench/internal/harness"
	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/schemas"
)

// trial is one pipeline, in a folder of its own.
type trial struct {
	streamer, dir, name string
	cluster             cluster.Config
	megabytes           int
	clients, rounds     int
	interleave          bool
}

func main() { harness.Main("memory", run) }

func run(ctx context.Context, dir string) {
	t := trial{dir: dir, name: "memory-" + strings.ToLower(rand.Text()[:8])}
	brokers := flag.String("brokers", "", "a Kafka cluster that may be filled with topics")
	gateway := flag.Bool("gateway", false, "measure the gateway with waiting devices, and not the pipeline")
	limit := flag.Duration("limit", 20*time.Minute, "when to give up")
	flag.StringVar(&t.streamer, "streamer", "streamer", "the program to measure")
	flag.IntVar(&t.megabytes, "mb", 4, "the model's size in MB")
	flag.IntVar(&t.clients, "clients", 100, "the number of devices")
	flag.IntVar(&t.rounds, "rounds", 1, "the number of rounds")
	flag.BoolVar(&t.interleave, "interleave", false, "send every client's first chunk, then every second one, and so on")
	flag.Parse()
	if *brokers == "" || min(t.megabytes, t.clients, t.rounds) < 1 {
		harness.Fail("-brokers is needed, and -mb, -clients and -rounds must be 1 or more")
	}
	t.cluster.Brokers = strings.Split(*brokers, ",")
	ctx, cancel := context.WithTimeout(ctx, *limit)
	defer cancel()
	if *gateway {
		t.measureGateway(ctx)
	} else {
		t.measurePipeline(ctx)
	}
}

func (t trial) path(name string) string { return filepath.Join(t.dir, name) }

// model is one float32 tensor of the trial's size, with one value throughout.
func (t trial) model(value float32) schemas.Model {
	length := t.megabytes * 1_000_000 / 4
	return schemas.Model{"w": {DType: schemas.Float32, Shape: []int{length}, Data: bytes.Repeat(schemas.Scalar(value).Data, length)}}
}

func (t trial) writeConfig(goal int, more string) {
	harness.WriteModel(t.path("init.safetensors"), t.model(0))
	harness.Check(os.WriteFile(t.path("streamer.yaml"), fmt.Appendf(nil, `name: %[1]s
source: {kafka: {brokers: "%[2]s", partitions: %[3]d}}
rounds: {goal: %[4]d}
model: {init: init.safetensors}
release:
  - topic: {name: %[1]s.model}
  - safetensors: {dir: models}
%[5]s`, t.name, strings.Join(t.cluster.Brokers, ","), partitions, goal, more), 0o600))
}

// process is a streamer command whose RssAnon is sampled.
type process struct {
	*harness.Process
	stdout *bufio.Reader
}

// start runs a command on the trial's config. The context ends if that fails.
func (t trial) start(ctx context.Context, name string, flags ...string) (*process, context.Context) {
	command := exec.CommandContext(ctx, t.streamer, append([]string{name, t.path("streamer.yaml"), "--log-level", "warn"}, flags...)...)
	command.Stderr = os.Stderr
	stdout := harness.Must(command.StdoutPipe())
	started := harness.Start(command, "RssAnon", 5*time.Millisecond)
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		if err := started.Wait(); err != nil {
			cancel(err)
		}
	}()
	return &process{started, bufio.NewReader(stdout)}, ctx
}
