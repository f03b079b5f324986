package file

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/gofrs/flock"

	"github.com/fedstreamer/streamer/internal/format/valuecodec"
	"github.com/fedstreamer/streamer/internal/system/atomicfile"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/pipeline/store/internal/shared"
	"github.com/fedstreamer/streamer/schemas"
)

// StateOptions names a StateManager's files and says which
// versions it keeps. It always keeps the highest. With none of the Keep options set it
// keeps a thinned set: the lowest, the four highest, and others at gaps of up to a
// tenth of their distance from the highest.
type StateOptions struct {
	// Prefix comes before the version in a file's name. The default is "program_state_".
	Prefix string
	// KeepTotal limits the number of versions, the oldest going first. Beside
	// another Keep option the default is 5, and 0 or less is no limit.
	KeepTotal *int
	// KeepFirst spares the lowest version, which counts toward KeepTotal. The default is true.
	KeepFirst *bool
	// KeepEveryK keeps only versions that are its multiples. 0 means 1.
	KeepEveryK int
	// ReadOnly takes no lock, and creates and changes nothing.
	ReadOnly bool
}

// StateManager keeps each version in one checksummed file, which a
// crash leaves whole or absent. It is safe for concurrent use.
type StateManager struct {
	dir     string
	prefix  string
	options StateOptions

	mu sync.Mutex
	// lock is nil when the manager may not write.
	lock *flock.Flock
}

// OpenStateManager creates dir if needed and locks it until Close.
func OpenStateManager(dir string, options StateOptions) (*StateManager, error) {
	m := &StateManager{dir: dir, prefix: cmp.Or(options.Prefix, "program_state_"), options: options}
	switch {
	case dir == "":
		return nil, errors.New("the state folder has no name")
	case options.KeepEveryK < 0:
		return nil, fmt.Errorf("keep_every_k: must be 1 or more, not %d", options.KeepEveryK)
	case strings.ContainsRune(m.prefix, filepath.Separator):
		return nil, fmt.Errorf("prefix: must be the start of a file name, not the path %q", m.prefix)
	case options.ReadOnly:
		return m, nil
	}
	if err := m.claimDir(); err != nil {
		return nil, errors.Join(fmt.Errorf("state folder %s: %w", dir, err), m.Close())
	}
	return m, nil
}

func (m *StateManager) claimDir() error {
	if err := os.MkdirAll(m.dir, 0o777); err != nil {
		return err
	}
	lock := flock.New(filepath.Join(m.dir, ".lock"))
	locked, err := lock.TryLock()
	if err != nil {
		return err
	}
	if !locked {
		return errors.New("another process is using it; stop that process, or give this one its own state.dir")
	}
	m.lock = lock
	return atomicfile.Sweep(m.dir, func(name string) bool {
		_, ours := m.versionOf(name)
		return ours
	})
}

// Close frees the folder. The manager can still read.
func (m *StateManager) Close() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.lock == nil {
		return nil
	}
	lock := m.lock
	m.lock = nil
	return lock.Unlock()
}

// Versions lists the stored versions in rising order.
func (m *StateManager) Versions(context.Context) ([]int64, error) {
	entries, err := os.ReadDir(m.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var versions []int64
	for _, entry := range entries {
		if version, ours := m.versionOf(entry.Name()); ours && !entry.IsDir() {
			versions = append(versions, version)
		}
	}
	slices.Sort(versions)
	return versions, nil
}

// Save reads the state's references, stores it and prunes old versions. A
// leaf of your own type needs a MarshalBinary method, and loads as []byte.
func (m *StateManager) Save(ctx context.Context, state any, version int64) error {
	if err := shared.CheckVersion(version); err != nil {
		return err
	}
	state, err := schemas.MaterializeValue(ctx, state)
	if err != nil {
		return err
	}
	return m.change(func() error {
		path := m.path(version)
		if _, err := os.Lstat(path); err == nil {
			return fmt.Errorf("%s: %w", path, store.ErrProgramStateExists)
		}
		if err := atomicfile.Write(path, func(w io.Writer) error { return valuecodec.Write(w, state) }); err != nil {
			return fmt.Errorf("saving %s: %w", path, err)
		}
		versions, err := m.Versions(ctx)
		if err != nil {
			return err
		}
		return m.remove(m.options.surplus()(versions)...)
	})
}

// Load fails with store.ErrProgramStateNotFound or store.ErrProgramStateDamaged.
func (m *StateManager) Load(_ context.Context, version int64) (any, error) {
	path := m.path(version)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s: %w", path, store.ErrProgramStateNotFound)
	}
	if err != nil {
		return nil, err
	}
	return shared.DecodeState(data, path)
}

// Remove deletes a version, if it is stored.
func (m *StateManager) Remove(_ context.Context, version int64) error {
	return m.change(func() error { return m.remove(version) })
}

// RemoveAll deletes every version, and no other file.
func (m *StateManager) RemoveAll(ctx context.Context) error {
	return m.change(func() error {
		versions, err := m.Versions(ctx)
		if err != nil {
			return err
		}
		return m.remove(versions...)
	})
}

func (m *StateManager) change(apply func() error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.lock == nil {
		return fmt.Errorf("state folder %s is closed or %w", m.dir, shared.ErrReadOnly)
	}
	return apply()
}

func (m *StateManager) remove(versions ...int64) error {
	for _, version := range versions {
		if err := os.Remove(m.path(version)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (m *StateManager) path(version int64) string {
	return filepath.Join(m.dir, m.prefix+strconv.FormatInt(version, 10))
}

// versionOf accepts only names that path would give, so "007" is not version 7.
func (m *StateManager) versionOf(name string) (version int64, ours bool) {
	digits, prefixed := strings.CutPrefix(name, m.prefix)
	version, err := strconv.ParseInt(digits, 10, 64)
	return version, prefixed && err == nil && version >= 0 && strconv.FormatInt(version, 10) == digits
}
