package config

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/internal/system/atomicfile"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/pipeline/store/file"
	"github.com/fedstreamer/streamer/pipeline/store/kafka"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
)

// Pipeline is ready to run, and must be closed.
type Pipeline struct {
	Connection
	// Config may be changed before Run, for example to add an output.
	Config pipeline.Config
	// Rejections names the topic or the file that they go to.
	Rejections string
	// plans is nil if devices cannot check in.
	plans *kafka.Devices
}

// Open locks the state folder, connects, creates missing topics and opens the
// sinks. It fails wherever Check would, and logs the config's warnings.
func Open(ctx context.Context, c *Config, options Options) (*Pipeline, error) {
	p := &Pipeline{Connection: Connection{config: c, logger: options.logger()}}
	return closeIfFailed(p, p.open(ctx, options))
}

// Run is pipeline.Run. Cancelling the context stops it cleanly.
func (p *Pipeline) Run(ctx context.Context) (pipeline.Summary, error) {
	summary, err := pipeline.Run(ctx, p.Config)
	p.letDevicesHear(ctx)
	return summary, p.config.locateColumns(err)
}

func (p *Pipeline) open(ctx context.Context, options Options) error {
	c := p.config
	if err := c.checkPaths(); err != nil {
		return err
	}
	folder, err := c.openStateDir(false)
	if err != nil {
		return err
	}
	p.onClose(folder.Close)
	if err := c.loadFiles(&p.Config); err != nil {
		return err
	}
	for _, warning := range c.warnings(p.Config.Model) {
		p.logger.Warn(warning.Key+": "+warning.Message, "at", warning.Where)
	}
	if err := c.addRounds(&p.Config, p.logger); err != nil {
		return err
	}
	p.Config.UntilEnd = options.UntilEnd
	if c.needsBroker() {
		if err := p.connect(ctx); err != nil {
			return err
		}
	}
	if c.readsFiles() {
		err = p.openFiles(ctx, options)
	} else {
		err = p.openOnKafka(ctx)
	}
	if err != nil {
		return err
	}
	p.Config.Checkpoints = slices.Insert(p.Config.Checkpoints, 0, store.ProgramStateManager(folder))
	if p.Config.Outputs, err = p.outputs(ctx, c.releases, p.Config.Model); err != nil {
		return err
	}
	p.addReleaseNote()
	return p.openDirection(ctx)
}

// addRounds sets what a pipeline and its workers have in common.
func (c *Config) addRounds(parts *pipeline.Config, logger *slog.Logger) (err error) {
	parts.Rounds, parts.CheckpointEvery, parts.SkipDeleted, parts.Logger = c.rounds, c.state.Every, c.skipDeleted, logger
	parts.SpoolDir = filepath.Join(c.state.Dir, "spill")
	parts.Factory = c.factory(parts.SpoolDir, logger)
	parts.Rule, err = c.rule()
	return err
}

func (c *Config) factory(spillDir string, logger *slog.Logger) executor.Factory {
	return executor.NewFactory(executor.FactoryOptions{Memory: c.executor.Memory, Threads: c.executor.Threads, SpillDir: spillDir, Logger: logger})
}

func (p *Pipeline) openOnKafka(ctx context.Context) error {
	c := p.config
	instance, err := instanceID(c.state.Dir)
	if err != nil {
		return err
	}
	if err := p.openTopics(ctx, &p.Config, instance, false); err != nil {
		return err
	}
	if err := c.checkTopicColumns(ctx, p.Config); err != nil {
		return err
	}
	p.Rejections = "topic " + c.name + ".rejects"
	if c.executor.Distributed {
		p.Config.Exchange, err = p.exchange(ctx)
	}
	return err
}

func (c *Connection) exchange(ctx context.Context) (store.Exchange, error) {
	exchange, err := kafka.OpenExchange(ctx, c.storesConfig())
	if err != nil {
		return nil, err
	}
	c.onClose(exchange.Close)
	return exchange, nil
}

// RunWorker reads and folds a share of the partitions for a coordinator, until the
// context ends. It locks nothing, reads no model, and writes only what spills.
func RunWorker(ctx context.Context, c *Config, options Options) (err error) {
	if c.readsFiles() {
		return c.Errorf("source.files", "workers share topics, and this pipeline reads files; `streamer run` does the work itself")
	}
	if !c.executor.Distributed {
		return c.Errorf("executor.distributed", "must be true, or `streamer run` does the work itself and no worker is asked")
	}
	worker := pipeline.Config{Columns: c.columns}
	if err := c.addRounds(&worker, options.logger()); err != nil {
		return err
	}
	connection, err := Connect(ctx, c, options)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, connection.Close()) }()
	if worker.Source, err = connection.topicSource(ctx, false); err != nil {
		return err
	}
	if worker.Exchange, err = connection.exchange(ctx); err != nil {
		return err
	}
	copies, err := kafka.OpenCopies(ctx, connection.storesConfig())
	if err != nil {
		return err
	}
	connection.onClose(copies.Close)
	worker.Copies = copies
	return pipeline.RunWorker(ctx, worker)
}

