// Package spool gives buffers for values that may be too large for the heap.
package spool

import (
	"cmp"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// HeapLimit is the size of the largest buffer that is kept on the heap.
const HeapLimit = 16 << 20

// Buffer is zeroed memory. A large one maps a file that has no name, so the
// kernel can page it out and a crash leaves nothing behind.
type Buffer struct {
	data   []byte
	mapped bool
}

// New makes a buffer, using dir if it needs a file. An empty dir means the
// system's temporary folder.
func New(dir string, size int64) (*Buffer, error) {
	if size < 0 {
		return nil, fmt.Errorf("a buffer cannot have %d bytes", size)
	}
	if size <= HeapLimit {
		return &Buffer{data: make([]byte, size)}, nil
	}
	return inFile(dir, size)
}

func inFile(dir string, size int64) (*Buffer, error) {
	dir = cmp.Or(dir, os.TempDir())
	data, err := mapFile(dir, size)
	if err != nil {
		return nil, fmt.Errorf("reserving %d bytes in %s: %w", size, dir, err)
	}
	return &Buffer{data: data, mapped: true}, nil
}

// InMemory makes a buffer that needs no disk. It lies outside the heap, so that
// Close frees it at once.
func InMemory(size int64) (*Buffer, error) {
	data, err := unix.Mmap(-1, 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return nil, fmt.Errorf("reserving %d bytes of memory: %w", size, err)
	}
	return &Buffer{data: data, mapped: true}, nil
}

// CreateUnlinked makes a file in dir and removes its name, so that no crash
// leaves it behind. An empty dir means the system's temporary folder.
func CreateUnlinked(dir, prefix string) (*os.File, error) {
	if dir != "" {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return nil, err
		}
	}
	file, err := os.CreateTemp(dir, prefix)
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

func mapFile(dir string, size int64) ([]byte, error) {
	file, err := CreateUnlinked(dir, "spool-")
	if err != nil {
		return nil, err
	}
	defer file.Close()
	// Asking first keeps a hopeless request from filling the disk for others.
	var disk unix.Statfs_t
	if unix.Fstatfs(int(file.Fd()), &disk) == nil && disk.Blocks > 0 && uint64(size)/max(uint64(disk.Bsize), 1) > disk.Bavail {
		return nil, unix.ENOSPC
	}
	// Writing to a hole in a mapped file on a full disk raises SIGBUS.
	if err := reserve(file, size); err != nil {
		return nil, err
	}
	return unix.Mmap(int(file.Fd()), 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
}

// writeZeros reserves space where the file system has no call for it.
func writeZeros(file *os.File, size int64) error {
	zeros := make([]byte, 1<<20)
	for size > 0 {
		n, err := file.Write(zeros[:min(size, int64(len(zeros)))])
		if err != nil {
			return err
		}
		size -= int64(n)
	}
	return nil
}

// Bytes is the buffer's memory, which must not be touched after Close.
func (b *Buffer) Bytes() []byte { return b.data }

// Close frees the buffer. Closing it again does nothing.
func (b *Buffer) Close() error {
	data, mapped := b.data, b.mapped
	b.data, b.mapped = nil, false
	if !mapped {
		return nil
	}
	return unix.Munmap(data)
}
