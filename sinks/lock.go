package sinks

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/gofrs/flock"
)

// fileLock keeps other sinks, in any process, away from a file or folder. The
// system frees it when its process dies. The sinks that write files embed it.
type fileLock struct {
	target string
	file   *flock.Flock
	// mu guards the state of the sink that holds the lock.
	mu sync.Mutex
}

// lock takes the hidden lock file for name in dir, and creates dir if needed.
// Messages call what it guards target.
func lock(dir, name, target string) (*fileLock, error) {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, err
	}
	path := filepath.Join(dir, "."+name+".lock")
	for {
		file := flock.New(path, flock.SetPermissions(0o666))
		if locked, err := file.TryLock(); err != nil {
			return nil, fmt.Errorf("cannot lock %s: %w", target, err)
		} else if !locked {
			return nil, fmt.Errorf("%s is %w: stop the process that writes it, or release to another path", target, ErrLocked)
		}
		held, heldErr := file.Stat()
		named, err := os.Stat(path)
		if heldErr == nil && err == nil && os.SameFile(held, named) {
			return &fileLock{target: target, file: file}, nil
		}
		file.Close()
		if errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
		if err := errors.Join(heldErr, err); err != nil {
			return nil, fmt.Errorf("cannot lock %s: %w", target, err)
		}
		// The last holder removed the file between our opening and locking it.
	}
}

// checkOpen fails after Close.
func (l *fileLock) checkOpen() error {
	if !l.file.Locked() {
		return fmt.Errorf("%s: %w (%w)", l.target, ErrClosed, fs.ErrClosed)
	}
	return nil
}

// Close frees the file or folder for other sinks.
func (l *fileLock) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.file.Locked() {
		return nil
	}
	// A lock file that stays behind does no harm.
	_ = os.Remove(l.file.Path())
	return l.file.Close()
}
