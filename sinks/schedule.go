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
	counter
	delay int64
}

var _ Stateful = (*Delayed)(nil)

// NewDelayed passes on call number delay and every later one. Calls count
// from 1, so a delay of 1 passes on everything.
func NewDelayed(inner ReleaseManager, delay int) (*Delayed, error) {
	if delay < 1 {
		return nil, fmt.Errorf("the delay must be at least 1, not %d", delay)
	}
	return &Delayed{counter{inner: inner, kind: "delayed"}, int64(delay)}, nil
}

// Release counts calls, whatever their keys. A failed call is not counted.
func (d *Delayed) Release(ctx context.Context, value, key any) error {
	return d.count(ctx, value, key, func(call int64) bool { return call >= d.delay })
}

// Rewire implements Operator.
func (d *Delayed) Rewire(replace func(ReleaseManager) ReleaseManager) Operator {
	return &Delayed{counter{inner: replace(d.inner), kind: d.kind}, d.delay}
}

// Periodic passes on one value per period, and discards the others. The
// period is a number of calls or a duration.
type Periodic struct {
	counter
	every int64

	period time.Duration
	made   time.Time
	// start is when the running period began, or zero before the first call.
	start time.Time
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
	return &Periodic{counter: counter{inner: inner, kind: "periodic"}, every: every, period: period, made: time.Now()}
}

// Release ignores keys. A failed call is not counted and ends no period.
func (p *Periodic) Release(ctx context.Context, value, key any) error {
	if p.every > 0 {
		return p.count(ctx, value, key, func(call int64) bool { return call%p.every == 0 })
	}
	occasion, ok := OccasionOf(ctx)
	if occasion.Initial {
		return p.inner.Release(ctx, value, key)
	}
	if !ok {
		occasion = Occasion{Time: time.Now(), Since: p.made}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.start.IsZero() {
		p.start = occasion.Since
	}
	if occasion.Time.Sub(p.start) < p.period {
		return nil
	}
	if err := p.inner.Release(ctx, value, key); err != nil {
		return err
	}
	p.start = occasion.Time
	return nil
}

// Rewire implements Operator.
func (p *Periodic) Rewire(replace func(ReleaseManager) ReleaseManager) Operator {
	return newPeriodic(replace(p.inner), p.every, p.period)
}

// State implements Stateful.
func (p *Periodic) State() []byte {
	if p.every > 0 {
		return p.counter.State()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return encodeState(timedKind, p.start.UTC().Format(time.RFC3339Nano))
}

// Restore implements Stateful. A count is no state for a duration, nor the
// other way round.
func (p *Periodic) Restore(state []byte) error {
	if p.every > 0 {
		return p.counter.Restore(state)
	}
	text, err := decodeState(timedKind, state)
	if err != nil {
		return err
	}
	start, err := time.Parse(time.RFC3339Nano, text)
	if err != nil {
		return fmt.Errorf("the state of a %s operator is damaged: %w", timedKind, err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.start = start
	return nil
}

// counter is what the operators that count calls share.
type counter struct {
	inner ReleaseManager
	kind  string
	mu    sync.Mutex
	calls int64
}

// count releases to inner if passes accepts the call's number, from 1. A
// failed call is not counted, so its retry is treated as it was.
func (c *counter) count(ctx context.Context, value, key any, passes func(call int64) bool) error {
	if occasion, _ := OccasionOf(ctx); occasion.Initial {
		return c.inner.Release(ctx, value, key)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if passes(c.calls + 1) {
		if err := c.inner.Release(ctx, value, key); err != nil {
			return err
		}
	}
	c.calls++
	return nil
}

// State implements Stateful.
func (c *counter) State() []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	return encodeState(c.kind, strconv.FormatInt(c.calls, 10))
}

// Restore implements Stateful.
func (c *counter) Restore(state []byte) error {
	text, err := decodeState(c.kind, state)
	if err != nil {
		return err
	}
	calls, err := strconv.ParseUint(text, 10, 63)
	if err != nil {
		return fmt.Errorf("the state of a %s operator is damaged: %w", c.kind, err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.calls = int64(calls)
	return nil
}

const stateVersion = "/1:"

func encodeState(kind, text string) []byte { return []byte(kind + stateVersion + text) }

func decodeState(kind string, state []byte) (string, error) {
	text, ok := strings.CutPrefix(string(state), kind+stateVersion)
	if !ok {
		return "", fmt.Errorf("%.40q is not the state of a %s operator", state, kind)
	}
	return text, nil
}
