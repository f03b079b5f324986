package file

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/system/atomicfile"
	"github.com/fedstreamer/streamer/internal/testkit/statetest"
)

func openFileState(t *testing.T, dir string, options StateOptions) *StateManager {
	t.Helper()
	m, err := OpenStateManager(dir, options)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, m.Close()) })
	return m
}

func TestFileStateConforms(t *testing.T) {
	statetest.Run(t, func(t *testing.T) statetest.Storage {
		dir := filepath.Join(t.TempDir(), "state")
		return statetest.Storage{
			Open: func(readOnly bool) statetest.Manager {
				return openFileState(t, dir, StateOptions{ReadOnly: readOnly})
			},
			Damage: func(version int64) {
				require.NoError(t, os.Truncate(filepath.Join(dir, fmt.Sprint("program_state_", version)), 30))
			},
		}
	})
}

func TestFileStatePruning(t *testing.T) {
	for _, c := range []struct {
		total int
		first bool
		every int
		left  []int64
	}{
		{5, true, 1, []int64{1, 7, 8, 9, 10}},
		{3, false, 1, []int64{8, 9, 10}},
		{3, true, 4, []int64{1, 8, 10}},
		{0, false, 4, []int64{4, 8, 10}},
		{1, true, 1, []int64{1, 10}},
		{1, false, 1, []int64{10}},
		{0, true, 0, []int64{1, 2, 3, 4, 5, 6, 7, 8, 9, 10}},
	} {
		t.Run(fmt.Sprint(c.total, c.first, c.every), func(t *testing.T) {
			m := openFileState(t, t.TempDir(), StateOptions{KeepTotal: &c.total, KeepFirst: &c.first, KeepEveryK: c.every})
			for version := int64(1); version <= 10; version++ {
				statetest.Save(t, m, version)
				statetest.RequireLatest(t, m, version)
			}
			statetest.Require(t, m, c.left...)
		})
	}
}

func TestFileStateLocksItsFolder(t *testing.T) {
	dir := t.TempDir()
	first := openFileState(t, dir, StateOptions{})
	_, err := OpenStateManager(dir, StateOptions{})
	assert.ErrorContains(t, err, dir+": another process is using it; stop that process")
	require.NoError(t, first.Close())
	statetest.Save(t, openFileState(t, dir, StateOptions{}), 1)
	assert.ErrorContains(t, first.Save(t.Context(), nil, 2), "closed")
}

func TestFileStateTouchesOnlyItsOwnFiles(t *testing.T) {
	dir := t.TempDir()
	leftover := atomicfile.TempName(filepath.Join(dir, "run_3"))
	require.NoError(t, os.WriteFile(leftover, []byte("half"), 0o600))
	strangers := []string{"run_", "run_x", "run_007", "run_+7", "run_-1", "run_1.bak", "7", atomicfile.TempName("other_3")}
	for _, name := range strangers {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), nil, 0o600))
	}

	statetest.Require(t, openFileState(t, dir, StateOptions{Prefix: "run_", ReadOnly: true}))
	assert.FileExists(t, leftover)
	m := openFileState(t, dir, StateOptions{Prefix: "run_"})
	assert.NoFileExists(t, leftover)
	statetest.Save(t, m, 3)
	statetest.Require(t, m, 3)
	require.NoError(t, m.RemoveAll(t.Context()))
	for _, name := range strangers {
		assert.FileExists(t, filepath.Join(dir, name))
	}
}

func TestReadOnlyFileStateCreatesNoFolder(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "state")
	statetest.Require(t, openFileState(t, dir, StateOptions{ReadOnly: true}))
	assert.NoDirExists(t, dir)
}

func TestFileStateRefusesWrongOptions(t *testing.T) {
	for want, options := range map[string]StateOptions{"keep_every_k": {KeepEveryK: -1}, "prefix": {Prefix: "../x"}} {
		_, err := OpenStateManager(t.TempDir(), options)
		assert.ErrorContains(t, err, want)
	}
}
