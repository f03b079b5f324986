// Package glob matches names against patterns whose only wildcard is "*".
package glob

import "strings"

// Match reports whether the whole name fits the pattern. A "*" stands for any
// text, "/" and "." included, and every other character for itself.
func Match(pattern, name string) bool {
	prefix, pattern, wild := strings.Cut(pattern, "*")
	if !wild {
		return prefix == name
	}
	name, ok := strings.CutPrefix(name, prefix)
	for ok {
		var part string
		if part, pattern, wild = strings.Cut(pattern, "*"); !wild {
			return strings.HasSuffix(name, part)
		}
		// The leftmost match leaves the most for the rest, so nothing backtracks.
		_, name, ok = strings.Cut(name, part)
	}
	return false
}
