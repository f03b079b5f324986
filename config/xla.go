package config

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
