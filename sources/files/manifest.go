package files

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/fedstreamer/streamer/internal/system/atomicfile"
)

const (
	manifestName = "manifest.json"
	version      = 1
)

// extent is how much of a spool counts.
type extent struct {
	Records int64 `json:"records"`
	Bytes   int64 `json:"bytes"`
}

// manifest says what a spool holds. Replacing it is what commits new records.
type manifest struct {
	Version int `json:"version"`
	extent
	Files []file `json:"files"`
}

// file is how much of a user's file has been taken.
type file struct {
	Name string `json:"name"`
	// Size and SHA256 cover the bytes that were taken.
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
	Rows   int64  `json:"rows"`
	// Modified, in Unix nanoseconds, saves reading a file that nobody touched.
	Modified int64 `json:"modified,omitempty"`
	// Piped marks input that could be read only once.
	Piped bool `json:"piped,omitempty"`
}

func readManifest(dir string) (*manifest, error) {
	path, m := filepath.Join(dir, manifestName), new(manifest)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return m, nil
	} else if err != nil {
		return nil, err
	}
	switch err := json.Unmarshal(data, m); {
	case m.Version > version:
		return nil, fmt.Errorf("%s has format version %d and this Streamer reads up to %d: upgrade Streamer", path, m.Version, version)
	case err != nil || m.Version < 1 || m.Records < 0 || m.Bytes < 0:
		return nil, fmt.Errorf("%s is damaged: restore it from a backup", path)
	}
	return m, nil
}

func (m *manifest) write(dir string) error {
	m.Version = version
	return atomicfile.Write(filepath.Join(dir, manifestName), func(w io.Writer) error { return json.NewEncoder(w).Encode(m) })
}

func (m *manifest) clone() *manifest {
	return &manifest{Version: m.Version, extent: m.extent, Files: slices.Clone(m.Files)}
}

func (m *manifest) byName() map[string]int {
	known := make(map[string]int, len(m.Files))
	for i, f := range m.Files {
		if !f.Piped {
			known[f.Name] = i
		}
	}
	return known
}

// Empty reports whether the spool in a folder has no rows.
func Empty(dir string) (bool, error) {
	m, err := readManifest(dir)
	return err == nil && m.Records == 0, err
}

// Forget empties a spool that is not open, unless it has rows that no file could
// give again. Call it only while no round rests on those rows.
func Forget(options Options) (forgot bool, err error) {
	m, err := readManifest(options.Dir)
	if err != nil {
		return false, err
	}
	if slices.ContainsFunc(m.Files, func(f file) bool { return f.Rows > 0 && (f.Piped || options.gone(f.Name)) }) {
		return false, nil
	}
	if len(m.Files) == 0 {
		return true, nil
	}
	return true, new(manifest).write(options.Dir)
}
