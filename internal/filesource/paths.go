package filesource

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/userfiles"
)

// Match lists the files that a path or glob names now.
func (o Options) Match(pattern string) ([]string, error) {
	if pattern == stdinPath {
		return nil, nil
	}
	paths, err := userfiles.Expand([]string{pattern})
	if err != nil {
		return nil, err
	}
	if paths = slices.DeleteFunc(paths, o.Skip); len(paths) == 0 {
		return nil, errors.New(pattern + " matches only the pipeline's own files")
	}
	return paths, nil
}

// isGlob reports whether a path may match files that do not exist yet.
func (o Options) isGlob(pattern string) bool {
	return strings.ContainsAny(o.name(pattern), "*?[")
}

func (o Options) name(path string) string {
	if from, err := filepath.Rel(o.Base, path); err == nil && filepath.IsLocal(from) {
		return from
	}
	return path
}

func (o Options) path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(o.Base, name)
}

func (o Options) gone(name string) bool {
	_, err := os.Stat(o.path(name))
	return errors.Is(err, fs.ErrNotExist)
}
