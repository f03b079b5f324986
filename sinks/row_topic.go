package sinks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/format/rowrecord"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/kafka/rowtopic"
	"github.com/fedstreamer/streamer/schemas"
)

// SchemaRegistry is where a RowTopic keeps its Avro schemas. A *registry.Client is one.
type SchemaRegistry interface {
	// Register gives a schema's id, and adds it to a subject that lacks it.
	Register(ctx context.Context, subject, avroSchema string) (id int32, err error)
}

// RowTopicConfig configures a RowTopic. Cluster and Name are required.
type RowTopicConfig struct {
	Cluster cluster.Config
	Name    string
	// Format is "json" (the default), "arrow" or "avro".
	Format string
	// Registry is required for Avro. The subject is <Name>-value.
	Registry SchemaRegistry
	// Partitions is how many a topic that this sink creates has. The default is 1.
	Partitions int
	// Logger defaults to slog.Default.
	Logger *slog.Logger
}

// RowTopic writes each row of a window's results as a Kafka record, keyed by its query,
// its window and the columns that have Key set. The last record of each key gives the
// table, through crashes, takeovers, amendments and compaction.
type RowTopic struct {
	*topicLink
	config RowTopicConfig
	writer rowtopic.Writer
	// schema is the Avro schema that was registered last, as schemaID.
	schema   string
	schemaID int32
}

var _ Durable = (*RowTopic)(nil)

// NewRowTopic connects, and creates the topic if needed. It is then compacted, and
// nothing in it expires.
func NewRowTopic(ctx context.Context, config RowTopicConfig) (*RowTopic, error) {
	config.Format = cmp.Or(config.Format, "json")
	config.Logger = cmp.Or(config.Logger, slog.Default())
	switch {
	case config.Format != "json" && config.Format != "arrow" && config.Format != "avro":
		return nil, fmt.Errorf(`the format must be "json", "arrow" or "avro", not %q`, config.Format)
	case (config.Format == "avro") != (config.Registry != nil):
		return nil, errors.New(`the format "avro" needs a registry, and no other takes one`)
	case config.Partitions < 0:
		return nil, fmt.Errorf("a topic cannot have %d partitions", config.Partitions)
	}
	link, err := openTopicLink(ctx, config.Cluster, config.Logger, kafka.Topic{
		Name: config.Name, Partitions: config.Partitions,
		Config: map[string]string{"cleanup.policy": "compact", "message.timestamp.type": "CreateTime"},
	})
	if err != nil {
		return nil, err
	}
	if _, err := link.client.CheckTopic(ctx, config.Name, kafka.Needs{MayCompact: true, OwnTime: true}, config.Logger); err != nil {
		return nil, errors.Join(err, link.disconnect())
	}
	writer := rowtopic.Writer{Client: link.client, Topic: config.Name, Logger: config.Logger}
	return &RowTopic{topicLink: link, config: config, writer: writer}, nil
}

// Release takes an integer key, and a value with the tables of one window. Their columns
// or the value's stats must have window_start and window_end. With a revision above 0,
// the window's earlier rows are replaced. A key at or below the highest is ignored.
func (t *RowTopic) Release(ctx context.Context, value, key any) error {
	round, err := integerKey(key)
	if err != nil {
		return err
	}
	stacked, hasTables, err := tablesOf(value)
	if err != nil {
		return err
	}
	of, hasWindow := revisionOf(ctx, value, stacked)
	switch {
	case !hasWindow && !hasTables:
		return errNoTable
	case !hasWindow && stacked.Rows() > 0:
		return fmt.Errorf("%w: its rows have no window_start and window_end", ErrUnsupportedValue)
	}
	release := rowtopic.Release{Round: round, Window: of.window, Amends: of.number > 0}
	return t.withTopic(ctx, func() error {
		complete, err := t.withRecords(ctx, release, value, stacked)
		if err != nil {
			return err
		}
		return t.writer.Append(ctx, complete)
	})
}

// withRecords fills in a release's keys and values. In JSON and Arrow a row has the columns of its own
// query. In Avro it has those of all, since the topic's subject has one schema at a time.
func (t *RowTopic) withRecords(ctx context.Context, release rowtopic.Release, value any, stacked schemas.Table) (rowtopic.Release, error) {
	stacked = stacked.WithRound(release.Round)
	if err := stacked.Check(); err != nil {
		return release, fmt.Errorf("%w: %w", ErrUnsupportedValue, err)
	}
	for _, leaf := range schemas.Flatten(value) {
		table, isTable := leaf.Value.(schemas.Table)
		if !isTable {
			continue
		}
		keys, keysErr := rowrecord.Keys(strings.TrimPrefix(leaf.Path.String(), "metrics/"), release.Window, table)
		values, valuesErr := t.plainValues(table.WithRound(release.Round))
		if err := cmp.Or(keysErr, valuesErr); err != nil {
			return release, fmt.Errorf("%w: %s: %w", ErrUnsupportedValue, leaf.Path, err)
		}
		release.Keys = append(release.Keys, keys...)
		release.Values = append(release.Values, values...)
	}
	if t.config.Format != "avro" || stacked.Rows() == 0 {
		return release, nil
	}
	if err := t.register(ctx, rowrecord.AvroSchema(stacked)); err != nil {
		return release, err
	}
	release.Values = rowrecord.Avro(stacked, t.schemaID)
	return release, nil
}

// plainValues gives nothing in Avro.
func (t *RowTopic) plainValues(table schemas.Table) ([][]byte, error) {
	switch t.config.Format {
	case "json":
		return rowrecord.JSON(table)
	case "arrow":
		return rowrecord.Arrow(table)
	default:
		return nil, nil
	}
}

func (t *RowTopic) register(ctx context.Context, schema string) error {
	if schema == t.schema {
		return nil
	}
	id, err := t.config.Registry.Register(ctx, t.config.Name+"-value", schema)
	if err == nil {
		t.schema, t.schemaID = schema, id
	}
	return err
}

// Highest implements Durable.
func (t *RowTopic) Highest(ctx context.Context) (key int64, found bool, err error) {
	err = t.withTopic(ctx, func() (err error) {
		key, found, err = t.writer.Highest(ctx)
		return err
	})
	return key, found, err
}

// Close disconnects.
func (t *RowTopic) Close() error { return t.disconnect() }
