package storetest

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"

	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/schemas"
)

// CheckProgramStateManager writes to a manager that starts empty, and that keeps
// at least four versions.
func CheckProgramStateManager(ctx context.Context, manager store.ProgramStateManager) error {
	s := states{ctx, manager}
	for _, check := range []func() error{s.startsEmpty, s.keepsVersions, s.neverOverwrites, s.removes, s.hasOneWinner} {
		if err := check(); err != nil {
			return err
		}
	}
	return nil
}

type states struct {
	ctx     context.Context
	manager store.ProgramStateManager
}

// stateAt is large for version 9.
func stateAt(version int64) any {
	weights := make([]float32, 2)
	if version == 9 {
		weights = make([]float32, largeBytes/4)
	}
	for i := range weights {
		weights[i] = float32(version) + float32(i)
	}
	return map[string]any{"round": version, "model": schemas.Model{"w": schemas.NewTensor(weights)}, "rest": []any{"text", []byte{0, 1}}}
}

func (s states) save(versions ...int64) error {
	for _, version := range versions {
		if err := s.manager.Save(s.ctx, stateAt(version), version); err != nil {
			return fmt.Errorf("saving version %d: %w", version, err)
		}
	}
	return nil
}

// holds checks that exactly these versions are listed, and that each loads.
func (s states) holds(want ...int64) error {
	got, err := s.manager.Versions(s.ctx)
	if err != nil {
		return fmt.Errorf("listing the versions: %w", err)
	}
	if !slices.Equal(got, want) {
		return fmt.Errorf("want the versions %v, got %v", want, got)
	}
	for _, version := range want {
		state, err := s.manager.Load(s.ctx, version)
		if err != nil {
			return fmt.Errorf("loading version %d: %w", version, err)
		}
		if !reflect.DeepEqual(state, stateAt(version)) {
			return fmt.Errorf("version %d does not load as it was saved", version)
		}
	}
	return nil
}

func (s states) lacks(version int64) error {
	if _, err := s.manager.Load(s.ctx, version); !errors.Is(err, store.ErrProgramStateNotFound) {
		return fmt.Errorf("loading the missing version %d must give ErrProgramStateNotFound, not %q", version, fmt.Sprint(err))
	}
	return nil
}

func (s states) startsEmpty() error {
	if err := s.holds(); err != nil {
		return err
	}
	return s.lacks(0)
}

func (s states) keepsVersions() error {
	if err := s.save(10, 0, 9, 100); err != nil {
		return err
	}
	return s.holds(0, 9, 10, 100)
}

func (s states) neverOverwrites() error {
	if err := s.manager.Save(s.ctx, "other", 10); !errors.Is(err, store.ErrProgramStateExists) {
		return fmt.Errorf("saving a version again must give ErrProgramStateExists, not %q", fmt.Sprint(err))
	}
	return s.holds(0, 9, 10, 100)
}

func (s states) removes() error {
	for _, version := range []int64{9, 100, 7} {
		if err := s.manager.Remove(s.ctx, version); err != nil {
			return fmt.Errorf("removing version %d, stored or not: %w", version, err)
		}
		if err := s.lacks(version); err != nil {
			return err
		}
	}
	if err := s.save(100); err != nil {
		return err
	}
	return s.holds(0, 10, 100)
}

func (s states) hasOneWinner() error {
	const version = 101
	results := make([]error, 4)
	var writers sync.WaitGroup
	for i := range results {
		writers.Go(func() { results[i] = s.manager.Save(s.ctx, int64(i), version) })
	}
	writers.Wait()
	winner, err := s.manager.Load(s.ctx, version)
	if err != nil {
		return fmt.Errorf("loading a version that several saved: %w", err)
	}
	for i, result := range results {
		want := store.ErrProgramStateExists
		if winner == int64(i) {
			want = nil
		}
		if !errors.Is(result, want) {
			return fmt.Errorf("of several writers of a version, number %v won, and number %d got %q", winner, i, fmt.Sprint(result))
		}
	}
	return nil
}
