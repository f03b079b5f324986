package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"time"

	"github.com/fedstreamer/streamer/bench/internal/harness"
	"github.com/fedstreamer/streamer/client"
	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/kafka/broker"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/sources"
)

const (
	manyClients    = 1_000_000
	megabytesLimit = 500
	pipelineName   = "growth"
)

// reportMemory has the real program commit and checkpoint a large round, and
// read a tenth of the next. The broker, with the input, is in this process.
func (o options) reportMemory(ctx context.Context) error {
	if runtime.GOOS != "linux" {
		fmt.Println("\nPeak memory is measured only on Linux.")
		return nil
	}
	program, config := filepath.Join(o.dir, "streamer"), filepath.Join(o.dir, "streamer.yaml")
	if output, err := exec.CommandContext(ctx, "go", "build", "-o", program, "github.com/fedstreamer/streamer/cmd/streamer").CombinedOutput(); err != nil {
		return fmt.Errorf("building streamer: %w: %s", err, output)
	}
	server, err := broker.Start(broker.Options{Listen: "127.0.0.1:0", Dir: filepath.Join(o.dir, "broker"), Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	defer server.Close()
	brokers := cluster.Config{Brokers: []string{server.Addr()}}
	j := job{clients: o.scaled(manyClients), rounds: 2, tensors: 1, partitions: 4}
	next := j.clients / 10
	if err := j.produce(ctx, brokers, j.clients+next); err != nil {
		return err
	}
	err = os.WriteFile(config, fmt.Appendf(nil, `name: %[1]s
source: {kafka: {brokers: "%[2]s"}}
rounds: {goal: %[3]d}
state: {dir: state, every: 1ms}
release: [{topic: {name: %[1]s.model}}]
`, pipelineName, server.Addr(), j.clients), 0o600)
	if err != nil {
		return err
	}

	var stdout, stderr bytes.Buffer
	command := exec.CommandContext(ctx, program, "run", config, "--until-end", "--json", "--log-level", "warn")
	command.Stdout, command.Stderr = &stdout, &stderr
	// The high-water mark of getrusage would not do, since a child inherits its parent's.
	process, err := harness.Start(command, "VmHWM", time.Millisecond)
	if err != nil {
		return err
	}
	if err := process.Wait(); err != nil {
		return fmt.Errorf("%w: %s", err, &stderr)
	}
	peak := process.Megabytes()
	var summary pipeline.Summary
	if err := json.Unmarshal(stdout.Bytes(), &summary); err != nil || summary.Admitted != int64(j.clients) || summary.Open != next {
		return fmt.Errorf("the run ended with %s", &stdout)
	}
	if _, err := os.Stat(filepath.Join(o.dir, "state", "program_state_1")); err != nil {
		return fmt.Errorf("the round has no checkpoint: %w", err)
	}
	if err := j.checkRelease(ctx, brokers); err != nil {
		return err
	}
	fmt.Printf("\nPeak resident memory of `streamer run` with %d clients in one round: %.0f MB; %s.\n", j.clients, peak, o.verdict(peak, megabytesLimit, " MB"))
	return nil
}

// produce writes the job's first records to the updates topic.
func (j job) produce(ctx context.Context, brokers cluster.Config, count int) error {
	source, err := newTopic(j)
	if err != nil {
		return err
	}
	producer, err := kafka.Dial(ctx, brokers)
	if err != nil {
		return err
	}
	defer producer.Close()
	name := pipelineName + ".updates"
	if err := producer.EnsureTopic(ctx, kafka.Topic{Name: name, Partitions: j.partitions, Config: map[string]string{"message.timestamp.type": "CreateTime"}}); err != nil {
		return err
	}
	began := time.Now().UnixMilli()
	for index := range int32(j.partitions) {
		for offset, end := int64(0), int64(count/j.partitions); offset < end; {
			batch, err := source.Read(ctx, sources.Request{Partition: sources.Partition{Index: index}, Offset: offset, MaxBytes: 900_000})
			if err != nil {
				return err
			}
			var messages []kafka.Message
			for _, record := range batch.Records[:min(batch.Next, end)-offset] {
				messages = append(messages, kafka.Message{Value: record.Value, Timestamp: began + record.Timestamp/1000})
			}
			if _, err := producer.Produce(ctx, name, index, messages...); err != nil {
				return err
			}
			offset = batch.Next
			batch.Release()
		}
	}
	return nil
}

func (j job) checkRelease(ctx context.Context, brokers cluster.Config) error {
	device, err := client.NewKafka(ctx, client.KafkaConfig{Cluster: brokers, Name: pipelineName})
	if err != nil {
		return err
	}
	defer device.Close()
	for release, err := range device.Releases(ctx) {
		return errors.Join(err, j.check(release.Model, 1))
	}
	return errors.New("nothing was released")
}
