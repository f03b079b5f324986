// Package wiring turns a config into the parts of a pipeline. Open builds the
// whole of it; commands that only read pick the parts that they need.
package wiring

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"slices"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/config"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/kafka/broker"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/pipeline/audit"
	"github.com/fedstreamer/streamer/sources"
	"github.com/fedstreamer/streamer/sources/convert"
)

// closers frees things in the reverse order of their opening.
type closers []func() error

func (c *closers) add(closer func() error) { *c = append(*c, closer) }

// Close frees everything that was opened.
func (c *closers) Close() (err error) {
	for _, closer := range slices.Backward(*c) {
		err = errors.Join(err, closer())
	}
	*c = nil
	return err
}

// Connection is a config's cluster, known to be reachable, if it needs one. Close
// frees all that was opened through it, and stops the embedded broker if it hosts that.
type Connection struct {
	Cluster cluster.Config

	config *config.Config
	logger *slog.Logger
	closers
}

// Connect reaches the config's brokers. With none, it hosts the embedded broker
// or uses the one that is already running.
func Connect(ctx context.Context, cfg *config.Config, logger *slog.Logger) (*Connection, error) {
	if !cfg.NeedsBroker() {
		return nil, cfg.Errorf("source.files", "this pipeline reads files and releases to no topic, so it has no broker")
	}
	reach, err := cfg.Cluster()
	if err != nil {
		return nil, err
	}
	c := &Connection{Cluster: reach, config: cfg, logger: logger}
	if cfg.Kafka.Embedded() {
		address, err := c.hostOrJoin(ctx, broker.Options{Listen: cfg.Kafka.Listen, Dir: cfg.Kafka.Data, Logger: logger})
		if err != nil {
			return nil, err
		}
		c.Cluster = clusterAt(address)
	}
	if err := dial(ctx, c.Cluster); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// ConnectToPast reaches a pipeline's updates and ledger, which for a source of
// files takes no broker.
func ConnectToPast(ctx context.Context, cfg *config.Config, logger *slog.Logger) (*Connection, error) {
	if cfg.ReadsFiles() {
		return &Connection{config: cfg, logger: logger}, nil
	}
	return Connect(ctx, cfg, logger)
}

// Audit says where the ledger and the rejections are.
func (c *Connection) Audit() audit.Config {
	if c.config.ReadsFiles() {
		return audit.Config{Dir: c.config.State.Dir}
	}
	return audit.Config{Cluster: c.Cluster, Name: c.config.Name}
}

func clusterAt(address string) cluster.Config { return cluster.Config{Brokers: []string{address}} }

func dial(ctx context.Context, reach cluster.Config) error {
	client, err := kafka.Dial(ctx, reach)
	if err != nil {
		return err
	}
	return client.Close()
}

// ReadOnlySource reads the updates, and creates nothing.
func (c *Connection) ReadOnlySource(ctx context.Context) (sources.Source, error) {
	if c.config.ReadsFiles() {
		return c.ReadOnlyFiles()
	}
	return c.source(ctx, true)
}

func (c *Connection) source(ctx context.Context, readOnly bool) (sources.Source, error) {
	source, err := sources.NewKafka(ctx, sources.KafkaConfig{
		Cluster: c.Cluster, Topics: c.config.Kafka.Topics, Partitions: c.config.Kafka.Partitions, ReadOnly: readOnly,
	})
	if err != nil {
		return nil, err
	}
	c.add(source.Close)
	// Not FileColumns: queries may change between runs, and a record must always read the same.
	return convert.Source(source, columnsOf(c.config), c.logger), nil
}

// ReadOnlyStores reads the ledger and the checkpoints. It creates and locks
// nothing, so it works beside a running pipeline.
func (c *Connection) ReadOnlyStores(ctx context.Context) (pipeline.Stores, error) {
	files, err := openStateDir(c.config, true)
	if err != nil {
		return pipeline.Stores{}, err
	}
	c.add(files.Close)
	if c.config.ReadsFiles() {
		stores, err := pipeline.OpenFileStores(pipeline.FileStoresConfig{Dir: c.config.State.Dir, ReadOnly: true})
		if err != nil {
			return pipeline.Stores{}, err
		}
		return pipeline.Stores{Ledger: stores.Ledger, Checkpoints: []pipeline.ProgramStateManager{files}}, nil
	}
	stores, err := c.stores(ctx, files, pipeline.KafkaStoresConfig{ReadOnly: true})
	if err == nil {
		_, err = checkColumns(c.config, func() (bool, error) { return hasRounds(ctx, stores.Ledger) })
	}
	return stores, err
}

// WritableLedger opens the ledger for appending, beside any running pipeline.
func (c *Connection) WritableLedger(ctx context.Context) (pipeline.Ledger, error) {
	if c.config.ReadsFiles() {
		if _, err := os.Stat(c.config.State.Dir); errors.Is(err, fs.ErrNotExist) {
			return nil, errors.New("the pipeline has never run, so it has no ledger")
		}
		stores, err := pipeline.OpenFileStores(pipeline.FileStoresConfig{Dir: c.config.State.Dir})
		if err != nil {
			return nil, err
		}
		return stores.Ledger, nil
	}
	stores, err := pipeline.OpenKafkaStores(ctx, pipeline.KafkaStoresConfig{
		Cluster: c.Cluster, Name: c.config.Name, Topics: c.config.Kafka.Topics, Logger: c.logger,
	})
	if err != nil {
		return nil, err
	}
	c.add(stores.Close)
	return stores.Ledger, nil
}

// stores completes options from the config, and puts the files' checkpoints
// ahead of the topic's.
func (c *Connection) stores(ctx context.Context, files pipeline.ProgramStateManager, options pipeline.KafkaStoresConfig) (pipeline.Stores, error) {
	options.Cluster, options.Logger = c.Cluster, c.logger
	options.Name, options.Topics = c.config.Name, c.config.Kafka.Topics
	options.FailoverTimeout = c.config.State.FailoverTimeout
	opened, err := pipeline.OpenKafkaStores(ctx, options)
	if err != nil {
		return pipeline.Stores{}, err
	}
	c.add(opened.Close)
	stores := opened.Stores
	stores.Checkpoints = append([]pipeline.ProgramStateManager{files}, stores.Checkpoints...)
	return stores, nil
}
