package config

import (
	"cmp"
	"context"
	"reflect"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/internal/format/plan"
	"github.com/fedstreamer/streamer/internal/system/glob"
	"github.com/fedstreamer/streamer/pipeline/replay"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources/convert"
)

// Intake is what a front door for devices, such as the gateway, must know to
// check updates before it puts them on Kafka. It must be closed.
type Intake struct {
	Connection
	// ModelTopic is empty if no release suits devices.
	UpdatesTopic, ModelTopic string
	// Each of these is empty if the pipeline can have no such topic. Unless Evaluates and
	// Promotes are set, the last two exist only once it evaluates, or something has been promoted.
	CheckInsTopic, TasksTopic, ReportsTopic, StableTopic string
	Evaluates, Promotes                                  bool
	// Rule accepts the updates that the pipeline's does, but has no optimizer.
	Rule executor.Rule
	// Columns are those of the ledger, or else of the config.
	Columns convert.Columns
	// Model is that of model.init, or nil.
	Model schemas.Model
	// Ignores tells the variables whose values the rule never reads.
	Ignores func(variable string) bool
}

// OpenIntake reads model.init, connects, and creates the topics that devices write to if they are missing.
func OpenIntake(ctx context.Context, c *Config, options Options) (*Intake, error) {
	in := &Intake{Connection: Connection{config: c, logger: options.logger()}, UpdatesTopic: c.kafka.Topics[0], ModelTopic: c.modelTopic(), Ignores: c.ignores}
	in.StableTopic, in.Promotes = c.stableTopic(), c.promote.enabled
	return closeIfFailed(in, in.open(ctx))
}

func (in *Intake) open(ctx context.Context) (err error) {
	c := in.config
	if c.readsFiles() {
		return c.Errorf("source.files", "the gateway puts updates on a topic, and this pipeline reads files; use source.kafka")
	}
	if c.schema != nil {
		return c.Errorf("source.schema", "cannot be used with the gateway, whose Arrow and JSON would be read with that schema too")
	}
	if in.Model, err = c.model(); err != nil {
		return err
	}
	if in.Rule, err = c.withoutOptimizer().rule(); err != nil {
		return err
	}
	if err := in.connect(ctx); err != nil {
		return err
	}
	if _, err := in.topicSource(ctx, false); err != nil {
		return err
	}
	if err := in.findDeviceTopics(ctx); err != nil {
		return err
	}
	stores, err := in.topicStores(ctx, "", true)
	if err != nil {
		return err
	}
	// The gateway must map columns as the pipeline does, or a body could name another
	// client in a column that the gateway does not check.
	in.Columns = c.columns
	recorded, err := replay.Columns(ctx, stores.Ledger)
	if err != nil || recorded == nil {
		return err
	}
	in.Columns = *recorded
	if reflect.DeepEqual(c.columns, convert.Columns{}) {
		return nil
	}
	return c.compareColumns(*recorded, "")
}

func (in *Intake) findDeviceTopics(ctx context.Context) error {
	opened, err := in.deviceStores(ctx, plan.TasksTopic)
	if opened == nil {
		return err
	}
	name := in.config.name
	in.CheckInsTopic, in.TasksTopic = name+plan.CheckInsTopic, name+plan.TasksTopic
	in.Evaluates = opened.Reports != nil
	if !in.config.usesTopic(name + plan.ReportsTopic) {
		in.ReportsTopic = name + plan.ReportsTopic
	}
	return nil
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
		if release.Topic == c.name+".model" {
			return release.Topic
		}
		first = cmp.Or(first, release.Topic)
		if release.Format == "arrow" && release.Only == nil && release.After <= 1 && release.Every == (period{}) {
			whole = cmp.Or(whole, release.Topic)
		}
	}
	if c.analytics != nil {
		return ""
	}
	return cmp.Or(whole, first)
}
