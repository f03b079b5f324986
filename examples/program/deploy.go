package main

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/fedstreamer/streamer/client"
	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/executor/backends/mapreduce"
	"github.com/fedstreamer/streamer/executor/federated"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/pipeline/store/kafka"
	"github.com/fedstreamer/streamer/program"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
	"github.com/fedstreamer/streamer/sources"
)

// deploy runs the rounds over Kafka, and gives the weights of the last release.
// The server and the devices share nothing but the computation.
func deploy(ctx context.Context, brokers cluster.Config, name string, rounds int64) (weights []float64, err error) {
	initialize, round, err := defineComputations()
	if err != nil {
		return nil, err
	}
	initial, err := program.NativeFederatedContext{}.Invoke(ctx, initialize, nil)
	if err != nil {
		return nil, err
	}
	rule, err := mapreduce.NewRule(ctx, round, initial, mapreduce.RuleOptions{Version: "1"})
	if err != nil {
		return nil, err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return serve(ctx, brokers, name, rule, rounds) })
	group.Go(func() (err error) {
		weights, err = playDevices(ctx, brokers, name, round, rounds)
		return err
	})
	err = group.Wait()
	return weights, err
}

func serve(ctx context.Context, brokers cluster.Config, name string, rule *mapreduce.Rule, rounds int64) error {
	topics := []string{name + ".updates"}
	source, err := sources.NewKafka(ctx, sources.KafkaConfig{Cluster: brokers, Topics: topics})
	if err != nil {
		return err
	}
	defer source.Close()
	stores, err := kafka.Open(ctx, kafka.Config{Cluster: brokers, Name: name, Topics: topics})
	if err != nil {
		return err
	}
	defer stores.Close()
	models, err := sinks.NewTopic(ctx, sinks.TopicConfig{Cluster: brokers, Name: name + ".model"})
	if err != nil {
		return err
	}
	defer models.Close()
	_, err = pipeline.Run(ctx, pipeline.Config{
		Source: source, Stores: stores.Stores, Outputs: []pipeline.Output{{Name: "devices", Manager: models}},
		Rule: rule, Model: rule.Model(), Rounds: pipeline.Rounds{Goal: cohort}, LastRound: rounds,
	})
	return err
}

// playDevices answers each release for the clients that the simulation draws.
func playDevices(ctx context.Context, brokers cluster.Config, name string, round *federated.Computation, rounds int64) ([]float64, error) {
	device, err := mapreduce.NewDevice(round)
	if err != nil {
		return nil, err
	}
	connection, err := client.NewKafka(ctx, client.KafkaConfig{Cluster: brokers, Name: name})
	if err != nil {
		return nil, err
	}
	defer connection.Close()
	idSource, datasetSource, err := newDataSources()
	if err != nil {
		return nil, err
	}
	idIterator, datasetIterator, drawn := idSource.Iterator(), datasetSource.Iterator(), int64(0)
	for {
		release, err := connection.Next(ctx)
		switch {
		case err != nil:
			return nil, err
		case release.Round > rounds:
			return nil, fmt.Errorf("pipeline %q is at round %d already; use another name or more rounds", name, release.Round)
		case release.Round == rounds:
			return release.Model["weights"].Floats(), nil
		}
		var ids, datasets schemas.ClientValues
		for ; drawn <= release.Round; drawn++ {
			if ids, err = idIterator.Select(ctx, cohort); err != nil {
				return nil, err
			}
			if datasets, err = datasetIterator.Select(ctx, cohort); err != nil {
				return nil, err
			}
		}
		for i, dataset := range datasets {
			update, err := device.Work(ctx, release, dataset)
			if err != nil {
				return nil, err
			}
			update.ClientID = ids[i].(string)
			if _, err := connection.Send(ctx, update); err != nil {
				return nil, err
			}
		}
	}
}
