package demo

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/fedstreamer/streamer/client"
	"github.com/fedstreamer/streamer/internal/system/wait"
	"github.com/fedstreamer/streamer/pipeline/devices"
	"github.com/fedstreamer/streamer/schemas"
)

// The chance of each mishap, for one task to train.
const (
	dropOutChance = 0.10
	resendChance  = 0.03
	nanChance     = 0.02
)

const (
	// offlineFor is how long a device that has dropped out stays away.
	offlineFor = 200 * time.Millisecond
	// poisonFactor turns a trained model into one that outweighs a round's honest ones.
	poisonFactor = -100
)

var errDroppedOut = errors.New("the device has dropped out")

// instructions are what the devices read of a task's config.
type instructions struct {
	Epochs       int     `json:"epochs"`
	LearningRate float64 `json:"learning_rate"`
	Poison       bool    `json:"poison"`
}

func instructionsOf(task devices.Task) (instructions, error) {
	// These serve a pipeline with no devices.config.
	told := instructions{Epochs: 2, LearningRate: 0.1}
	if err := json.Unmarshal(task.Config, &told); err != nil {
		return told, fmt.Errorf("the demo's devices cannot follow devices.config: %w", err)
	}
	return told, nil
}

type device struct {
	holding
	client *client.Client
	random *rand.Rand
}

func newDevice(held holding, connection *client.Client) *device {
	return &device{holding: held, client: connection, random: rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64()))}
}

// work does the device's tasks until the context ends. Only one that trains needs a scenario.
func (d *device) work(ctx context.Context, scenario *scenario) error {
	abilities := client.Device{Evaluate: d.evaluate}
	if d.trains {
		abilities.Train = func(ctx context.Context, model schemas.Model, task devices.Task) (schemas.Model, client.Measures, error) {
			return d.train(ctx, scenario, model, task)
		}
	}
	for {
		_, err := d.client.Work(ctx, abilities)
		if ctx.Err() != nil {
			return nil
		}
		if err != nil && !errors.Is(err, errDroppedOut) {
			return fmt.Errorf("%s: %w", d.id, err)
		}
		// Even a device that has heard `done` returns, since that may have been the plan of an earlier run.
		_ = wait.For(ctx, offlineFor)
	}
}

func (d *device) evaluate(_ context.Context, model schemas.Model, _ devices.Task) (client.Measures, error) {
	given, err := classifierFrom(model)
	if err != nil {
		return client.Measures{}, err
	}
	return d.measure(given), nil
}

func (d *device) measure(model *classifier) client.Measures {
	loss, accuracy := model.evaluate(d.images)
	return client.Measures{Weight: float64(len(d.images)), Metrics: map[string]float64{"loss": loss, "accuracy": accuracy}}
}

func (d *device) train(ctx context.Context, scenario *scenario, model schemas.Model, task devices.Task) (_ schemas.Model, measured client.Measures, _ error) {
	if task.Round > scenario.lastRound {
		// The run is about to end, and Work then gives the task up.
		<-ctx.Done()
		return nil, measured, ctx.Err()
	}
	told, err := instructionsOf(task)
	if err != nil {
		return nil, measured, err
	}
	start, err := classifierFrom(model)
	if err != nil {
		return nil, measured, err
	}
	measured = d.measure(start)
	trained := start.trained(d.images, told.Epochs, told.LearningRate, d.random)
	if told.Poison && scenario.claimPoisoner(task.Round) {
		defer close(scenario.poisonSent)
		trained.scale(poisonFactor)
		return trained.model(), measured, d.sendCopy(ctx, task, trained, measured)
	}
	if err := scenario.awaitPoison(ctx, task.Round); err != nil {
		return nil, measured, err
	}
	switch fate := d.random.Float64(); {
	case fate < dropOutChance:
		scenario.count(&scenario.mishaps.DroppedOut)
		err = errDroppedOut
	case fate < dropOutChance+nanChance:
		scenario.count(&scenario.mishaps.SentNaN)
		trained.kernel[classes-1][pixels-1] = math.NaN()
	case fate < dropOutChance+nanChance+resendChance:
		scenario.count(&scenario.mishaps.Resent)
		err = d.sendCopy(ctx, task, trained, measured)
	}
	return trained.model(), measured, err
}

// sendCopy sends an update ahead of Work, whose own is then a duplicate. It leaves other
// kinds than values to Work alone.
func (d *device) sendCopy(ctx context.Context, task devices.Task, trained *classifier, measured client.Measures) error {
	if task.Updates != "values" {
		return nil
	}
	_, err := d.client.Send(ctx, schemas.ClientUpdate{
		Round: task.Round, Variables: trained.model(), Weight: &measured.Weight, Metrics: measured.Metrics,
	})
	return err
}
