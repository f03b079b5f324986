// Package retry waits out failures that may pass.
package retry

import (
	"context"
	"errors"
	"log/slog"
	"math/bits"
	"time"

	"github.com/fedstreamer/streamer/internal/system/wait"
)

// ErrUnavailable marks an error that may pass, such as a broker that is down.
var ErrUnavailable = errors.New("unavailable")

// Backoff is the pause after that many failures in a row.
func Backoff(failures int) time.Duration {
	if failures == 0 {
		return 0
	}
	return min(25*time.Millisecond<<min(failures, 7), 2*time.Second)
}

// WorthLogging thins the warnings of a long outage to about one a minute.
func WorthLogging(failures int) bool {
	return failures%32 == 0 || (failures < 32 && bits.OnesCount(uint(failures)) == 1 && bits.TrailingZeros(uint(failures))%2 == 0)
}

// Retrier repeats an action. The zero Retrier does so silently, with Backoff,
// until the context ends.
type Retrier struct {
	// Logger, unless nil, is warned of failures.
	Logger *slog.Logger
	// Sleep, unless nil, stands in for the clock.
	Sleep func(context.Context, time.Duration) error
	// Pause, unless nil, stands in for Backoff.
	Pause func(failures int, err error) time.Duration
	// Limit, unless zero, is how long after the first failure to give up. It does
	// not count from the start, since a long poll may fail at its very end.
	Limit time.Duration
	// OnTrouble, unless nil, is told of each failure, and with nil of their end.
	OnTrouble func(what string, err error)
}

// WhileUnavailable repeats an action while it fails with ErrUnavailable.
func (r Retrier) WhileUnavailable(ctx context.Context, what string, action func() error) error {
	return r.While(ctx, what, func(err error) bool { return errors.Is(err, ErrUnavailable) }, action)
}

// While repeats an action while it fails with an error that may pass.
func (r Retrier) While(ctx context.Context, what string, mayPass func(error) bool, action func() error) error {
	var firstFailure time.Time
	for failures := 1; ; failures++ {
		err := action()
		if err == nil || !mayPass(err) {
			return err
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if failures == 1 {
			firstFailure = time.Now()
		} else if r.Limit > 0 && time.Since(firstFailure) > r.Limit {
			return err
		}
		if r.OnTrouble != nil {
			r.OnTrouble(what, err)
			if failures == 1 {
				defer r.OnTrouble(what, nil)
			}
		}
		if r.Logger != nil && WorthLogging(failures) {
			r.Logger.Warn("cannot "+what+"; trying again", "error", err)
		}
		if err := r.pause(ctx, failures, err); err != nil {
			return err
		}
	}
}

func (r Retrier) pause(ctx context.Context, failures int, err error) error {
	duration := Backoff(failures)
	if r.Pause != nil {
		duration = r.Pause(failures, err)
	}
	if r.Sleep != nil {
		return r.Sleep(ctx, duration)
	}
	return wait.For(ctx, duration)
}

// Every gives a Retrier whose pauses are all the same.
func Every(pause time.Duration) Retrier {
	return Retrier{Pause: func(int, error) time.Duration { return pause }}
}
