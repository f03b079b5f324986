// Package paths relates a path to a folder.
package paths

import "path/filepath"

// Within reports whether a path is dir or lies under it. Nothing is within "".
func Within(dir, path string) bool {
	from, err := filepath.Rel(dir, path)
	return dir != "" && err == nil && filepath.IsLocal(from)
}

// Shorten writes a path from dir, so that it reads the same after dir is moved.
// A path outside dir stays as it is.
func Shorten(dir, path string) string {
	if from, err := filepath.Rel(dir, path); err == nil && filepath.IsLocal(from) {
		return from
	}
	return path
}

// Resolve is a path's absolute form, with the links in its existing part followed.
func Resolve(path string) string {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	if followed, err := filepath.EvalSymlinks(path); err == nil {
		return followed
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(Resolve(parent), filepath.Base(path))
	}
	return path
}