func (c *Config) openStateDir(readOnly bool) (*file.StateManager, error) {
	state, options := c.state, file.StateOptions{ReadOnly: readOnly}
	if !state.KeepOlder || slices.ContainsFunc([]string{"state.keep_total", "state.keep_first", "state.keep_every_k"}, c.written) {
		options.KeepTotal, options.KeepFirst, options.KeepEveryK = &state.KeepTotal, &state.KeepFirst, state.KeepEveryK
	}
	return file.OpenStateManager(state.Dir, options)
}

// instanceID names the process that holds a state folder in the election. It is
// the same after a restart, so the new process need not wait for the old session to
// end. It differs for a copy of the folder, here or on another host.
func instanceID(stateDir string) (string, error) {
	path := filepath.Join(stateDir, "instance")
	seed, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(seed) == 0 {
		seed = []byte(rand.Text() + "\n")
		err = atomicfile.WriteBytes(path, seed)
	}
	if err != nil {
		return "", fmt.Errorf("keeping this process's id in the state folder: %w", err)
	}
	host, err := os.Hostname()
	if err != nil {
		return "", err
	}
	resolved, err := filepath.EvalSymlinks(stateDir)
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q", bytes.TrimSpace(seed), host, resolved))
	return fmt.Sprintf("streamer-%x", sum[:12]), nil
}

func (c *Connection) outputs(ctx context.Context, releases []releaseItem, model schemas.Model) ([]pipeline.Output, error) {
	var outputs []pipeline.Output
	for _, release := range releases {
		manager, err := c.sink(ctx, release, model)
		if err == nil {
			if closer, ok := manager.(io.Closer); ok {
				c.onClose(closer.Close)
			}
			manager, err = withOperators(manager, release)
		}
		if err != nil {
			return nil, fmt.Errorf("release %q: %w", release.Name, err)
		}
		outputs = append(outputs, pipeline.Output{Name: release.Name, Manager: manager})
	}
	return outputs, nil
}

func (c *Connection) sink(ctx context.Context, r releaseItem, model schemas.Model) (sinks.ReleaseManager, error) {
	switch r.Sink {
	case "topic":
		return c.topicSink(ctx, r, model)
	case "csv":
		return sinks.NewCSVFile(r.Path, sinks.CSVOptions{
			SaveMode: sinks.CSVSaveMode(r.SaveMode), KeyField: r.KeyField, KeepLarge: namedBy(r.Only), Logger: c.logger,
		})
	case "safetensors":
		return sinks.NewSafetensors(r.Path)
	case "huggingface":
		return sinks.NewHuggingFace(r.Path, c.config.initialModel)
	case "tensorboard":
		return sinks.NewTensorBoard(r.Path)
	case "saved_model":
		return sinks.NewSavedModelFile(r.Path)
	case "parquet":
		return sinks.NewTableFiles(r.Path, sinks.Parquet)
	case "arrow":
		return sinks.NewTableFiles(r.Path, sinks.ArrowFile)
	case "json":
		return sinks.NewTableFiles(r.Path, sinks.JSONLines)
	case "log":
		return sinks.NewLogging(sinks.LoggingOptions{Logger: c.logger, KeepLarge: namedBy(r.Only)}), nil
	default:
		return sinks.NewMemory(), nil
	}
}

// retentionFor leaves room on a new topic for several releases of a model.
func retentionFor(model schemas.Model) int64 {
	var size int64
	for _, tensor := range model {
		size += int64(len(tensor.Data))
	}
	return max(2<<30, 4*size)
}

// namedBy accepts the paths that patterns name. A bare * names nothing.
func namedBy(patterns []string) func(path string) bool {
	patterns = slices.DeleteFunc(slices.Clone(patterns), func(pattern string) bool { return strings.Trim(pattern, "*") == "" })
	return func(path string) bool { return matchAny(patterns, path) }
}

// withOperators wraps from the inside out: a value meets the delay, then the
// period, then the filter.
func withOperators(manager sinks.ReleaseManager, r releaseItem) (_ sinks.ReleaseManager, err error) {
	if r.Only != nil {
		manager = sinks.NewFiltering(manager, func(path schemas.Path) bool { return matchAny(r.Only, path.String()) })
	}
	switch {
	case r.Every.Count > 0:
		manager, err = sinks.NewPeriodic(manager, r.Every.Count)
	case r.Every.Duration > 0:
		manager, err = sinks.NewPeriodicDuration(manager, r.Every.Duration)
	}
	if err == nil && r.After > 0 {
		manager, err = sinks.NewDelayed(manager, r.After)
	}
	return manager, err
}
