// Package demo simulates a fleet of devices that check in, and train or evaluate a
// digit classifier as they are told, through a gateway or Kafka as real ones would.
package demo

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fedstreamer/streamer/client"
	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/kafka/releases"
	"github.com/fedstreamer/streamer/internal/system/retry"
	"github.com/fedstreamer/streamer/schemas"
)

// Name gives the pipeline's. The secure demo has its own, so that both can use one cluster.
func Name(secure bool) string {
	if secure {
		return "digits-secure"
	}
	return "digits"
}

const pollInterval = 100 * time.Millisecond

// Devices are the simulated devices, connected to a cluster.
type Devices struct {
	// client follows the releases, and each device has a connection of its own.
	client *kafka.Client
	all    []*device
	data   *dataset
	name   string
	// task is the path of the one that they pin, or empty if they send in the clear.
	task string
	// timeout is how long they wait for the broker or for a release.
	timeout time.Duration
}

// Progress describes the newest model.
type Progress struct {
	Round int64
	// Accuracy is the share of held-out images that it classifies correctly.
	Accuracy float64
	// Clients is how many updates went into it.
	Clients int64
	// RolledBackTo is nil unless the round is a rollback.
	RolledBackTo *int64
	// Poisoned says that a device has attacked the round.
	Poisoned bool
	Mishaps
}

// Describe says what the devices are.
func (d *Devices) Describe() string {
	if d.task != "" {
		return fmt.Sprintf("%d simulated devices each hold images of about two digits, and mask every update.\n"+
			"They send no metrics, so the demo itself tries each release on %d held-out images.\n"+
			"Some devices drop out or resend, so expect the pipeline to warn of rejected updates", trainerCount, heldOut)
	}
	return fmt.Sprintf("%d simulated devices each hold images of about two digits, and train when they are chosen.\n"+
		"%d more only evaluate, on %d held-out images.\n"+
		"Some devices drop out, resend or send NaN, so expect the pipeline to warn of rejected updates", trainerCount, len(d.all)-trainerCount, heldOut)
}

// Connect waits for the cluster to answer. With no gateway's URL, the devices use Kafka themselves.
// With the path of a task they mask their updates.
func Connect(ctx context.Context, reach cluster.Config, gatewayURL, task string, timeout time.Duration) (*Devices, error) {
	data, err := loadDataset()
	if err != nil {
		return nil, err
	}
	d := &Devices{data: data, name: Name(task != ""), task: task, timeout: timeout}
	err = d.retry(ctx, func(ctx context.Context) (err error) {
		d.client, err = kafka.Dial(ctx, reach)
		return err
	})
	if err != nil {
		return nil, err
	}
	for _, held := range data.deal() {
		if task != "" && !held.trains {
			continue
		}
		err := d.retry(ctx, func(ctx context.Context) error {
			connection, err := d.dial(ctx, reach, gatewayURL, held.id)
			if err == nil {
				d.all = append(d.all, newDevice(held, connection))
			}
			return err
		})
		if err != nil {
			return nil, errors.Join(err, d.Close())
		}
	}
	return d, nil
}

func (d *Devices) dial(ctx context.Context, reach cluster.Config, gatewayURL, id string) (*client.Client, error) {
	if gatewayURL != "" {
		return client.NewGateway(client.GatewayConfig{URL: gatewayURL, ClientID: id, Task: d.task})
	}
	return client.NewKafka(ctx, client.KafkaConfig{Cluster: reach, Name: d.name, ClientID: id, Task: d.task})
}

func (d *Devices) modelTopic() string { return d.name + ".model" }

// Close disconnects.
func (d *Devices) Close() error {
	err := d.client.Close()
	for _, device := range d.all {
		err = errors.Join(err, device.client.Close())
	}
	return err
}

