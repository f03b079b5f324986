package config

import (
	"cmp"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/internal/system/glob"
	"github.com/fedstreamer/streamer/schemas"
)

// Intake is what a front door for devices, such as the gateway, must know to
// check updates before it puts them on Kafka.
type Intake struct {
	// ModelTopic is empty if no release suits devices.
	UpdatesTopic, ModelTopic string
	// Rule accepts the updates that the pipeline's does, but has no optimizer.
	Rule executor.Rule
	// Model is that of model.init, or nil.
	Model schemas.Model
	// Ignores tells the variables whose values the rule never reads.
	Ignores func(variable string) bool
}

// Intake reads model.init. It needs no broker.
func (c *Config) Intake() (intake Intake, err error) {
	if m := c.columns; m.ClientID+m.Round+m.Weight+m.Time != "" || len(m.Use) > 0 {
		// A body could name another client in a column that only the pipeline takes for the id.
		return intake, c.Errorf("source.columns", "cannot be used with the gateway, which checks updates by the standard column names")
	}
	if c.readsFiles() {
		return intake, c.Errorf("source.files", "the gateway puts updates on a topic, and this pipeline reads files; use source.kafka")
	}
	intake = Intake{UpdatesTopic: c.kafka.Topics[0], ModelTopic: c.modelTopic(), Ignores: c.ignores}
	if intake.Model, err = c.model(); err != nil {
		return intake, err
	}
	intake.Rule, err = c.withoutOptimizer().rule()
	return intake, err
}

func (c *Config) ignores(name string) bool {
	for _, variable := range c.training.Variables {
		if glob.Match(variable.Match, name) {
			return variable.Sync == schemas.SynchronizationNone
		}
	}
	return false
}

// modelTopic chooses the topic sink that serves devices best: <name>.model, or
// else the first with every round whole and in Arrow, or else the first. Devices
// see the results of queries only if those go to <name>.model.
func (c *Config) modelTopic() string {
	var first, whole string
	for _, release := range c.releases {
		if release.Topic == nil {
			continue
		}
		if release.Topic.Name == c.name+".model" {
			return release.Topic.Name
		}
		if c.analytics != nil {
			continue
		}
		first = cmp.Or(first, release.Topic.Name)
		if release.Topic.Format == "arrow" && release.Only == nil && release.After <= 1 && release.Every == (period{}) {
			whole = cmp.Or(whole, release.Topic.Name)
		}
	}
	return cmp.Or(whole, first)
}
