package config

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/fedstreamer/streamer/internal/system/atomicfile"
	"github.com/fedstreamer/streamer/pipeline/store/file"
)

func (c *Config) openStateDir(readOnly bool) (*file.StateManager, error) {
	state := c.state
	return file.OpenStateManager(state.Dir, file.StateOptions{
		KeepTotal: &state.KeepTotal, KeepFirst: &state.KeepFirst, KeepEveryK: state.KeepEveryK, ReadOnly: readOnly,
	})
}

// instanceID names the process that holds a state folder in the election. It is
// the same after a restart, which so need not wait for its own old session to
// end, and differs for a copy of the folder, here or on another host.
func instanceID(stateDir string) (string, error) {
	path := filepath.Join(stateDir, "instance")
	seed, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(seed) == 0 {
		seed = []byte(rand.Text() + "\n")
		err = atomicfile.Write(path, func(w io.Writer) error { _, err := w.Write(seed); return err })
	}
	if err != nil {
		return "", fmt.Errorf("keeping this process's id in the state folder: %w", err)
	}
	host, err := os.Hostname()
	if err != nil {
		return "", err
	}
	resolved, err := filepath.EvalSymlinks(stateDir)
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q", bytes.TrimSpace(seed), host, resolved))
	return fmt.Sprintf("streamer-%x", sum[:12]), nil
}
