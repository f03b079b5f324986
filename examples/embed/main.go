// Embed runs a pipeline inside a Go program: the median of each three updates
// on the topic NAME.updates goes to NAME.model.
//
//	go run ./examples/embed 127.0.0.1:9092 NAME
package main

import (
	"context"
	"log"
	"os"
	"os/signal"
	"strings"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/pipeline/store/kafka"
	"github.com/fedstreamer/streamer/sinks"
	"github.com/fedstreamer/streamer/sources"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: embed BROKERS NAME")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, cluster.Config{Brokers: strings.Split(os.Args[1], ",")}, os.Args[2])
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, reach cluster.Config, name string) error {
	topics := []string{name + ".updates"}
	source, err := sources.NewKafka(ctx, sources.KafkaConfig{Cluster: reach, Topics: topics})
	if err != nil {
		return err
	}
	defer source.Close()
	stores, err := kafka.Open(ctx, kafka.Config{Cluster: reach, Name: name, Topics: topics})
	if err != nil {
		return err
	}
	defer stores.Close()
	models, err := sinks.NewTopic(ctx, sinks.TopicConfig{Cluster: reach, Name: name + ".model"})
	if err != nil {
		return err
	}
	defer models.Close()
	rule, err := training.New(training.Settings{Aggregate: training.Aggregate{Method: "median"}})
	if err != nil {
		return err
	}

	summary, err := pipeline.Run(ctx, pipeline.Config{
		Source: source, Stores: stores.Stores, Rule: rule,
		Rounds:  pipeline.Rounds{Goal: 3},
		Outputs: []pipeline.Output{{Name: "models", Manager: models}},
	})
	log.Printf("stopped after round %d", summary.Round)
	return err
}
