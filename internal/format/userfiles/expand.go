package userfiles

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/spelling"
)

// Expand gives the files that paths and globs name, in the order of the
// patterns. A glob's files are in natural order, so 9 comes before 10, and it
// leaves out hidden files and any that came earlier. "-" stays as it is.
func Expand(patterns []string) ([]string, error) {
	var paths []string
	seen := map[string]bool{}
	for _, pattern := range patterns {
		info, err := os.Stat(pattern)
		switch {
		case pattern == "-" || (err == nil && !info.IsDir()):
			paths, seen[filepath.Clean(pattern)] = append(paths, pattern), true
			continue
		case err == nil:
			return nil, fmt.Errorf("%s is a folder; name the files in it, as in %s", pattern, filepath.Join(pattern, "*"))
		case !errors.Is(err, fs.ErrNotExist) || !strings.ContainsAny(pattern, "*?["):
			return nil, fmt.Errorf("%s: %w", pattern, errors.Unwrap(err))
		}
		matches, err := matchFiles(pattern)
		if err != nil {
			return nil, err
		}
		for _, path := range matches {
			if !seen[filepath.Clean(path)] {
				paths, seen[filepath.Clean(path)] = append(paths, path), true
			}
		}
	}
	return paths, nil
}

func matchFiles(pattern string) ([]string, error) {
	matches, err := filepath.Glob(escapeFolder(pattern))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", pattern, err)
	}
	matches = slices.DeleteFunc(matches, func(path string) bool {
		info, err := os.Stat(path)
		return (err == nil && info.IsDir()) || (isHidden(path) && !isHidden(pattern))
	})
	if len(matches) == 0 {
		return nil, fmt.Errorf("%s matches no file", pattern)
	}
	slices.SortFunc(matches, compareNaturally)
	return matches, nil
}

var globMarks = regexp.MustCompile(`[*?[\\]`)

// escapeFolder keeps a real folder, such as "runs [old]", from being a pattern.
func escapeFolder(pattern string) string {
	for end := strings.LastIndexByte(pattern, '/'); end > 0; end = strings.LastIndexByte(pattern[:end], '/') {
		if _, err := os.Stat(pattern[:end]); err == nil {
			return globMarks.ReplaceAllString(pattern[:end], `\$0`) + pattern[end:]
		}
	}
	return pattern
}

// isHidden also covers the lock files of Office and the markers of Spark.
func isHidden(path string) bool {
	name := filepath.Base(path)
	return strings.HasPrefix(name, ".") || strings.HasPrefix(name, "~$") || name == "_SUCCESS"
}

func compareNaturally(a, b string) int {
	for x, y := a, b; x != "" && y != ""; {
		m, n := spelling.LeadingDigits(x), spelling.LeadingDigits(y)
		order := cmp.Compare(x[0], y[0])
		if m > 0 && n > 0 {
			p, q := strings.TrimLeft(x[:m], "0"), strings.TrimLeft(y[:n], "0")
			order = cmp.Or(cmp.Compare(len(p), len(q)), cmp.Compare(p, q))
		}
		if order != 0 {
			return order
		}
		x, y = x[max(m, 1):], y[max(n, 1):]
	}
	return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
}
