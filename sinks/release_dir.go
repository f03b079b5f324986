package sinks

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/fedstreamer/streamer/internal/system/atomicfile"
)

const releasePrefix = "release_"

// releaseDir is a locked folder with one entry, <prefix><key><suffix>, for
// each release.
type releaseDir struct {
	*fileLock
	dir, prefix, suffix string

	highest highestKey
}

func openReleaseDir(dir, prefix, suffix string) (*releaseDir, error) {
	if dir == "" {
		return nil, errors.New("the sink needs a folder")
	}
	held, err := lock(dir, prefix+suffix, dir)
	if err != nil {
		return nil, err
	}
	d := &releaseDir{dir: dir, prefix: prefix, suffix: suffix, fileLock: held}
	if err := d.scan(); err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

func (d *releaseDir) name(key int64) string {
	return d.prefix + strconv.FormatInt(key, 10) + d.suffix
}

func (d *releaseDir) path(key int64) string { return filepath.Join(d.dir, d.name(key)) }

func (d *releaseDir) keyOf(name string) (int64, bool) {
	key, err := strconv.ParseInt(strings.TrimSuffix(strings.TrimPrefix(name, d.prefix), d.suffix), 10, 64)
	return key, err == nil && name == d.name(key)
}

// scan removes what a crash left unfinished, and finds the highest key.
func (d *releaseDir) scan() error {
	ours := func(name string) bool { _, ok := d.keyOf(name); return ok }
	if err := atomicfile.Sweep(d.dir, ours); err != nil {
		return err
	}
	entries, err := os.ReadDir(d.dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if key, ok := d.keyOf(entry.Name()); ok {
			d.highest.see(key)
		}
	}
	return nil
}

// store calls write with the path of a key's entry, which it must make whole or not at all.
func (d *releaseDir) store(key int64, write func(path string) error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.checkOpen(); err != nil {
		return err
	}
	// Somebody may have cleared old models away, folder and all.
	if err := os.MkdirAll(d.dir, 0o777); err != nil {
		return err
	}
	if err := write(d.path(key)); err != nil {
		return fmt.Errorf("cannot write %s: %w", d.path(key), err)
	}
	d.highest.see(key)
	return nil
}

// storeFolder is store for an entry that is a folder, which write makes at a temporary path.
func (d *releaseDir) storeFolder(key int64, write func(path string) error) error {
	return d.store(key, func(path string) error {
		fresh, old := atomicfile.TempName(path), atomicfile.TempName(path)
		defer os.RemoveAll(fresh)
		if err := write(fresh); err != nil {
			return err
		}
		// A folder cannot be renamed over another, and deleting the old one in
		// place could leave a part of it.
		if err := os.Rename(path, old); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		defer os.RemoveAll(old)
		if err := os.Rename(fresh, path); err != nil {
			_ = os.Rename(old, path)
			return err
		}
		return atomicfile.SyncDir(d.dir)
	})
}

// Highest implements Durable.
func (d *releaseDir) Highest(context.Context) (key int64, found bool, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.highest.key, d.highest.found, d.checkOpen()
}
