package audit_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"

	"github.com/fedstreamer/streamer/client"
	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/internal/kafka/broker"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/pipeline/audit"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
	"github.com/fedstreamer/streamer/sources"
)

func Example() {
	ctx := context.Background()
	brokers, stop := runDemo(ctx, "a", "a", "b", "c")
	defer stop()

	auditor := must(audit.Open(ctx, audit.Config{Cluster: brokers, Name: "demo"}))
	defer auditor.Close()
	for offset := range int64(4) {
		fate := must(auditor.Lookup(ctx, audit.Position{Partition: sources.Partition{Topic: "demo.updates"}, Offset: offset}))
		fmt.Printf("%d: %s %d %q\n", offset, fate.Status, fate.Round, fate.Reason)
	}
	// Output:
	// 0: counted 1 ""
	// 1: rejected 1 "duplicate"
	// 2: counted 1 ""
	// 3: waiting 0 ""
}

// runDemo starts a broker, and runs a round of two over these clients' updates.
func runDemo(ctx context.Context, clients ...string) (_ cluster.Config, stop func()) {
	dir, quiet := must(os.MkdirTemp("", "demo")), slog.New(slog.DiscardHandler)
	kafka := must(broker.Start(broker.Options{Listen: "127.0.0.1:0", Dir: dir, Logger: quiet}))
	brokers, topics := cluster.Config{Brokers: []string{kafka.Addr()}}, []string{"demo.updates"}
	source := must(sources.NewKafka(ctx, sources.KafkaConfig{Cluster: brokers, Topics: topics, Partitions: 1}))
	defer source.Close()
	stores := must(pipeline.OpenKafkaStores(ctx, pipeline.KafkaStoresConfig{Cluster: brokers, Name: "demo", Topics: topics, Logger: quiet}))
	defer stores.Close()
	stores.Election = nil

	devices := must(client.NewKafka(ctx, client.KafkaConfig{Cluster: brokers, Name: "demo"}))
	defer devices.Close()
	for _, id := range clients {
		must(devices.Send(ctx, schemas.ClientUpdate{ClientID: id, Variables: schemas.Model{"w": schemas.Scalar(1.0)}}))
	}
	must(pipeline.Run(ctx, pipeline.Config{
		Source: source, Stores: stores.Stores, Outputs: []pipeline.Output{{Name: "memory", Manager: sinks.NewMemory()}},
		Rule: must(training.New(training.Settings{})), Rounds: pipeline.Rounds{Goal: 2}, LastRound: 1, Logger: quiet,
	}))
	return brokers, func() {
		_ = kafka.Close()
		_ = os.RemoveAll(dir)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
