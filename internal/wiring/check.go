package wiring

import (
	"github.com/fedstreamer/streamer/executor/optimizer"
	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/internal/config"
	"github.com/fedstreamer/streamer/schemas"
)

// Check does all that can be done for a config without a broker or any write.
// It gives the initial model, if there is one, and the config's warnings.
func Check(cfg *config.Config) (schemas.Model, []*config.Error, error) {
	if _, err := cfg.Cluster(); err != nil {
		return nil, nil, err
	}
	if _, err := Secret(cfg); err != nil {
		return nil, nil, err
	}
	model, err := Model(cfg)
	if err != nil {
		return nil, nil, err
	}
	if model != nil {
		// Plain SGD accepts the same models, and allocates no state for them.
		settings := cfg.Training
		settings.Optimizer = optimizer.Settings{}
		rule, err := training.New(settings)
		if err != nil {
			return nil, nil, cfg.Locate(err)
		}
		if _, err := rule.Start(model); err != nil {
			return nil, nil, cfg.Errorf("model.init", "%v", err)
		}
	}
	if err := checkXLA(cfg, model); err != nil {
		return nil, nil, err
	}
	return model, cfg.Warnings(model), checkPaths(cfg)
}
