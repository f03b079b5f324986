package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/kafka/releases"
	"github.com/fedstreamer/streamer/internal/system/wait"
	"github.com/fedstreamer/streamer/schemas"
)

const (
	fleetSize, modelSize = 40, 4
	sendEvery            = 10 * time.Millisecond
	// roundsAhead is how far past the newest release an update may be meant.
	roundsAhead = 3
)

// devices send about 100 records a second: some resent, late, early or bad.
type devices struct {
	*soak
	// released is the newest round that they have seen.
	released atomic.Int64
	serial   int
}

func newDevices(s *soak) *devices { return &devices{soak: s} }

func (d *devices) start(ctx context.Context) (stop func() error) {
	ctx, cancel := context.WithCancel(ctx)
	var group errgroup.Group
	group.Go(func() error {
		return releases.Follow(ctx, d.client, d.name+".model", func(r releases.Release) error {
			d.released.Store(r.Round)
			return nil
		})
	})
	group.Go(func() error { return d.sendForEver(ctx) })
	return func() error {
		cancel()
		if err := group.Wait(); !errors.Is(err, context.Canceled) {
			return err
		}
		return nil
	}
}

func (d *devices) sendForEver(ctx context.Context) (err error) {
	var value []byte
	for err == nil {
		switch luck := rand.Float64(); {
		case luck < 0.1 && value != nil:
			// The last value goes again, as after a lost acknowledgement.
		case luck < 0.12:
			value = []byte("hello world")
		default:
			value, err = schemas.EncodeUpdates(d.anyUpdate())
		}
		err = errors.Join(err, d.send(ctx, value), wait.For(ctx, sendEvery))
	}
	return err
}

func (d *devices) newUpdate(client string) schemas.ClientUpdate {
	d.serial++
	values := make([]float64, modelSize)
	for i := range values {
		values[i] = rand.NormFloat64()
	}
	return schemas.ClientUpdate{
		ClientID: client, UpdateID: fmt.Sprint(d.serial), Weight: new(float64(1 + rand.IntN(9))), Variables: schemas.Model{"w": schemas.NewTensor(values)},
	}
}

func (d *devices) anyUpdate() schemas.ClientUpdate {
	u := d.newUpdate(fmt.Sprint("device", rand.IntN(fleetSize)))
	switch luck := rand.Float64(); {
	case luck < 0.02:
		u.Variables["w"] = schemas.NewTensor([]float64{0, 0, 0, math.NaN()})
	case luck < 0.25:
		u.Round = d.released.Load() + 1 + rand.Int64N(roundsAhead)
	}
	return u
}

// send tries until it is acknowledged, so an outage makes real duplicates.
func (d *devices) send(ctx context.Context, value []byte) error {
	return await(ctx, "an update is acknowledged", func() (bool, error) {
		_, err := d.client.Produce(ctx, d.name+".updates", rand.Int32N(int32(d.partitions)), kafka.Message{Value: value})
		if errors.Is(err, kafka.ErrUnavailable) {
			return false, nil
		}
		return true, err
	})
}

// flush sends enough to open every round that an update waits for.
func (d *devices) flush(ctx context.Context) error {
	for i := range d.goal * (roundsAhead + 1) {
		value, err := schemas.EncodeUpdates(d.newUpdate(fmt.Sprint("last", i)))
		if err := errors.Join(err, d.send(ctx, value)); err != nil {
			return err
		}
	}
	return nil
}
