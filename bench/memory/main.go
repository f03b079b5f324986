// Command memory measures the peak anonymous memory of real streamer processes,
// on Linux. docs/performance.md has the figures.
package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/format/modelfile"
	"github.com/fedstreamer/streamer/internal/system/atomicfile"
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

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "memory:", err)
		os.Exit(1)
	}
}

func run() (err error) {
	t := trial{name: "memory-" + strings.ToLower(rand.Text()[:8])}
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
		return errors.New("-brokers is needed, and -mb, -clients and -rounds must be 1 or more")
	}
	t.cluster.Brokers = strings.Split(*brokers, ",")
	if t.dir, err = os.MkdirTemp("", t.name); err != nil {
		return err
	}
	defer os.RemoveAll(t.dir)

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, *limit)
	defer cancel()
	if *gateway {
		return t.measureGateway(ctx)
	}
	return t.measurePipeline(ctx)
}

func (t trial) path(name string) string { return filepath.Join(t.dir, name) }

// model is one float32 tensor of the trial's size, with one value throughout.
func (t trial) model(value float32) schemas.Model {
	length := t.megabytes * 1_000_000 / 4
	return schemas.Model{"w": {DType: schemas.Float32, Shape: []int{length}, Data: bytes.Repeat(schemas.Scalar(value).Data, length)}}
}

func (t trial) writeConfig(goal int, more string) error {
	err := atomicfile.Write(t.path("init.safetensors"), func(w io.Writer) error { return modelfile.WriteSafetensors(w, t.model(0), nil) })
	if err != nil {
		return err
	}
	return os.WriteFile(t.path("streamer.yaml"), fmt.Appendf(nil, `name: %[1]s
source: {kafka: {brokers: "%[2]s", partitions: %[3]d}}
rounds: {goal: %[4]d}
model: {init: init.safetensors}
release:
  - topic: {name: %[1]s.model}
  - safetensors: {dir: models}
%[5]s`, t.name, strings.Join(t.cluster.Brokers, ","), partitions, goal, more), 0o600)
}
