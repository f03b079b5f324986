// Package sinktest is the conformance suite that every sinks.ReleaseManager passes.
// It also checks the promises of sinks.Durable, sinks.ModelSink, sinks.Operator,
// sinks.Stateful and io.Closer, for a sink that has their methods:
//
//	open := func() (sinks.ReleaseManager, error) { return newMySink(dir) }
//	if err := sinktest.Check(t.Context(), open, sinktest.Options{}); err != nil {
//		t.Fatal(err)
//	}
package sinktest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
)

// Options say what a sink takes.
type Options struct {
	// Value is what the suite releases. The default has a model, metrics and
	// stats, as a round of training does.
	Value any
}

// Check gives the first broken promise. Open gives a sink that holds nothing yet.
// If that is an io.Closer, the suite closes it, and open must then give a sink on
// the same destination.
func Check(ctx context.Context, open func() (sinks.ReleaseManager, error), options Options) error {
	if options.Value == nil {
		options.Value = map[string]any{
			"model":   schemas.Model{"w": schemas.NewTensor([]float32{1, 2})},
			"metrics": map[string]any{"loss": 0.5},
			"stats":   map[string]any{"clients": int64(2)},
		}
	}
	sink, err := open()
	if err != nil {
		return fmt.Errorf("opening: %w", err)
	}
	closer, closes := sink.(io.Closer)
	s := &subject{ctx: ctx, sink: sink, value: options.Value}
	for _, check := range []func() error{s.takesRounds, s.refusesForGood, s.rewires} {
		if err = check(); err != nil {
			break
		}
	}
	if !closes {
		return err
	}
	if err := errors.Join(err, closer.Close()); err != nil {
		return err
	}
	if err := sink.Release(ctx, s.value, s.next()); !errors.Is(err, sinks.ErrClosed) {
		return fmt.Errorf("a Release after Close must fail with sinks.ErrClosed, not %q", fmt.Sprint(err))
	}
	return s.continues(open)
}

type subject struct {
	ctx   context.Context
	sink  sinks.ReleaseManager
	value any
	// released lists the keys that the sink took.
	released []int64
}

func (s *subject) next() int64 { return slices.Max(s.released) + 1 }

// takesRounds skips some, as behind an operator, and has keys that sort otherwise as text.
func (s *subject) takesRounds() error {
	keys := []int64{1, 9, 10}
	if _, holdsModels := s.sink.(sinks.ModelSink); holdsModels {
		keys = slices.Insert(keys, 0, 0)
	}
	if err := s.knowsItsHighest(); err != nil {
		return err
	}
	for _, key := range keys {
		if err := s.release(key); err != nil {
			return err
		}
	}
	return nil
}

func (s *subject) release(key int64) error {
	before := fmt.Sprint(s.value)
	if err := s.sink.Release(s.ctx, s.value, key); err != nil {
		return fmt.Errorf("releasing round %d: %w", key, err)
	}
	if fmt.Sprint(s.value) != before {
		return errors.New("a Release changed its value, which other sinks share")
	}
	s.released = append(s.released, key)
	return s.knowsItsHighest()
}

func (s *subject) knowsItsHighest() error {
	durable, is := s.sink.(sinks.Durable)
	if !is {
		return nil
	}
	key, found, err := durable.Highest(s.ctx)
	if err != nil {
		return fmt.Errorf("asking for the highest key: %w", err)
	}
	if found != (len(s.released) > 0) || (found && key != slices.Max(s.released)) {
		return fmt.Errorf("after the keys %v, Highest gives %d, %t", s.released, key, found)
	}
	return nil
}

// refusesForGood lets a sink take an odd key or value. If it does not, its error
// must be one that a pipeline does not try again for ever.
func (s *subject) refusesForGood() error {
	if err := s.sink.Release(s.ctx, s.value, "name"); err != nil && !errors.Is(err, sinks.ErrKeyType) {
		return fmt.Errorf("a key that is refused must give sinks.ErrKeyType, not: %w", err)
	}
	switch err := s.sink.Release(s.ctx, map[string]any{"model": map[string]any{"w": make(chan int)}}, s.next()); {
	case err == nil:
		s.released = append(s.released, s.next())
	case !errors.Is(err, sinks.ErrUnsupportedValue) && !errors.Is(err, schemas.ErrNotEncodable):
		return fmt.Errorf("a value that is refused must give sinks.ErrUnsupportedValue, not: %w", err)
	}
	return s.knowsItsHighest()
}

func (s *subject) rewires() error {
	operator, is := s.sink.(sinks.Operator)
	if !is {
		return nil
	}
	replaced := 0
	copied := operator.Rewire(func(sinks.ReleaseManager) sinks.ReleaseManager {
		replaced++
		return sinks.NewMemory()
	})
	if replaced == 0 {
		return errors.New("the operator's Rewire replaces no inner manager")
	}
	original, is := operator.(sinks.Stateful)
	if !is {
		return nil
	}
	restored, is := copied.(sinks.Stateful)
	if !is {
		return errors.New("the copy of a Stateful operator is not Stateful")
	}
	if restored.Restore([]byte("the state of another operator")) == nil {
		return errors.New("the operator restores the state of another kind")
	}
	if err := restored.Restore(original.State()); err != nil {
		return fmt.Errorf("restoring the operator's own state: %w", err)
	}
	if !bytes.Equal(restored.State(), original.State()) {
		return fmt.Errorf("the state %q is restored as %q", original.State(), restored.State())
	}
	return nil
}

// continues checks a sink that is opened again, as after a restart.
func (s *subject) continues(open func() (sinks.ReleaseManager, error)) (err error) {
	if s.sink, err = open(); err != nil {
		return fmt.Errorf("opening again: %w", err)
	}
	if closer, closes := s.sink.(io.Closer); closes {
		defer func() { err = errors.Join(err, closer.Close()) }()
	}
	if err := s.knowsItsHighest(); err != nil {
		return fmt.Errorf("opened again: %w", err)
	}
	return s.release(s.next())
}
