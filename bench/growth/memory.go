package main

import (
	"bytes"
	"context"
	"encoding/json"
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
func (o options) reportMemory(ctx context.Context) {
	if runtime.GOOS != "linux" {
		fmt.Println("\nPeak memory is measured only on Linux.")
		return
	}
	program, config := filepath.Join(o.dir, "streamer"), filepath.Join(o.dir, "streamer.yaml")
	if output, err := exec.CommandContext(ctx, "go", "build", "-o", program, "github.com/fedstreamer/streamer/cmd/streamer").CombinedOutput(); err != nil {
		harness.Fail("building streamer: %w: %s", err, output)
	}
	server := harness.Must(broker.Start(broker.Options{Listen: "127.0.0.1:0", Dir: filepath.Join(o.dir, "broker"), Logger: slog.New(slog.DiscardHandler)}))
	defer server.Close()
	brokers := cluster.Config{Brokers: []string{server.Addr()}}
	j := job{clients: o.scaled(manyClients), rounds: 2, tensors: 1, partitions: 4}
	next := j.clients / 10
	j.produce(ctx, brokers, j.clients+next)
	harness.Check(os.WriteFile(config, fmt.Appendf(nil, `name: %[1]s
source: {kafka: {brokers: "%[2]s"}}
rounds: {goal: %[3]d}
state: {dir: state, every: 1ms}
release: [{topic: {name: %[1]s.model}}]
`, pipelineName, server.Addr(), j.clients), 0o600))

	var stdout, stderr bytes.Buffer
	command := exec.CommandContext(ctx, program, "run", config, "--until-end", "--json", "--log-level", "warn")
	command.Stdout, command.Stderr = &stdout, &stderr
	// The high-water mark of getrusage would not do, since a child inherits its parent's.
	process := harness.Start(command, "VmHWM", time.Millisecond)
	if err := process.Wait(); err != nil {
		harness.Fail("%w: %s", err, &stderr)
	}
	peak := process.Megabytes()
	var summary pipeline.Summary
	if err := json.Unmarshal(stdout.Bytes(), &summary); err != nil || summary.Admitted != int64(j.clients) || summary.Open != next {
		harness.Fail("the run ended with %s", &stdout)
	}
	if _, err := os.Stat(filepath.Join(o.dir, "state", "program_state_1")); err != nil {
		harness.Fail("the round has no checkpoint: %w", err)
	}
	device := harness.Must(client.NewKafka(ctx, client.KafkaConfig{Cluster: brokers, Name: pipelineName}))
	defer device.Close()
	harness.Check(j.check(harness.Must(device.Next(ctx)).Model[firstTensor], 1))
	fmt.Printf("\nPeak resident memory of `streamer run` with %d clients in one round: %.0f MB; %s.\n", j.clients, peak, o.verdict(peak, megabytesLimit, " MB"))
}

// produce writes the job's first records to the updates topic.
func (j job) produce(ctx context.Context, brokers cluster.Config, count int) {
	source := newTopic(j)
	producer := harness.Must(kafka.Dial(ctx, brokers))
	defer producer.Close()
	name := pipelineName + ".updates"
	harness.Check(producer.EnsureTopic(ctx, kafka.Topic{Name: name, Partitions: j.partitions, Config: map[string]string{"message.timestamp.type": "CreateTime"}}))
	began := time.Now().UnixMilli()
	for index := range int32(j.partitions) {
		for offset, end := int64(0), int64(count/j.partitions); offset < end; {
			batch := harness.Must(source.Read(ctx, sources.Request{Partition: sources.Partition{Index: index}, Offset: offset, MaxBytes: 900_000}))
			var messages []kafka.Message
			for _, record := range batch.Records[:min(batch.Next, end)-offset] {
				messages = append(messages, kafka.Message{Value: record.Value, Timestamp: began + record.Timestamp/1000})
			}
			harness.Must(producer.Produce(ctx, name, index, messages...))
			offset = batch.Next
			batch.Release()
		}
	}
}
