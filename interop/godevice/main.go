// Command godevice is the Go client's side of the end-to-end tests. It works until the
// pipeline is done, and moves element i of the variable w by step × (i mod 7 − 3) in each task.
package main

import (
	"context"
	"flag"
	"log"

	"github.com/fedstreamer/streamer/client"
	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/pipeline/devices"
	"github.com/fedstreamer/streamer/schemas"
)

var (
	gateway   = flag.String("gateway", "", "the gateway's URL; without it the device uses Kafka")
	token     = flag.String("token", "", "the token for the gateway")
	broker    = flag.String("broker", "", "a broker's address")
	name      = flag.String("name", "", "the pipeline's name")
	id        = flag.String("id", "", "the client's id")
	task      = flag.String("task", "", "the task's file")
	enrolment = flag.String("enrolment", "", "the enrolment's file")
	step      = flag.Float64("step", 0, "the size of a change")
	weight    = flag.Float64("weight", 1, "the weight of an update")
)

func main() {
	flag.Parse()
	if err := work(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func work(ctx context.Context) error {
	connection, err := connect(ctx)
	if err != nil {
		return err
	}
	defer connection.Close()
	_, err = connection.Work(ctx, client.Device{Train: train})
	return err
}

func connect(ctx context.Context) (*client.Client, error) {
	if *gateway != "" {
		return client.NewGateway(client.GatewayConfig{URL: *gateway, Token: *token, ClientID: *id, Task: *task, Enrolment: *enrolment})
	}
	reach := cluster.Config{Brokers: []string{*broker}}
	return client.NewKafka(ctx, client.KafkaConfig{Cluster: reach, Name: *name, ClientID: *id, Task: *task, Enrolment: *enrolment})
}

func train(_ context.Context, model schemas.Model, _ devices.Task) (schemas.Model, client.Measures, error) {
	var trained []float32
	for i, value := range model["w"].Floats() {
		trained = append(trained, float32(value+*step*float64(i%7-3)))
	}
	return schemas.Model{"w": schemas.NewTensor(trained)}, client.Measures{Weight: *weight, Metrics: map[string]float64{"loss": 1}}, nil
}
