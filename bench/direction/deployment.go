package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/fedstreamer/streamer/bench/internal/harness"
	"github.com/fedstreamer/streamer/client"
	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/schemas"
)

const (
	pipelineName = "direction"
	goal         = 20
	startWithin  = time.Minute
)

// deployment is a broker, an owner and a gateway, each in a process of its own.
type deployment struct {
	broker, owner, gateway *harness.Process
	url                    string
	kafka                  *kafka.Client
	// releases has been given release 0.
	releases *client.Client
}

// deploy starts a pipeline of deltas, with more lines of config. It must be closed.
func (b *bench) deploy(ctx context.Context, settings string) *deployment {
	dir, d, ready := harness.Must(os.MkdirTemp(b.dir, "")), new(deployment), false
	defer func() {
		if !ready {
			d.close()
		}
	}()
	var output *bufio.Reader
	d.broker, output = b.start(ctx, "broker", "--listen", "127.0.0.1:0", "--data", filepath.Join(dir, "broker"))
	address := firstLine(output, "broker")
	config := filepath.Join(dir, "streamer.yaml")
	harness.WriteModel(filepath.Join(dir, "init.safetensors"), schemas.Model{"w": schemas.Zeros(schemas.Float32, features)})
	harness.Check(os.WriteFile(config, fmt.Appendf(nil, `name: %[1]s
source: {kafka: {brokers: "%[2]s"}}
model: {init: init.safetensors, updates: deltas}
gateway: {listen: "127.0.0.1:0"}
release: [{topic: {name: %[1]s.model}}]
%[3]s
`, pipelineName, address, settings), 0o600))
	d.owner, _ = b.start(ctx, "run", config)

	starting, cancel := context.WithTimeout(ctx, startWithin)
	defer cancel()
	reach := cluster.Config{Brokers: []string{address}}
	d.kafka = harness.Must(kafka.Dial(starting, reach))
	d.releases = harness.Must(client.NewKafka(starting, client.KafkaConfig{Cluster: reach, Name: pipelineName}))
	harness.Must(d.releases.Next(starting))
	d.gateway, output = b.start(ctx, "gateway", config)
	d.url, ready = firstLine(output, "gateway"), true
	return d
}

func (b *bench) start(ctx context.Context, args ...string) (*harness.Process, *bufio.Reader) {
	command := exec.CommandContext(ctx, b.streamer, append(args, "--log-level", "error")...)
	command.Stderr = os.Stderr
	output := bufio.NewReader(harness.Must(command.StdoutPipe()))
	return harness.Start(command, "VmHWM", 50*time.Millisecond), output
}

func firstLine(output *bufio.Reader, of string) string {
	line, err := output.ReadString('\n')
	if err != nil {
		harness.Fail("the %s did not start: %w", of, err)
	}
	return strings.TrimSpace(line)
}

// settle ends all writing, so that the topics can be counted.
func (d *deployment) settle() {
	d.gateway.Stop()
	d.owner.Stop()
	harness.Check(errors.Join(d.gateway.Wait(), d.owner.Wait()))
}

func (d *deployment) close() {
	if d.releases != nil {
		defer d.releases.Close()
	}
	if d.kafka != nil {
		defer d.kafka.Close()
	}
	for _, process := range []*harness.Process{d.gateway, d.owner, d.broker} {
		if process != nil {
			process.Stop()
		}
	}
}

// written counts the records that were ever written to one of the pipeline's topics, and the bytes of the values that it holds.
func (d *deployment) written(ctx context.Context, suffix string) (records, bytes int64) {
	topic := pipelineName + "." + suffix
	bounds, err := d.kafka.Bounds(ctx, topic)
	if !errors.Is(err, kafka.ErrNoTopic) {
		harness.Check(err)
	}
	for index, partition := range bounds {
		records += partition.End
		harness.Check(d.kafka.ReadValues(ctx, topic, index, kafka.FromStart, false, func(value kafka.Value) error {
			bytes += int64(len(value.Data))
			return nil
		}))
	}
	return records, bytes
}
