package config

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/fedstreamer/streamer/pipeline"
)

// releaseNote is a sink that keeps only the number of the newest round, beside the privacy secret.
// A ledger in a folder can be lost together with all that was released. The secret cannot, and
// a pipeline refuses to run if any sink is ahead of its ledger.
type releaseNote struct {
	path   string
	logger *slog.Logger
	warned bool
}

// notesDir is empty if there is no secret.
func (c *Config) notesDir() string {
	if c.privacy.SecretFile == "" {
		return ""
	}
	return c.privacy.SecretFile + ".released"
}

// addReleaseNote leaves out a pipeline on a cluster, whose standbys would each have a stale note.
func (p *Pipeline) addReleaseNote() {
	c, ledgerDir := p.config, p.config.state.Dir
	if c.privacy.Settings == nil || c.notesDir() == "" || c.secure != nil || (!c.readsFiles() && !p.embedded) {
		return
	}
	if !c.readsFiles() {
		ledgerDir = c.kafka.Data
	}
	// Pipelines may share a secret, and a project's folder may move.
	if relative, err := filepath.Rel(c.notesDir(), ledgerDir); err == nil {
		ledgerDir = relative
	}
	place := sha256.Sum256([]byte(filepath.ToSlash(ledgerDir)))
	note := &releaseNote{path: filepath.Join(c.notesDir(), fmt.Sprintf("%s-%x", c.name, place[:4])), logger: p.logger}
	p.Config.Outputs = append(p.Config.Outputs, pipeline.Output{Name: "note " + note.path, Manager: note})
}

// Highest implements sinks.Durable.
func (n *releaseNote) Highest(context.Context) (round int64, found bool, err error) {
	text, err := os.ReadFile(n.path)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, false, nil
	}
	if err == nil {
		round, err = strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	}
	if err != nil {
		n.warn(err)
	}
	return round, err == nil, nil
}

// Release never fails, since secrets are often mounted read-only.
func (n *releaseNote) Release(_ context.Context, _, round any) error {
	if err := n.write(round); err != nil {
		n.warn(err)
	}
	return nil
}

// write neither truncates, since rounds only grow, nor syncs, since a note that lags still shows a loss.
func (n *releaseNote) write(round any) error {
	if err := os.MkdirAll(filepath.Dir(n.path), 0o777); err != nil {
		return err
	}
	file, err := os.OpenFile(n.path, os.O_WRONLY|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(file, round)
	return errors.Join(err, file.Close())
}

func (n *releaseNote) warn(err error) {
	if !n.warned {
		n.logger.Warn("the newest round cannot be noted beside the secret, so only the sinks would show a lost ledger; back up the state folder", "error", err)
	}
	n.warned = true
}
