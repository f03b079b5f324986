package mapreduce_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"

	"github.com/fedstreamer/streamer/executor/backends/mapreduce"
	"github.com/fedstreamer/streamer/executor/federated"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/schemas"
)

func ExampleNewRule() {
	ctx, number := context.Background(), schemas.TensorOf(schemas.Float64)
	halfway := federated.Func2("halfway", number, number, number, func(_ context.Context, estimate, reading float64) (float64, error) {
		return (estimate + reading) / 2, nil
	})
	round, err := federated.Define("estimate", schemas.TupleType{schemas.AtServer(number), schemas.AtClients(number)},
		func(argument federated.Value) federated.Value {
			estimate, readings := argument.At(0), argument.At(1)
			return federated.Tuple(federated.Mean(federated.Map(halfway, federated.Broadcast(estimate), readings)), federated.Max(readings))
		})
	if err != nil {
		log.Fatal(err)
	}

	// The server. Over Kafka, the same Config goes to pipeline.Run.
	rule, err := mapreduce.NewRule(ctx, round, 10.0, mapreduce.RuleOptions{})
	if err != nil {
		log.Fatal(err)
	}
	server, err := pipeline.NewDriver(pipeline.Config{Rule: rule, Model: rule.Model(), Rounds: pipeline.Rounds{Goal: 2}, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()

	// The devices. Over Kafka, a client.Client brings the release and sends the update.
	device, err := mapreduce.NewDevice(round)
	if err != nil {
		log.Fatal(err)
	}
	for id, reading := range map[string]float64{"ann": 20, "bo": 40} {
		update, err := device.Work(ctx, schemas.Release{Model: rule.Model()}, reading)
		update.ClientID = id
		if err == nil {
			err = server.Send(0, update)
		}
		if err != nil {
			log.Fatal(err)
		}
	}
	for _, leaf := range schemas.Flatten(server.Releases()[0].Value) {
		if tensor, ok := leaf.Value.(schemas.Tensor); ok {
			fmt.Println(leaf.Path, tensor.Float(0))
		}
	}
	// Output:
	// metrics/value 40
	// model/value 20
}
