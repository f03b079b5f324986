// Package client is a device's side of a pipeline: it checks in, fetches releases and
// sends updates and reports, over Kafka or through a gateway. Client.Work does all of that.
//
// Calls ride out a broker or gateway that is down or busy until their context
// ends, so give it a deadline to bound the wait.
//
// A client whose config names a Task takes part in secure aggregation. It masks every
// update, and sends no weight, metrics or report, whatever the pipeline asks for.
package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"iter"
	mathrand "math/rand/v2"
	"time"

	"github.com/fedstreamer/streamer/internal/format/plan"
	"github.com/fedstreamer/streamer/internal/system/retry"
	"github.com/fedstreamer/streamer/pipeline/audit"
	"github.com/fedstreamer/streamer/schemas"
)

// Client talks to one pipeline. Any number of goroutines may use it.
type Client struct {
	id        string
	transport transport
	// reading is held by the call that waits for a release.
	reading chan struct{}
	// held is the last task that was given.
	held *heldTask
	// masker is nil unless the device pins a task of secure aggregation.
	masker *masker
}

// transport makes one attempt at each call, but for send, which retries so as
// to keep its progress.
type transport interface {
	// next waits for a higher round than the last. The caller owns the bytes.
	next(ctx context.Context, newest bool) ([]byte, error)
	send(ctx context.Context, update schemas.ClientUpdate) (Receipt, error)
	fate(ctx context.Context, receipt Receipt) (audit.Fate, error)
	// checkIn may hold the call for up to wait, and gives a task to wait if none comes.
	checkIn(ctx context.Context, in *plan.CheckIn, wait time.Duration) (plan.Answer, error)
	// fetch gives a round's release, or with a negative round the newest stable one. It gives
	// nil if there is none. The caller owns the bytes.
	fetch(ctx context.Context, round int64) ([]byte, error)
	// newest gives the round of the newest release, if that is past after, and otherwise no more than after.
	newest(ctx context.Context, after int64) (int64, error)
	report(ctx context.Context, client string, value []byte) error
	close() error
}

// Receipt is where Kafka stored an update.
type Receipt struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"`
}

func newClient(id string, through transport, masker *masker) *Client {
	return &Client{id: id, transport: through, masker: masker, reading: make(chan struct{}, 1), held: new(heldTask)}
}

// Close disconnects.
func (c *Client) Close() error { return c.transport.close() }

// Next gives the newest release, waiting until that is past the last one given.
func (c *Client) Next(ctx context.Context) (schemas.Release, error) { return c.next(ctx, true) }

// Releases yields releases in rising order, starting where Next would, until ctx
// ends or there is an error. Over Kafka it yields every round that is retained.
// A gateway has only the newest, so a slow reader skips some.
func (c *Client) Releases(ctx context.Context) iter.Seq2[schemas.Release, error] {
	return func(yield func(schemas.Release, error) bool) {
		for {
			release, err := c.next(ctx, false)
			if !yield(release, err) || err != nil {
				return
			}
		}
	}
}

func (c *Client) next(ctx context.Context, newest bool) (schemas.Release, error) {
	select {
	case c.reading <- struct{}{}:
		defer func() { <-c.reading }()
	case <-ctx.Done():
		return schemas.Release{}, ctx.Err()
	}
	data, err := persist(ctx, func() ([]byte, error) { return c.transport.next(ctx, newest) })
	if err != nil {
		return schemas.Release{}, fmt.Errorf("waiting for a release: %w", err)
	}
	return c.receive(data)
}

// receive reads a release that the device may train from.
func (c *Client) receive(data []byte) (schemas.Release, error) {
	release, err := decode(data)
	if err != nil {
		return release, err
	}
	c.held.noteRelease(release)
	if c.masker == nil {
		return release, nil
	}
	if err := c.masker.remember(release); err != nil {
		return schemas.Release{}, err
	}
	return release, nil
}

func decode(data []byte) (schemas.Release, error) {
	release, err := schemas.ReadRelease(data)
	if err != nil {
		return schemas.Release{}, fmt.Errorf("the release is not in Arrow format: %w", err)
	}
	return release, nil
}

// Send returns once Kafka has stored the update. It fills in an empty ClientID
// from the config and an empty UpdateID at random, so its retries count once.
// A gateway's refusal is an *Error. See also ErrNeedsTask.
//
// With a Task, this client must have fetched the release before Round, and a Round of 0
// follows the last one that it fetched. An empty Kind is the one that the release asks for.
// UpdateID stays on the device: a second Send with the same one repeats the first's bytes.
func (c *Client) Send(ctx context.Context, update schemas.ClientUpdate) (Receipt, error) {
	if err := c.checkCanSend(); err != nil {
		return Receipt{}, err
	}
	update.ClientID = cmp.Or(update.ClientID, c.id)
	if c.masker != nil {
		masked, err := c.mask(ctx, update)
		if err != nil {
			return Receipt{}, fmt.Errorf("masking an update: %w", err)
		}
		update = masked
	}
	update.UpdateID = cmp.Or(update.UpdateID, rand.Text())
	receipt, err := c.transport.send(ctx, update)
	if err != nil {
		return Receipt{}, fmt.Errorf("sending an update: %w", err)
	}
	if update.ClientID == c.id {
		c.held.finish(plan.Train, update.Round)
	}
	return receipt, nil
}

// Fate tells what has become of an update so far. If Send had to retry, the
// receipt is for the last copy, which is a duplicate if an earlier one arrived.
func (c *Client) Fate(ctx context.Context, receipt Receipt) (audit.Fate, error) {
	return persist(ctx, func() (audit.Fate, error) { return c.transport.fate(ctx, receipt) })
}

// passingError marks trouble that is worth another attempt, after at least pause.
type passingError struct {
	error
	pause time.Duration
}

func (e passingError) Unwrap() error { return e.error }

const (
	firstPause   = 50 * time.Millisecond
	longestPause = 5 * time.Second
)

// persist repeats an attempt through passing trouble, until ctx ends.
func persist[T any](ctx context.Context, attempt func() (T, error)) (result T, err error) {
	if ctx.Err() != nil {
		return result, ctx.Err()
	}
	var trouble passingError
	pause := firstPause
	retrier := retry.Retrier{Pause: func(int, error) time.Duration {
		// Jitter keeps a fleet from returning all at once.
		jittered := pause/2 + mathrand.N(pause/2)
		pause = min(pause*3/2, longestPause)
		return trouble.pause + jittered
	}}
	mayPass := func(err error) bool { return ctx.Err() != nil || errors.As(err, &trouble) }
	err = retrier.While(ctx, "reach the pipeline", mayPass, func() (err error) {
		result, err = attempt()
		return err
	})
	if err != nil && ctx.Err() != nil && trouble.error != nil {
		return result, fmt.Errorf("%w; the last attempt gave: %w", ctx.Err(), trouble)
	}
	return result, err
}
