package config

import (
	"errors"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/backends/xla"
	"github.com/fedstreamer/streamer/executor/optimizer"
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
	native, err := c.nativeRule()
	if err != nil {
		return nil, err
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
		text, err := textfile.ReadSmall(c.xla.Step, maxStepFile)
		if err == nil {
			step, err = backend.CompileStep(text)
		}
		if err != nil {
			return nil, c.Errorf("executor.step", "%v", err)
		}
	}
	rule, err := backend.Rule(c.training, step)
	return rule, c.locate(err)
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

// xlaSection is the part of the executor section that chooses the xla backend.
type xlaSection struct {
	// Backend is native or xla.
	Backend string
	// Plugin and Step are paths. Step may be empty.
	Plugin, Step string
}

// Enabled reports whether new rounds run on XLA.
func (x xlaSection) Enabled() bool { return x.Backend == "xla" }

func (c *Config) xlaSettings() []*setting {
	path := pathFrom(c.dir)
	return []*setting{
		scalar("backend", &c.xla.Backend, choice("native", "xla"), "`xla` runs sums and the optimizer on [XLA](xla.md). It needs a build with the tag `xla`, and may change a result's last bits.").withDefault("native"),
		scalar("plugin", &c.xla.Plugin, path, "For `xla`, which requires it: the shared library of a PJRT plugin."),
		scalar("step", &c.xla.Step, path, "For `xla`: a server step as StableHLO text, in place of `optimizer`."),
	}
}

func (c *Config) completeXLA() error {
	switch {
	case !c.xla.Enabled() && c.xla.Step != "":
		return c.Errorf("executor.step", "needs backend: xla")
	case !c.xla.Enabled():
		return nil
	case c.executor.Distributed:
		return c.Errorf("executor.backend", "xla cannot be distributed, since its last bits may differ from one machine to the next")
	case c.analytics != nil:
		return c.Errorf("executor.backend", "xla is for training, and cannot run queries")
	case c.privacy.Settings != nil:
		return c.Errorf("executor.backend", "xla has no private form; use native with privacy")
	}
	return nil
}
