package sinks

import (
	"context"
	"fmt"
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
