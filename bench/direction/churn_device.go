package main

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/fedstreamer/streamer/client"
	"github.com/fedstreamer/streamer/internal/system/wait"
	"github.com/fedstreamer/streamer/pipeline/devices"
	"github.com/fedstreamer/streamer/schemas"
)

// A device's spells are drawn exponentially around these.
const meanOnline, meanOffline = 20 * time.Second, 5 * time.Second

// churner is a device that comes and goes. It leaves without a word, as one that loses
// its network does, which is why it does not use Client.Work.
type churner struct {
	client   *client.Client
	random   *rand.Rand
	examples []example
	// takes is how long it trains.
	takes time.Duration

	finished []training
	// unfinished counts the tasks that it left.
	unfinished int
}

type training struct {
	began time.Time
	sent  position
}

func (c *churner) spell(mean time.Duration) time.Duration {
	return time.Duration(c.random.ExpFloat64() * float64(mean))
}

// live returns nil when the context ends.
func (c *churner) live(ctx context.Context) error {
	for online := c.random.Float64() < float64(meanOnline)/float64(meanOnline+meanOffline); ctx.Err() == nil; online = !online {
		if !online {
			// Its only error is the context's, which ends the loop.
			_ = wait.For(ctx, c.spell(meanOffline))
		} else if err := c.stayOnline(ctx, c.spell(meanOnline)); err != nil {
			return err
		}
	}
	return nil
}

func (c *churner) stayOnline(ctx context.Context, spell time.Duration) error {
	online, leave := context.WithTimeout(ctx, spell)
	defer leave()
	for {
		task, err := c.client.CheckIn(online, client.CheckIn{Wait: 25 * time.Second})
		if err == nil && task.Kind == devices.Train {
			err = c.train(online, task)
		} else if err == nil {
			err = wait.For(online, time.Duration(task.RetryAfter*float64(time.Second)))
		}
		if online.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func (c *churner) train(online context.Context, task devices.Task) error {
	began := time.Now()
	release, err := c.client.Fetch(online, task.Release)
	if err == nil {
		err = wait.For(online, c.takes)
	}
	if err != nil {
		c.unfinished++
		return err
	}
	delta := trainDelta(release.Model["w"].Floats(), c.examples)
	// A finished training is always sent, so that each has a position to look for.
	sending, cancel := context.WithTimeout(context.WithoutCancel(online), time.Minute)
	defer cancel()
	receipt, err := c.client.Send(sending, schemas.ClientUpdate{Round: task.Round, Variables: schemas.Model{"w": schemas.NewTensor(delta)}})
	sent := position{receipt.Partition, receipt.Offset}
	if err != nil {
		sent = position{partition: -1}
	}
	c.finished = append(c.finished, training{began, sent})
	return err
}
