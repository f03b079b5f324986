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
