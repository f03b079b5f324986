package config

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestXLAKeys(t *testing.T) {
	assert.False(t, mustLoad(t, minimal).xla.Enabled())

	c := mustLoad(t, minimal, "executor={backend: xla, plugin: cpu.so, step: step.mlir}")
	assert.Equal(t, xlaSection{Backend: "xla", Plugin: filepath.Join(c.dir, "cpu.so"), Step: filepath.Join(c.dir, "step.mlir")}, c.xla)

	_, err := load(t, minimal, "executor.step=step.mlir")
	assert.ErrorContains(t, err, "needs backend: xla")
	_, err = load(t, minimal, "executor={backend: xla, distributed: true}")
	assert.ErrorContains(t, err, "xla cannot be distributed")
}
