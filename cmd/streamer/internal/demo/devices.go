// Package demo simulates a fleet of devices that train a digit classifier
// together, through Kafka topics as real ones would.
package demo

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/kafka/releases"
	"github.com/fedstreamer/streamer/internal/system/retry"
	"github.com/fedstreamer/streamer/schemas"
)

// The names that the demo's config and its devices agree on.
const (
	Name         = "digits"
	updatesTopic = Name + ".updates"
	modelTopic   = Name + ".model"
)

const pollInterval = 100 * time.Millisecond

// Devices are the simulated devices, connected to a cluster.
type Devices struct {
	client *kafka.Client
	data   *dataset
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
	Mishaps
}

// Describe says what the devices are.
func Describe() string {
	return fmt.Sprintf("%d simulated devices each hold images of about two digits, and %d images are held out.\n"+
		"Some devices drop out, resend or send NaN, so expect the pipeline to warn of rejected updates", deviceCount, heldOut)
}

// Connect waits for the cluster to answer.
func Connect(ctx context.Context, reach cluster.Config, timeout time.Duration) (*Devices, error) {
	data, err := loadDataset()
	if err != nil {
		return nil, err
	}
	d := &Devices{data: data, timeout: timeout}
	err = d.retry(ctx, func(ctx context.Context) (err error) {
		d.client, err = kafka.Dial(ctx, reach)
		return err
	})
	if err != nil {
		return nil, err
	}
	return d, nil
}

// Close disconnects.
func (d *Devices) Close() error { return d.client.Close() }

// NewestRound gives the round of the newest release, or 0 if there is none yet.
func (d *Devices) NewestRound(ctx context.Context) (round int64, err error) {
	err = d.retry(ctx, func(ctx context.Context) error {
		newest, _, err := releases.Newest(ctx, d.client, modelTopic)
		round = newest.Round
		if errors.Is(err, kafka.ErrNoTopic) {
			return nil
		}
		return err
	})
	return round, err
}

// Train plays rounds until lastRound is released. It reports the model that it
// starts from and each one after.
func (d *Devices) Train(ctx context.Context, lastRound int64, report func(Progress)) error {
	var mishaps Mishaps
	missing := "there is no model"
	feed := releases.NewReader(d.client, modelTopic)
	for {
		release, err := d.next(ctx, feed, missing)
		if err != nil {
			return err
		}
		current, err := classifierFrom(release.Model)
		if err != nil {
			return fmt.Errorf("release %d on %s: %w", release.Round, modelTopic, err)
		}
		_, accuracy := current.evaluate(d.data.test)
		clients, _ := release.Stats["clients"].(int64)
		report(Progress{Round: release.Round, Accuracy: accuracy, Clients: clients, Mishaps: mishaps})
		if release.Round >= lastRound {
			return nil
		}
		if err := d.send(ctx, d.data.play(current, release.Round+1, &mishaps)); err != nil {
			return err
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
				return fmt.Errorf("%s offset %d is not an Arrow release: %w", modelTopic, found.Offset, err)
			}
			return nil
		})
		if err != nil && (ctx.Err() != nil || errors.Is(err, kafka.ErrNoTopic)) {
			return fmt.Errorf("%s on %s; %w", missing, modelTopic, errNotYet)
		}
		return err
	})
	return release, err
}

// send puts each update in a record of its own. Sending again after trouble is
// harmless, since the pipeline counts a client once.
func (d *Devices) send(ctx context.Context, updates []schemas.ClientUpdate) error {
	return d.retry(ctx, func(ctx context.Context) error {
		partitions, err := d.client.Partitions(ctx, updatesTopic)
		if err != nil {
			return err
		}
		now := time.Now().UnixMilli()
		for i, update := range updates {
			value, err := schemas.EncodeUpdates(update)
			if err != nil {
				return err
			}
			key := []byte(update.ClientID)
			partition := kafka.PartitionFor(key, len(partitions))
			// The devices finished one after another, a millisecond apart. They send in that
			// order too, for a broker that stamps records itself.
			sent := now - int64(len(updates)-i)
			if _, err := d.client.Produce(ctx, updatesTopic, partition, kafka.Message{Key: key, Value: value, Timestamp: sent}); err != nil {
				return err
			}
		}
		return nil
	})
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