// NewestRound gives the round of the newest release, or 0 if there is none yet.
func (d *Devices) NewestRound(ctx context.Context) (round int64, err error) {
	err = d.retry(ctx, func(ctx context.Context) error {
		newest, _, err := releases.Newest(ctx, d.client, d.modelTopic())
		round = newest.Round
		if errors.Is(err, kafka.ErrNoTopic) {
			return nil
		}
		return err
	})
	return round, err
}

// Train has the devices work until lastRound is released. It reports the model that it
// starts from and each one after.
func (d *Devices) Train(ctx context.Context, lastRound int64, report func(Progress)) error {
	scenario := newScenario(lastRound)
	group, ctx := errgroup.WithContext(ctx)
	working, stop := context.WithCancel(ctx)
	defer stop()
	for _, device := range d.all {
		group.Go(func() error { return device.work(working, scenario) })
	}
	group.Go(func() error {
		defer stop()
		return d.follow(ctx, scenario, report)
	})
	return group.Wait()
}

// Evaluate has the held-out devices alone work, until the context ends.
func (d *Devices) Evaluate(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, device := range d.all {
		if !device.trains {
			group.Go(func() error { return device.work(ctx, nil) })
		}
	}
	return group.Wait()
}

func (d *Devices) follow(ctx context.Context, scenario *scenario, report func(Progress)) error {
	missing := "there is no model"
	feed := releases.NewReader(d.client, d.modelTopic())
	for {
		release, err := d.next(ctx, feed, missing)
		if err != nil {
			return err
		}
		current, err := classifierFrom(release.Model)
		if err != nil {
			return fmt.Errorf("release %d on %s: %w", release.Round, d.modelTopic(), err)
		}
		now := Progress{Round: release.Round, Poisoned: scenario.isPoisoned(release.Round), Mishaps: scenario.mishapsSoFar()}
		_, now.Accuracy = current.evaluate(d.data.test)
		now.Clients, _ = release.Stats["clients"].(int64)
		if to, is := release.Stats["rolled_back_to"].(int64); is {
			now.RolledBackTo = &to
		}
		report(now)
		if release.Round >= scenario.lastRound {
			return nil
		}
		missing = fmt.Sprintf("round %d was not released", release.Round+1)
	}
}

// next waits for a release, and says what is missing if none comes.
func (d *Devices) next(ctx context.Context, feed *releases.Reader, missing string) (release schemas.Release, err error) {
	err = d.retry(ctx, func(ctx context.Context) error {
		err := feed.Next(ctx, false, func(found releases.Release) (err error) {
			// The release points into the bytes, which the client will reuse.
			if release, err = schemas.ReadRelease(bytes.Clone(found.Data)); err != nil {
				return fmt.Errorf("%s offset %d is not an Arrow release: %w", d.modelTopic(), found.Offset, err)
			}
			return nil
		})
		if err != nil && (ctx.Err() != nil || errors.Is(err, kafka.ErrNoTopic)) {
			return fmt.Errorf("%s on %s; %w", missing, d.modelTopic(), errNotYet)
		}
		return err
	})
	return release, err
}

// errNotYet marks an attempt that failed only because the pipeline is not that far.
var errNotYet = errors.New("is `streamer run` running, with the config of `streamer demo --init-only`?")

// retry repeats an attempt through trouble that may pass, until the timeout.
func (d *Devices) retry(ctx context.Context, attempt func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, d.timeout)
	defer cancel()
	mayPass := func(err error) bool {
		return errors.Is(err, kafka.ErrUnavailable) || errors.Is(err, kafka.ErrNoTopic) || errors.Is(err, errNotYet)
	}
	// The timeout itself says less than the failure before it.
	var cause error
	err := retry.Every(pollInterval).While(limited, "play the devices", mayPass, func() error {
		err := attempt(limited)
		if cause == nil || !errors.Is(err, context.DeadlineExceeded) {
			cause = err
		}
		return err
	})
	if err == nil || limited.Err() == nil {
		return err
	}
	return cmp.Or(ctx.Err(), fmt.Errorf("gave up after %s: %w", d.timeout, cause))
}
