package config

import (
	"errors"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/backends/xla"
	"github.com/fedstreamer/streamer/executor/optimizer"
	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/internal/format/modelfile"
	"github.com/fedstreamer/streamer/internal/format/textfile"
	"github.com/fedstreamer/streamer/schemas"
)

const maxStepFile = 64 << 20

// model reads model.init. It gives nil if the config has none.
func (c *Config) model() (schemas.Model, error) {
	if c.initialModel == "" {
		return nil, nil
	}
	model, err := modelfile.Read(c.initialModel)
	if err != nil {
		return nil, c.Errorf("model.init", "%v", err)
	}
	return model, nil
}

// withoutOptimizer has plain SGD, which accepts the same models and updates and
// allocates no state for them.
func (c *Config) withoutOptimizer() *Config {
	plain := *c
	plain.training.Optimizer = optimizer.Settings{}
	return &plain
}

func (c *Config) rule() (executor.Rule, error) {
	if c.analytics != nil {
		return c.analytics, nil
	}
	if c.xla.Enabled() {
		return c.xlaRule()
	}
	native, err := training.New(c.training)
	if err != nil {
		return nil, c.locate(err)
	}
	return xla.Recognizing(native), nil
}

func (c *Config) xlaRule() (executor.Rule, error) {
	backend, err := xla.Open(c.xla.Plugin)
	if errors.Is(err, xla.ErrNotBuilt) {
		return nil, c.Errorf("executor.backend", "%v", err)
	} else if err != nil {
		return nil, c.Errorf("executor.plugin", "%v", err)
	}
	var step *xla.Step
	if c.xla.Step != "" {
		if step, err = compileStep(backend, c.xla.Step); err != nil {
			return nil, c.Errorf("executor.step", "%v", err)
		}
	}
	rule, err := backend.Rule(c.training, step)
	return rule, c.locate(err)
}

func compileStep(backend *xla.Backend, path string) (*xla.Step, error) {
	text, err := textfile.ReadSmall(path, maxStepFile)
	if err != nil {
		return nil, err
	}
	return backend.CompileStep(text)
}

// checkXLA loads the plugin, and holds any step against the initial model.
func (c *Config) checkXLA(model schemas.Model) error {
	if !c.xla.Enabled() {
		return nil
	}
	rule, err := c.xlaRule()
	if err != nil {
		return err
	}
	if model != nil && c.xla.Step != "" {
		if _, err := rule.Start(model); err != nil {
			return c.Errorf("executor.step", "%v", err)
		}
	}
	return nil
}
