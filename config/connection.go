package config

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"slices"

	"github.com/fedstreamer/streamer/cluster"
	kafkaclient "github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/kafka/broker"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/pipeline/audit"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/pipeline/store/kafka"
	"github.com/fedstreamer/streamer/sources"
)

// Options are the choices that a config file leaves to its program.
type Options struct {
	// UntilEnd stops a run at the end offsets seen at its start. Without it, a
	// source of files is followed for new files and rows.
	UntilEnd bool
	// Stdin is what the path "-" reads. It defaults to os.Stdin.
	Stdin io.Reader
	// Logger defaults to slog.Default.
	Logger *slog.Logger
}

func (o Options) logger() *slog.Logger { return cmp.Or(o.Logger, slog.Default()) }

// Connection is a config's cluster, and all that was opened on it.
type Connection struct {
	// Cluster is known to be reachable. It has no brokers if none was needed.
	Cluster cluster.Config

	config  *Config
	logger  *slog.Logger
	closers []func() error
	// embedded is set if the broker may stop with this process.
	embedded bool
}

// Connect reaches the config's brokers. With none, it hosts the embedded broker
// or uses the one that is already running.
func Connect(ctx context.Context, c *Config, options Options) (*Connection, error) {
	if !c.needsBroker() {
		return nil, c.Errorf("source.files", "this pipeline reads files and releases to no topic, so it has no broker")
	}
	connection := &Connection{config: c, logger: options.logger()}
	return closeIfFailed(connection, connection.connect(ctx))
}

// closeIfFailed gives what was opened, or frees it if opening failed part of the way.
func closeIfFailed[T io.Closer](opened T, err error) (none T, _ error) {
	if err != nil {
		return none, errors.Join(err, opened.Close())
	}
	return opened, nil
}

// Close frees all that was opened, newest first, and stops the embedded broker
// if this process hosts it.
func (c *Connection) Close() (err error) {
	for _, closer := range slices.Backward(c.closers) {
		err = errors.Join(err, closer())
	}
	c.closers = nil
	return err
}

func (c *Connection) onClose(closer func() error) { c.closers = append(c.closers, closer) }

func (c *Connection) connect(ctx context.Context) (err error) {
	if c.Cluster, err = c.config.cluster(); err != nil {
		return err
	}
	if k := c.config.kafka; k.Embedded() {
		address, stop, err := broker.HostOrJoin(ctx, broker.Options{Listen: k.Listen, Dir: k.Data, Logger: c.logger})
		if err != nil {
			return err
		}
		c.onClose(stop)
		c.Cluster.Brokers, c.embedded = []string{address}, true
	}
	return kafkaclient.Probe(ctx, c.Cluster)
}

// cluster gives the brokers and credentials, reading any TLS files. It has no
// brokers if the pipeline uses the embedded one.
func (c *Config) cluster() (reach cluster.Config, err error) {
	reach = cluster.Config{Brokers: c.kafka.Brokers}
	if reach.SASL, err = c.loadSASL(); err != nil {
		return reach, err
	}
	if c.kafka.TLS != nil {
		reach.TLS, err = c.kafka.TLS.Load(func(key string, problem error) error { return c.Errorf("source.kafka.tls."+key, "%v", problem) })
	}
	return reach, err
}

// Audit says where the ledger and the rejections are.
func (c *Connection) Audit() audit.Config {
	if c.config.readsFiles() {
		return audit.Config{Dir: c.config.state.Dir}
	}
	return audit.Config{Cluster: c.Cluster, Name: c.config.name}
}

func (c *Connection) topicSource(ctx context.Context, readOnly bool) (sources.Source, error) {
	source, err := sources.NewKafka(ctx, sources.KafkaConfig{
		Cluster: c.Cluster, Topics: c.config.kafka.Topics, Partitions: c.config.kafka.Partitions, ReadOnly: readOnly,
	})
	if err != nil {
		return nil, err
	}
	c.onClose(source.Close)
	return source, nil
}

func (c *Connection) storesConfig() kafka.Config {
	return kafka.Config{
		Cluster: c.Cluster, Name: c.config.name, Topics: c.config.kafka.Topics,
		RecentOnly: !c.config.state.KeepOlder, FailoverTimeout: c.config.state.FailoverTimeout, Logger: c.logger,
	}
}

// openTopics gives a pipeline its source and stores on Kafka.
func (c *Connection) openTopics(ctx context.Context, parts *pipeline.Config, instance string, readOnly bool) (err error) {
	if parts.Source, err = c.topicSource(ctx, readOnly); err != nil {
		return err
	}
	if parts.Stores, err = c.topicStores(ctx, instance, readOnly); err != nil {
		return err
	}
	parts.Start, parts.Columns = c.config.start, c.config.columns
	return nil
}

func (c *Connection) topicStores(ctx context.Context, instance string, readOnly bool) (store.Stores, error) {
	settings := c.storesConfig()
	settings.Instance, settings.ReadOnly = instance, readOnly
	opened, err := kafka.Open(ctx, settings)
	if err != nil {
		return store.Stores{}, err
	}
	c.onClose(opened.Close)
	if !c.config.state.Copies {
		opened.Copies = nil
	}
	return opened.Stores, nil
}
