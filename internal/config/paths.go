package config

import "path/filepath"

// Within reports whether a path is dir or lies under it. Nothing is within "".
func Within(dir, path string) bool {
	from, err := filepath.Rel(dir, path)
	return dir != "" && err == nil && filepath.IsLocal(from)
}
