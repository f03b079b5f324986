package storetest_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/pipeline/store/file"
	"github.com/fedstreamer/streamer/pipeline/store/storetest"
)

type visitor = func([]byte, int64) error

// misread is a sound ledger with another Read.
type misread struct {
	*store.MemoryLedger
	read func(sound func(int64, visitor) error, from int64, visit visitor) error
}

func (l misread) Read(ctx context.Context, from int64, visit visitor) error {
	return l.read(func(from int64, visit visitor) error { return l.MemoryLedger.Read(ctx, from, visit) }, from, visit)
}

func TestTheMemoryLedgerConforms(t *testing.T) {
	ledger := new(store.MemoryLedger)
	require.NoError(t, storetest.CheckLedger(t.Context(), func() (store.Ledger, error) { return ledger, nil }))
}

func TestBrokenLedgersFail(t *testing.T) {
	unshared := func() (store.Ledger, error) { return new(store.MemoryLedger), nil }
	assert.ErrorContains(t, storetest.CheckLedger(t.Context(), unshared), "another process reads []")

	for want, read := range map[string]func(func(int64, visitor) error, int64, visitor) error{
		"from position 1, want": func(sound func(int64, visitor) error, _ int64, visit visitor) error { return sound(0, visit) },
		"must give a *sources.OutOfRangeError": func(sound func(int64, visitor) error, from int64, visit visitor) error {
			return sound(max(from, 0), visit)
		},
		"a visit's error must end Read": func(sound func(int64, visitor) error, from int64, visit visitor) error {
			return sound(from, func(entry []byte, position int64) error {
				_ = visit(entry, position)
				return nil
			})
		},
		"is lost or out of order": func(sound func(int64, visitor) error, from int64, visit visitor) error {
			return sound(from, func(entry []byte, position int64) error {
				if position == 10 {
					return nil
				}
				return visit(entry, position)
			})
		},
	} {
		ledger := misread{new(store.MemoryLedger), read}
		assert.ErrorContains(t, storetest.CheckLedger(t.Context(), func() (store.Ledger, error) { return ledger, nil }), want)
	}
}

type newestFirst struct{ store.ProgramStateManager }

func (m newestFirst) Versions(ctx context.Context) ([]int64, error) {
	versions, err := m.ProgramStateManager.Versions(ctx)
	slices.Reverse(versions)
	return versions, err
}

type silent struct{ store.ProgramStateManager }

func (m silent) Save(ctx context.Context, state any, version int64) error {
	if err := m.ProgramStateManager.Save(ctx, state, version); !errors.Is(err, store.ErrProgramStateExists) {
		return err
	}
	return nil
}

type hoarding struct{ store.ProgramStateManager }

func (hoarding) Remove(context.Context, int64) error { return nil }

func TestBrokenStateManagersFail(t *testing.T) {
	sound := func() store.ProgramStateManager {
		manager, err := file.OpenStateManager(t.TempDir(), file.StateOptions{})
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, manager.Close()) })
		return manager
	}
	for want, manager := range map[string]store.ProgramStateManager{
		"got [100 10 9 0]":                  newestFirst{sound()},
		"must give ErrProgramStateExists":   silent{sound()},
		"must give ErrProgramStateNotFound": hoarding{sound()},
	} {
		assert.ErrorContains(t, storetest.CheckProgramStateManager(t.Context(), manager), want)
	}
}
