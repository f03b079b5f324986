package commit

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/fedstreamer/streamer/pipeline/internal/setup"
)

// StallAfter is longer than a healthy pipeline takes for any step or write.
const StallAfter = 1500 * time.Millisecond

// write is closed when a piece of work has ended. Nil is no work.
type write <-chan struct{}

func (w write) pending() bool {
	select {
	case <-w:
		return false
	default:
		return w != nil
	}
}

func (w write) wait() {
	if w != nil {
		<-w
	}
}

// writes runs a term's writes one at a time, in the order that they were added.
type writes struct {
	ctx  context.Context
	fail context.CancelCauseFunc
	// spawn runs work on a goroutine of its own, or inline on the caller's.
	spawn func(work func())
	now   func() time.Time
	// unseen is the newest write, until poll has seen it end.
	unseen  write
	stalled atomic.Bool
}

func newWrites(ctx context.Context, env *setup.Env) *writes {
	w := &writes{now: env.Now, spawn: func(work func()) { go work() }}
	if env.Inline {
		w.spawn = func(work func()) { work() }
	}
	w.ctx, w.fail = context.WithCancelCause(ctx)
	return w
}

// start runs work once an earlier write has ended, whatever else is running.
func (w *writes) start(after write, work func()) write {
	done := make(chan struct{})
	w.spawn(func() {
		defer close(done)
		after.wait()
		work()
	})
	return done
}

// add runs a write after all the others, unless one of them has failed.
func (w *writes) add(work func(context.Context) error) write {
	w.unseen = w.start(w.unseen, func() {
		if w.ctx.Err() != nil {
			return
		}
		began := w.now()
		if err := work(w.ctx); err != nil {
			w.fail(err)
		}
		if w.now().Sub(began) > StallAfter {
			w.stalled.Store(true)
		}
	})
	return w.unseen
}

func (w *writes) poll() {
	if !w.unseen.pending() {
		w.unseen = nil
	}
}

func (w *writes) await() error {
	w.unseen.wait()
	return w.err()
}

func (w *writes) err() error { return context.Cause(w.ctx) }
