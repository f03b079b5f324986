package gateway

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"sync"

	"github.com/fedstreamer/streamer/internal/format/textfile"
)

var (
	comment      = regexp.MustCompile(`\s#\s.*`)
	bearerPrefix = regexp.MustCompile(`(?i)^\s*(authorization:\s*)?bearer\s`)
)

// revocations is a text file with a client's id or a token on each line. It is
// read again whenever it changes.
type revocations struct {
	path     string
	required bool

	mu    sync.Mutex
	read  fs.FileInfo
	lines map[string]bool
}

// openRevocations reads the list. Unless it is required, no file is an empty list.
func openRevocations(path string, required bool) (*revocations, error) {
	r := &revocations{path: path, required: required}
	if _, err := r.current(); err != nil {
		return nil, err
	}
	return r, nil
}

func (r *revocations) current() (map[string]bool, error) {
	info, err := os.Stat(r.path)
	if errors.Is(err, fs.ErrNotExist) && !r.required {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", r.path, errors.Unwrap(err))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.read != nil && os.SameFile(info, r.read) && info.Size() == r.read.Size() && info.ModTime().Equal(r.read.ModTime()) {
		return r.lines, nil
	}
	data, err := os.ReadFile(r.path)
	if err != nil {
		return nil, err
	}
	text, err := textfile.Decode(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", r.path, err)
	}
	r.read, r.lines = info, map[string]bool{}
	for line := range strings.Lines(text) {
		// An id may itself look like a comment or a header, so each reading counts.
		uncommented := comment.ReplaceAllString(line, "")
		for _, entry := range []string{line, uncommented, bearerPrefix.ReplaceAllString(uncommented, "")} {
			r.lines[strings.TrimSpace(entry)] = true
		}
	}
	// A client with a certificate has an empty token, which a blank line must not revoke.
	delete(r.lines, "")
	return r.lines, nil
}
