package term

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/fedstreamer/streamer/pipeline/internal/catalog"
	"github.com/fedstreamer/streamer/pipeline/internal/commit"
	"github.com/fedstreamer/streamer/pipeline/internal/cut"
	"github.com/fedstreamer/streamer/pipeline/internal/direct"
	"github.com/fedstreamer/streamer/pipeline/internal/fold"
	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
)

// Rehearse begins a term that goes on from a history to the end of the log, and
// writes nothing. It runs on the records' timestamps, so it cuts the same rounds each
// time. Devices' times are held against now. It must be closed.
func Rehearse(ctx context.Context, env setup.Env, from *history.History, now time.Time) (*Term, error) {
	if setup.IsSecure(env.Rule) {
		return nil, setup.ErrOnlyTheSum
	}
	clock := &recordClock{began: now}
	env.Now = func() time.Time { return clock.now }
	if !from.Tip.Empty() {
		// Ids are then judged as the pipeline judged them.
		env.Registry = nil
	}
	return rehearse(ctx, env, from, clock)
}

// unhurried is progress that does not depend on how fast records are fetched.
type unhurried struct{ cut.Progress }

func (p unhurried) Idle() bool { return p.AtEnd() }

func rehearse(ctx context.Context, env setup.Env, from *history.History, clock clock) (*Term, error) {
	env.Exchange, env.UntilEnd, env.LastRound, env.Logger = nil, true, 0, slog.New(slog.DiscardHandler)
	p := NewProcess(&env, unwatched{})
	committer, err := commit.Rehearse(ctx, &env, *from, &p.Totals)
	if err != nil {
		return nil, err
	}
	return p.begin(committer, commit.Unelected{}, clock)
}

// History is as of the newest round that has closed.
func (t *Term) History() *history.History { return t.committer.History }

// NextRound runs until a round has closed, and reports whether one did before the
// end of the log.
func (t *Term) NextRound(tracer fold.Tracer) (closed bool, err error) {
	t.folder.Tracer = tracer
	for round := t.History().Tip.Round; t.History().Tip.Round == round; {
		if err := t.stepOrWait(); errors.Is(err, ErrFinished) {
			return false, nil
		} else if err != nil {
			return false, err
		}
	}
	return true, nil
}

// Inspect reads on from a history until the round is full or the log ends, and writes
// nothing. It never ticks, so nothing closes by time.
func Inspect(ctx context.Context, env setup.Env, from *history.History) (Status, error) {
	env.Registry = catalog.Impatient(env.Registry, func(message string) error {
		return errors.New("reading waits at a record with a new schema id: " + message)
	})
	t, err := rehearse(ctx, env, from, wallClock(env.Now))
	if err != nil {
		return Status{}, err
	}
	defer t.Close()
	direction := direct.Recorded(&env.Devices, from)
	if direction.Halted == "" {
		err = t.readOpenRound()
	}
	status := t.Status()
	status.Direction = direction
	return status, err
}

func (t *Term) readOpenRound() error {
	for ready := t.cutter.Ready(); ready.Closed == ""; ready = t.cutter.Ready() {
		if ready.Settled {
			if err := t.settleSchema(); err != nil {
				return err
			}
			continue
		}
		if err := t.feed.Poll(); err != nil {
			return err
		}
		took, err := t.take(&ready)
		if err == nil && !took {
			if t.feed.AtEnd() {
				return nil
			}
			err = t.feed.Wait(t.ctx)
		}
		if err != nil {
			return err
		}
	}
	return context.Cause(t.ctx)
}
