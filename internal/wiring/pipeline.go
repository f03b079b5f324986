package wiring

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/internal/config"
	"github.com/fedstreamer/streamer/internal/format/modelfile"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/pipeline/audit"
	"github.com/fedstreamer/streamer/schemas"
)

// Model reads model.init. It gives nil if the config has none.
func Model(cfg *config.Config) (schemas.Model, error) {
	if cfg.InitialModel == "" {
		return nil, nil
	}
	model, err := modelfile.Read(cfg.InitialModel)
	if err != nil {
		return nil, cfg.Errorf("model.init", "%v", err)
	}
	return model, nil
}

// Factory builds the executor factory, which spills into spillDir.
func Factory(cfg *config.Config, spillDir string, logger *slog.Logger) executor.Factory {
	return executor.NewFactory(executor.FactoryOptions{
		Memory: cfg.Executor.Memory, Threads: cfg.Executor.Threads, SpillDir: spillDir, Logger: logger,
	})
}

// Pipeline is a pipeline that is ready for pipeline.Run, and must be closed.
type Pipeline struct {
	Config  pipeline.Config
	Cluster cluster.Config
	Audit   audit.Config
	// Rejections words where they go.
	Rejections string
	closers
}

// Open locks the state folder, connects, creates missing topics and opens the
// sinks. It logs the config's warnings. Only a source of files uses the input.
func Open(ctx context.Context, cfg *config.Config, input Input, logger *slog.Logger) (*Pipeline, error) {
	p := &Pipeline{}
	if err := p.open(ctx, cfg, input, logger); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

func (p *Pipeline) open(ctx context.Context, cfg *config.Config, input Input, logger *slog.Logger) error {
	if err := checkPaths(cfg); err != nil {
		return err
	}
	files, err := openStateDir(cfg, false)
	if err != nil {
		return err
	}
	p.add(files.Close)
	model, warnings, err := Check(cfg)
	if err != nil {
		return err
	}
	for _, warning := range warnings {
		logger.Warn(warning.Key+": "+warning.Message, "at", warning.Where)
	}
	p.Config = pipeline.Config{
		Rounds:          cfg.Rounds,
		Model:           model,
		Factory:         Factory(cfg, filepath.Join(cfg.State.Dir, "spill"), logger),
		SpoolDir:        filepath.Join(cfg.State.Dir, "spill"),
		CheckpointEvery: cfg.State.Every,
		SkipDeleted:     cfg.SkipDeleted,
		Logger:          logger,
	}
	if p.Config.Secret, err = Secret(cfg); err != nil {
		return err
	}
	if p.Config.Rule, err = Rule(cfg); err != nil {
		return err
	}

	connection := &Connection{config: cfg, logger: logger}
	if cfg.NeedsBroker() {
		if connection, err = Connect(ctx, cfg, logger); err != nil {
			return err
		}
	}
	p.add(connection.Close)
	p.Cluster, p.Audit = connection.Cluster, connection.Audit()
	if cfg.ReadsFiles() {
		err = connection.openFiles(ctx, files, input, p)
	} else {
		err = connection.openTopics(ctx, files, p)
	}
	if err != nil {
		return err
	}
	p.Config.Outputs, err = connection.outputs(ctx, model)
	return err
}

// openTopics gives a pipeline its source, stores and exchange on Kafka.
func (c *Connection) openTopics(ctx context.Context, checkpoints pipeline.ProgramStateManager, p *Pipeline) error {
	instance, err := instanceID(c.config.State.Dir)
	if err != nil {
		return err
	}
	if p.Config.Source, err = c.source(ctx, false); err != nil {
		return err
	}
	if p.Config.Stores, err = c.stores(ctx, checkpoints, pipeline.KafkaStoresConfig{Instance: instance}); err != nil {
		return err
	}
	if err := keepColumns(c.config, func() (bool, error) { return hasRounds(ctx, p.Config.Ledger) }); err != nil {
		return err
	}
	p.Rejections = "topic " + c.config.Name + ".rejects"
	return c.distribute(ctx, &p.Config)
}
