//go:build !xla

package config

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestABuildWithoutXLASaysHowToGetIt(t *testing.T) {
	cfg := testConfig(t)
	cfg.xla.Backend = "xla"
	_, checked := cfg.Check()
	_, built := cfg.Offline(Options{})
	for _, err := range []error{checked, built} {
		assert.ErrorContains(t, err, "executor.backend: this build has no XLA: build with `CGO_ENABLED=1 go build -tags xla`")
	}
}
