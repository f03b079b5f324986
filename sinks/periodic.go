package sinks

import (
	"context"
	"fmt"
	"time"
)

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
