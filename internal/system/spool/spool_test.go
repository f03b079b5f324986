package spool

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestBuffersHoldDataAndLeaveNoFile(t *testing.T) {
	for _, size := range []int64{1, HeapLimit, HeapLimit + 1} {
		dir := t.TempDir()
		buffer, err := New(dir, size)
		require.NoError(t, err)
		require.Equal(t, size > HeapLimit, buffer.mapped)
		require.EqualValues(t, size, len(buffer.Bytes()))
		buffer.Bytes()[size-1] += 7
		require.EqualValues(t, 7, buffer.Bytes()[size-1])
		files, err := os.ReadDir(dir)
		require.NoError(t, err)
		require.Empty(t, files)
		require.NoError(t, buffer.Close())
		require.NoError(t, buffer.Close())
	}
}

func TestMoreThanTheDiskHoldsIsAnError(t *testing.T) {
	dir := t.TempDir()
	_, err := New(dir, 1<<60)
	require.ErrorIs(t, err, syscall.ENOSPC)
	require.ErrorContains(t, err, dir)
}

func TestWriteZerosFillsAFile(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "zeros"))
	require.NoError(t, err)
	defer file.Close()
	require.NoError(t, writeZeros(file, 1<<20+3))
	info, err := file.Stat()
	require.NoError(t, err)
	require.EqualValues(t, 1<<20+3, info.Size())
}
