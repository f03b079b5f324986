package sinks

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"
)

// Delayed discards values until a given call, and passes on all from there.
type Delayed struct {
	schedule
	delay int64
}

var _ Stateful = (*Delayed)(nil)

// NewDelayed passes on call number delay and every later one. Calls count
// from 1, so a delay of 1 passes on everything.
func NewDelayed(inner ReleaseManager, delay int) (*Delayed, error) {
	if delay < 1 {
		return nil, fmt.Errorf("the delay must be at least 1, not %d", delay)
	}
	return &Delayed{schedule{inner: inner, kind: "delayed"}, int64(delay)}, nil
}

// Release counts calls, whatever their keys. A failed call is not counted.
func (d *Delayed) Release(ctx context.Context, value, key any) error {
	return d.release(ctx, value, key, func(call int64, _ time.Duration) bool { return call >= d.delay })
}

// Rewire implements Operator.
func (d *Delayed) Rewire(replace func(ReleaseManager) ReleaseManager) Operator {
	return &Delayed{schedule{inner: replace(d.inner), kind: d.kind}, d.delay}
}

// Periodic passes on one value per period, and discards the others. The
// period is a number of calls or a duration.
type Periodic struct {
	schedule
	// One of these is zero.
	every  int64
	period time.Duration
}

var _ Stateful = (*Periodic)(nil)

const timedKind = "timed"

// NewPeriodic passes on the calls whose number, from 1, is a multiple of every.
func NewPeriodic(inner ReleaseManager, every int) (*Periodic, error) {
	if every < 1 {
		return nil, fmt.Errorf("the period must be at least 1, not %d", every)
	}
	return newPeriodic(inner, int64(every), 0), nil
}

// NewPeriodicDuration passes on a value once period has gone by since the last
// one that it passed on. The first period starts now, or in a pipeline at the
// first Occasion's Since.
func NewPeriodicDuration(inner ReleaseManager, period time.Duration) (*Periodic, error) {
	if period < time.Second {
		return nil, fmt.Errorf("the period must be at least 1s, not %s", period)
	}
	return newPeriodic(inner, 0, period), nil
}

func newPeriodic(inner ReleaseManager, every int64, period time.Duration) *Periodic {
	kind := "periodic"
	if every == 0 {
		kind = timedKind
	}
	return &Periodic{schedule{inner: inner, kind: kind, made: time.Now()}, every, period}
}

// Release ignores keys. A failed call is not counted and ends no period.
func (p *Periodic) Release(ctx context.Context, value, key any) error {
	return p.release(ctx, value, key, func(call int64, waited time.Duration) bool {
		if p.every > 0 {
			return call%p.every == 0
		}
		return waited >= p.period
	})
}

// Rewire implements Operator.
func (p *Periodic) Rewire(replace func(ReleaseManager) ReleaseManager) Operator {
	return newPeriodic(replace(p.inner), p.every, p.period)
}

// schedule is what the operators that pass on only some calls share.
type schedule struct {
	inner ReleaseManager
	kind  string
	made  time.Time

	mu    sync.Mutex
	calls int64
	// start is when the running period began, or zero before the first call.
	start time.Time
}

// release asks due about the call's number, from 1, and the time since a value was
// passed on. A failed call is not counted, so its retry is treated as it was.
func (s *schedule) release(ctx context.Context, value, key any, due func(call int64, waited time.Duration) bool) error {
	occasion, ok := OccasionOf(ctx)
	if occasion.Initial {
		return s.inner.Release(ctx, value, key)
	}
	if !ok {
		occasion = Occasion{Time: time.Now(), Since: s.made}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.start.IsZero() {
		s.start = occasion.Since
	}
	if due(s.calls+1, occasion.Time.Sub(s.start)) {
		if err := s.inner.Release(ctx, value, key); err != nil {
			return err
		}
		s.start = occasion.Time
	}
	s.calls++
	return nil
}

const stateVersion = "/1:"

// State implements Stateful.
func (s *schedule) State() []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	text := strconv.FormatInt(s.calls, 10)
	if s.kind == timedKind {
		text = s.start.UTC().Format(time.RFC3339Nano)
	}
	return []byte(s.kind + stateVersion + text)
}

// Restore implements Stateful. A count is no state for a duration, nor the
// other way round.
func (s *schedule) Restore(state []byte) (err error) {
	var calls uint64
	var start time.Time
	switch text, ok := strings.CutPrefix(string(state), s.kind+stateVersion); {
	case !ok:
		return fmt.Errorf("%.40q is not the state of a %s operator", state, s.kind)
	case s.kind == timedKind:
		start, err = time.Parse(time.RFC3339Nano, text)
	default:
		calls, err = strconv.ParseUint(text, 10, 63)
	}
	if err != nil {
		return fmt.Errorf("the state of a %s operator is damaged: %w", s.kind, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls, s.start = int64(calls), start
	return nil
}
