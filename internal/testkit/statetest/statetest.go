// Package statetest has what the tests of the built-in state managers share.
package statetest

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/pipeline/store/storetest"
	"github.com/fedstreamer/streamer/schemas"
)

// Manager is a built-in state manager.
type Manager interface {
	store.ProgramStateManager
	RemoveAll(context.Context) error
	Close() error
}

// Storage is one empty folder or topic.
type Storage struct {
	Open   func(readOnly bool) Manager
	Damage func(version int64)
}

type stateReference struct {
	value any
	err   error
}

func (r stateReference) Value(context.Context) (any, error) { return r.value, r.err }

// At is the state that tests save as a version.
func At(version int64) any {
	return map[string]any{"round": version, "model": schemas.Model{"w": schemas.NewTensor([]float32{float32(version), 2})}}
}

// Save saves At of each version.
func Save(t *testing.T, m store.ProgramStateManager, versions ...int64) {
	t.Helper()
	for _, version := range versions {
		require.NoError(t, m.Save(t.Context(), At(version), version))
	}
}

// Require checks that exactly these versions are listed, and that each loads.
func Require(t *testing.T, m store.ProgramStateManager, want ...int64) {
	t.Helper()
	versions, err := m.Versions(t.Context())
	require.NoError(t, err)
	require.Equal(t, want, versions)
	for _, version := range want {
		state, err := m.Load(t.Context(), version)
		require.NoError(t, err)
		require.Equal(t, At(version), state)
	}
}

// RequireLatest checks what store.LoadLatest gives.
func RequireLatest(t *testing.T, m store.ProgramStateManager, want int64) {
	t.Helper()
	state, version, err := store.LoadLatest(t.Context(), m)
	require.NoError(t, err)
	require.Equal(t, want, version)
	require.Equal(t, At(want), state)
}

// Run checks the conformance suite, and what the built-in managers promise beyond it.
func Run(t *testing.T, newStorage func(*testing.T) Storage) {
	run := func(name string, test func(*testing.T, Storage)) {
		t.Run(name, func(t *testing.T) { test(t, newStorage(t)) })
	}
	run("conforms", func(t *testing.T, storage Storage) {
		require.NoError(t, storetest.CheckProgramStateManager(t.Context(), storage.Open(false)))
	})
	run("starts empty", func(t *testing.T, storage Storage) {
		for _, m := range []store.ProgramStateManager{storage.Open(true), storage.Open(false)} {
			Require(t, m)
			_, err := m.Load(t.Context(), 0)
			assert.ErrorIs(t, err, store.ErrProgramStateNotFound)
			state, version, err := store.LoadLatest(t.Context(), m)
			require.NoError(t, err)
			assert.Nil(t, state)
			assert.Zero(t, version)
		}
	})
	run("keeps versions saved in any order across a restart", func(t *testing.T, storage Storage) {
		m := storage.Open(false)
		Save(t, m, 10, 0, 9, 100)
		require.NoError(t, m.Close())
		m = storage.Open(false)
		Require(t, m, 0, 9, 10, 100)
		RequireLatest(t, m, 100)
	})
	run("keeps a thinned set", func(t *testing.T, storage Storage) {
		m := storage.Open(false)
		Save(t, m, 0, 1, 2, 3, 500, 520, 540, 900, 905, 990, 997, 998, 999, 1000)
		Require(t, m, 0, 3, 500, 540, 900, 905, 990, 997, 998, 999, 1000)
		_, err := m.Load(t.Context(), 520)
		assert.ErrorIs(t, err, store.ErrProgramStateNotFound)
	})
	run("removes all", func(t *testing.T, storage Storage) {
		m := storage.Open(false)
		Save(t, m, 0, 1, 2)
		require.NoError(t, m.RemoveAll(t.Context()))
		Require(t, m)
		Save(t, m, 0, 1)
		Require(t, m, 0, 1)
	})
	run("reads a state's references", func(t *testing.T, storage Storage) {
		m := storage.Open(false)
		require.NoError(t, m.Save(t.Context(), stateReference{value: At(1)}, 1))
		Require(t, m, 1)
	})
	run("a failed save leaves nothing", func(t *testing.T, storage Storage) {
		m, failure := storage.Open(false), errors.New("no value")
		assert.ErrorIs(t, m.Save(t.Context(), stateReference{err: failure}, 1), failure)
		assert.ErrorContains(t, m.Save(t.Context(), map[string]any{"bad": func() {}}, 1), `"bad"`)
		assert.ErrorContains(t, m.Save(t.Context(), nil, -1), "count from 0")
		Require(t, m)
	})
	run("falls back past damage", func(t *testing.T, storage Storage) {
		m := storage.Open(false)
		Save(t, m, 1, 2)
		storage.Damage(2)
		_, err := m.Load(t.Context(), 2)
		assert.ErrorIs(t, err, store.ErrProgramStateDamaged)
		RequireLatest(t, m, 1)
		storage.Damage(1)
		_, _, err = store.LoadLatest(t.Context(), m)
		assert.ErrorIs(t, err, store.ErrProgramStateDamaged)
	})
	run("a reader follows the writer and changes nothing", func(t *testing.T, storage Storage) {
		writer, reader := storage.Open(false), storage.Open(true)
		Save(t, writer, 1)
		assert.ErrorContains(t, reader.Save(t.Context(), nil, 2), "opened for reading only")
		assert.ErrorContains(t, reader.Remove(t.Context(), 1), "opened for reading only")
		assert.ErrorContains(t, reader.RemoveAll(t.Context()), "opened for reading only")
		Require(t, reader, 1)
	})
}
