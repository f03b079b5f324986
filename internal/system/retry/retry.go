// Package retry waits out failures that may pass.
package retry

import (
	"context"
	"errors"
	"log/slog"
	"math/bits"
	"time"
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

// Retrier repeats an action with backoff.
type Retrier struct {
	Logger *slog.Logger
	Sleep  func(context.Context, time.Duration) error
	// OnTrouble, unless nil, is told of each failure, and with nil of their end.
	OnTrouble func(what string, err error)
}

// WhileUnavailable repeats an action while it fails with ErrUnavailable.
func (r Retrier) WhileUnavailable(ctx context.Context, what string, action func() error) error {
	return r.While(ctx, what, func(err error) bool { return errors.Is(err, ErrUnavailable) }, action)
}

// While repeats an action while it fails with an error that may pass.
func (r Retrier) While(ctx context.Context, what string, mayPass func(error) bool, action func() error) error {
	for failures := 1; ; failures++ {
		err := action()
		if err == nil || !mayPass(err) {
			return err
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if r.OnTrouble != nil {
			if r.OnTrouble(what, err); failures == 1 {
				defer r.OnTrouble(what, nil)
			}
		}
		if WorthLogging(failures) {
			r.Logger.Warn("cannot "+what+"; trying again", "error", err)
		}
		if err := r.Sleep(ctx, Backoff(failures)); err != nil {
			return err
		}
	}
}
