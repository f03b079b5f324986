package sinktest_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/fedstreamer/streamer/sinks"
	"github.com/fedstreamer/streamer/sinks/sinktest"
)

// forgetful loses what it held when it is opened again.
type forgetful struct {
	sinks.Memory
	closed bool
}

func (f *forgetful) Release(ctx context.Context, value, key any) error {
	if f.closed {
		return sinks.ErrClosed
	}
	return f.Memory.Release(ctx, value, key)
}

func (f *forgetful) Close() error {
	f.closed = true
	return nil
}

type neverClosed struct{ sinks.Memory }

func (*neverClosed) Close() error { return nil }

type alwaysFull struct{ sinks.Memory }

func (*alwaysFull) Highest(context.Context) (int64, bool, error) { return 0, true, nil }

type releaseFunc func(value, key any) error

func (f releaseFunc) Release(_ context.Context, value, key any) error { return f(value, key) }

// gullible restores any state.
type gullible struct{ *sinks.Delayed }

func (gullible) Restore([]byte) error { return nil }

func (g gullible) Rewire(replace func(sinks.ReleaseManager) sinks.ReleaseManager) sinks.Operator {
	return gullible{g.Delayed.Rewire(replace).(*sinks.Delayed)}
}

func TestBrokenSinksFail(t *testing.T) {
	for want, open := range map[string]func() (sinks.ReleaseManager, error){
		"opened again: after the keys":     func() (sinks.ReleaseManager, error) { return new(forgetful), nil },
		"must fail with sinks.ErrClosed":   func() (sinks.ReleaseManager, error) { return new(neverClosed), nil },
		"after the keys [], Highest gives": func() (sinks.ReleaseManager, error) { return new(alwaysFull), nil },
		"state of another kind": func() (sinks.ReleaseManager, error) {
			delayed, err := sinks.NewDelayed(sinks.NewMemory(), 2)
			return gullible{delayed}, err
		},
		"changed its value": func() (sinks.ReleaseManager, error) {
			return releaseFunc(func(value, _ any) error {
				delete(value.(map[string]any), "stats")
				return nil
			}), nil
		},
		"must give sinks.ErrKeyType": func() (sinks.ReleaseManager, error) {
			return releaseFunc(func(_, key any) error {
				if _, isRound := key.(int64); !isRound {
					return errors.New("not a round")
				}
				return nil
			}), nil
		},
	} {
		assert.ErrorContains(t, sinktest.Check(t.Context(), open, sinktest.Options{}), want)
	}
}
