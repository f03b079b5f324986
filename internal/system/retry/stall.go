package retry

import (
	"cmp"
	"context"
	"log/slog"
	"time"
)

const (
	// logAfter keeps brief trouble, such as a leader that moves, out of the log.
	logAfter = 3 * time.Second
	logEvery = time.Minute
)

type retrierKey struct{}

// WithReports gives a context whose waits are reported to a Retrier's Logger and
// OnTrouble. Without it they go to slog.Default.
func WithReports(ctx context.Context, to Retrier) context.Context {
	return context.WithValue(ctx, retrierKey{}, to)
}

// Trouble tells a context's OnTrouble of a failure, or with nil that it has passed.
func Trouble(ctx context.Context, what string, err error) {
	if to, _ := ctx.Value(retrierKey{}).(Retrier); to.OnTrouble != nil {
		to.OnTrouble(what, err)
	}
}

// Report is Trouble, and logs the failure too.
func Report(ctx context.Context, what string, err error) {
	Trouble(ctx, what, err)
	to, _ := ctx.Value(retrierKey{}).(Retrier)
	cmp.Or(to.Logger, slog.Default()).WarnContext(ctx, "cannot "+what+"; trying again", "error", err)
}

// Stall reports a wait that might never end. One goroutine uses it.
type Stall struct {
	// What is what cannot be done, as in "join the group".
	What string
	// Patience is how long the wait is ordinary, and goes unreported.
	Patience time.Duration

	began, logged time.Time
	reported      bool
}

// Note takes the cause of the wait so far, or nil once it is over.
func (s *Stall) Note(ctx context.Context, cause error) {
	if cause == nil {
		if s.reported {
			Trouble(ctx, s.What, nil)
		}
		s.began, s.reported = time.Time{}, false
		return
	}
	if s.began.IsZero() {
		s.began = time.Now()
	}
	waited := time.Since(s.began)
	if waited < s.Patience {
		return
	}
	s.reported = true
	if waited < logAfter || time.Since(s.logged) < logEvery {
		Trouble(ctx, s.What, cause)
		return
	}
	s.logged = time.Now()
	Report(ctx, s.What, cause)
}
