// Package atomicfile replaces files so that a crash leaves the old content or
// the new, never a part of either.
package atomicfile

import (
	"bufio"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

const tempMark = ".tmp-"

// Write fills a temporary sibling through a buffer, syncs it and renames it to
// path. A file that it replaces keeps its permissions, and a symbolic link
// keeps pointing at it.
func Write(path string, write func(io.Writer) error) (err error) {
	path = Resolve(path)
	temp := TempName(path)
	file, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			file.Close()
			os.Remove(temp)
		}
	}()
	if old, err := os.Stat(path); err == nil {
		// Some file systems have no permissions, which is no reason to fail.
		_ = file.Chmod(old.Mode().Perm())
	}
	buffer := bufio.NewWriterSize(file, 64<<10)
	if err := write(buffer); err != nil {
		return err
	}
	if err := buffer.Flush(); err != nil {
		return err
	}
	if err := file.Sync(); err != nil {
		return err
	}
	if err := file.Close(); err != nil {
		return err
	}
	if err := os.Rename(temp, path); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(path))
}

// WriteBytes is Write for content that is in memory, in parts.
func WriteBytes(path string, parts ...[]byte) error {
	return Write(path, func(w io.Writer) error {
		for _, part := range parts {
			if _, err := w.Write(part); err != nil {
				return err
			}
		}
		return nil
	})
}

// Append adds data to the end of a file and syncs it. After a failure the
// file has its old length again.
func Append(path string, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	before, err := file.Stat()
	if err != nil {
		return err
	}
	if _, err = file.Write(data); err == nil {
		err = file.Sync()
	}
	if err != nil {
		return errors.Join(err, file.Truncate(before.Size()))
	}
	return nil
}

// Resolve follows symbolic links, if path exists.
func Resolve(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}

// TempName gives a fresh name for a hidden sibling of path, which Sweep knows.
func TempName(path string) string {
	dir, name := filepath.Split(path)
	return dir + "." + name + tempMark + rand.Text()[:10]
}

// Sweep removes the temporary siblings that a crash left in dir, for the final
// names that owned accepts. Nobody else may be writing those names.
func Sweep(dir string, owned func(name string) bool) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		name := entry.Name()
		if end := strings.LastIndex(name, tempMark); end > 0 && name[0] == '.' && owned(name[1:end]) {
			if err := os.RemoveAll(filepath.Join(dir, name)); err != nil {
				return err
			}
		}
	}
	return nil
}

// SyncDir makes the names in a folder durable, where the file system can.
func SyncDir(dir string) error {
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	if err := folder.Sync(); !errors.Is(err, errors.ErrUnsupported) && !errors.Is(err, syscall.EINVAL) {
		return err
	}
	return nil
}
