package wiring

import (
	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/backends/xla"
	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/internal/config"
)

// Rule builds the configured rule.
func Rule(cfg *config.Config) (executor.Rule, error) {
	if cfg.Analytics.Rule != nil {
		return cfg.Analytics.Rule, nil
	}
	rule, err := trainingRule(cfg)
	if err != nil {
		return nil, cfg.Locate(err)
	}
	return rule, nil
}

func trainingRule(cfg *config.Config) (executor.Rule, error) {
	if cfg.XLA.Enabled() {
		return xlaRule(cfg)
	}
	native, err := training.New(cfg.Training)
	if err != nil {
		return nil, err
	}
	return xla.Recognizing(native), nil
}
