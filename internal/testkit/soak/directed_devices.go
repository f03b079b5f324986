package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/fedstreamer/streamer/client"
	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/system/wait"
	tasks "github.com/fedstreamer/streamer/pipeline/devices"
	"github.com/fedstreamer/streamer/schemas"
)

func deviceName(index int) string { return fmt.Sprint("device", index) }

// connect sends a third of the devices to each gateway, and the rest to Kafka.
func (d *directed) connect(ctx context.Context, index int) (*client.Client, error) {
	if route := index % 3; route < len(d.gateways) {
		return client.NewGateway(client.GatewayConfig{URL: fmt.Sprint("http://127.0.0.1:", d.gatewayPort+route), ClientID: deviceName(index)})
	}
	return client.NewKafka(ctx, client.KafkaConfig{Cluster: cluster.Config{Brokers: strings.Split(d.brokers, ",")}, Name: d.name, ClientID: deviceName(index)})
}

// work is one device, from its first check-in until it hears done.
func (d *directed) work(ctx context.Context, index int) error {
	c, err := d.connect(ctx, index)
	if err != nil {
		return err
	}
	defer c.Close()
	last, err := c.Work(ctx, client.Device{Train: d.train, Evaluate: evaluate})
	if err != nil {
		return fmt.Errorf("%s: %w", deviceName(index), err)
	}
	if stop := d.stopAt.Load(); last != stop {
		return fmt.Errorf("%s heard done at release %d, and the stop is %d", deviceName(index), last, stop)
	}
	return nil
}

// labour takes a moment, and now and then longer than a task lasts.
func labour(ctx context.Context) error {
	if rand.Float64() < 0.02 {
		return wait.For(ctx, 4*time.Second)
	}
	return wait.For(ctx, rand.N(60*time.Millisecond))
}

// train moves the model towards zero, which is the best one.
func (d *directed) train(ctx context.Context, model schemas.Model, task tasks.Task) (schemas.Model, client.Measures, error) {
	values := model["w"].Floats()
	for i := range values {
		values[i] = 0.9*values[i] + 0.02*rand.NormFloat64()
	}
	if task.Round == d.poisoned.Load() {
		values[0] += 1000
	}
	return schemas.Model{"w": schemas.NewTensor(values)}, client.Measures{Weight: float64(1 + rand.IntN(9))}, labour(ctx)
}

func evaluate(ctx context.Context, model schemas.Model, _ tasks.Task) (client.Measures, error) {
	accuracy := (0.9 + 0.1*rand.Float64()) * soundness(model["w"].Floats())
	return client.Measures{Weight: float64(1 + rand.IntN(9)), Metrics: map[string]float64{"accuracy": accuracy}}, labour(ctx)
}

// soundness is near 1 unless a model has been poisoned.
func soundness(values []float64) float64 {
	loss := 0.0
	for _, value := range values {
		loss += value * value
	}
	return 1 / (1 + loss)
}
