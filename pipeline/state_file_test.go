package pipeline

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/system/atomicfile"
)

func openFileState(t *testing.T, dir string, options FileStateOptions) *FileProgramStateManager {
	t.Helper()
	m, err := NewFileProgramStateManager(dir, options)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, m.Close()) })
	return m
}

func TestFileStateConforms(t *testing.T) {
	testStateManager(t, func(t *testing.T) stateStorage {
		dir := filepath.Join(t.TempDir(), "state")
		return stateStorage{
			open: func(readOnly bool) closableStateManager {
				return openFileState(t, dir, FileStateOptions{ReadOnly: readOnly})
			},
			damage: func(version int64) {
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
			m := openFileState(t, t.TempDir(), FileStateOptions{KeepTotal: &c.total, KeepFirst: &c.first, KeepEveryK: c.every})
			for version := int64(1); version <= 10; version++ {
				saveStates(t, m, version)
				requireLatestState(t, m, version)
			}
			requireStates(t, m, c.left...)
		})
	}
}

func TestFileStateLocksItsFolder(t *testing.T) {
	dir := t.TempDir()
	first := openFileState(t, dir, FileStateOptions{})
	_, err := NewFileProgramStateManager(dir, FileStateOptions{})
	assert.ErrorContains(t, err, dir+": another process is using it; stop that process")
	require.NoError(t, first.Close())
	saveStates(t, openFileState(t, dir, FileStateOptions{}), 1)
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

	requireStates(t, openFileState(t, dir, FileStateOptions{Prefix: "run_", ReadOnly: true}))
	assert.FileExists(t, leftover)
	m := openFileState(t, dir, FileStateOptions{Prefix: "run_"})
	assert.NoFileExists(t, leftover)
	saveStates(t, m, 3)
	requireStates(t, m, 3)
	require.NoError(t, m.RemoveAll(t.Context()))
	for _, name := range strangers {
		assert.FileExists(t, filepath.Join(dir, name))
	}
}

func TestReadOnlyFileStateCreatesNoFolder(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "state")
	requireStates(t, openFileState(t, dir, FileStateOptions{ReadOnly: true}))
	assert.NoDirExists(t, dir)
}

func TestFileStateRefusesWrongOptions(t *testing.T) {
	for want, options := range map[string]FileStateOptions{"keep_every_k": {KeepEveryK: -1}, "prefix": {Prefix: "../x"}} {
		_, err := NewFileProgramStateManager(t.TempDir(), options)
		assert.ErrorContains(t, err, want)
	}
}
