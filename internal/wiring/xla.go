package wiring

import (
	"errors"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/backends/xla"
	"github.com/fedstreamer/streamer/internal/config"
	"github.com/fedstreamer/streamer/internal/format/textfile"
	"github.com/fedstreamer/streamer/schemas"
)

const maxStepFile = 64 << 20

func xlaRule(cfg *config.Config) (executor.Rule, error) {
	backend, err := xla.Open(cfg.XLA.Plugin)
	if errors.Is(err, xla.ErrNotBuilt) {
		return nil, schemas.BadSetting("executor.backend", "%v", err)
	} else if err != nil {
		return nil, schemas.BadSetting("executor.plugin", "%v", err)
	}
	var step *xla.Step
	if cfg.XLA.Step != "" {
		if step, err = compileStep(backend, cfg.XLA.Step); err != nil {
			return nil, schemas.BadSetting("executor.step", "%v", err)
		}
	}
	return backend.Rule(cfg.Training, step)
}

func compileStep(backend *xla.Backend, path string) (*xla.Step, error) {
	text, err := textfile.ReadSmall(path, maxStepFile)
	if err != nil {
		return nil, err
	}
	return backend.CompileStep(text)
}

// checkXLA loads the plugin, and holds any step against the initial model.
func checkXLA(cfg *config.Config, model schemas.Model) error {
	if !cfg.XLA.Enabled() {
		return nil
	}
	rule, err := xlaRule(cfg)
	if err != nil {
		return cfg.Locate(err)
	}
	if model != nil && cfg.XLA.Step != "" {
		if _, err := rule.Start(model); err != nil {
			return cfg.Errorf("executor.step", "%v", err)
		}
	}
	return nil
}
