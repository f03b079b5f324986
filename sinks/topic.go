package sinks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strconv"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/kafka/releases"
	"github.com/fedstreamer/streamer/schemas"
)

const (
	defaultRetentionBytes = 2 << 30
	// Retention deletes whole segments, so they are small beside its limit.
	segmentBytes = 64 << 20
)

// TopicConfig configures a Topic. Cluster and Name are required.
type TopicConfig struct {
	Cluster cluster.Config
	Name    string
	// Format is "arrow" (the default) or "json".
	Format string
	// RetentionBytes is how much a topic that this sink creates keeps. It
	// should hold a few releases, and the default is 2 GiB.
	RetentionBytes int64
	// Logger defaults to slog.Default.
	Logger *slog.Logger
}

// Topic writes each release to partition 0 of a Kafka topic, keyed by the round
// in decimal, and in chunks if it is large.
type Topic struct {
	*topicLink
	config TopicConfig

	writer releases.Writer
	// fits is the largest size for which retention has been checked.
	fits int64
	// warnedOfChunks is set once the log has said that JSON results were split.
	warnedOfChunks bool
}

var (
	_ Perishable = (*Topic)(nil)
	_ ModelSink  = (*Topic)(nil)
)

// NewTopic connects, and creates the topic if needed. It is retained by size
// alone, so its newest release stays however long it idles.
func NewTopic(ctx context.Context, config TopicConfig) (*Topic, error) {
	config.Logger = cmp.Or(config.Logger, slog.Default())
	config.RetentionBytes = cmp.Or(config.RetentionBytes, defaultRetentionBytes)
	t := &Topic{config: config}
	if config.Format != "" && config.Format != "arrow" && config.Format != "json" {
		return nil, fmt.Errorf(`the format must be "arrow" or "json", not %q`, config.Format)
	}
	var err error
	t.topicLink, err = openTopicLink(ctx, config.Cluster, config.Logger, kafka.Topic{Name: config.Name, Partitions: 1, Config: map[string]string{
		"retention.ms":    "-1",
		"retention.bytes": strconv.FormatInt(config.RetentionBytes, 10),
		"segment.bytes":   strconv.Itoa(segmentBytes),
	}})
	if err != nil {
		return nil, err
	}
	if err := t.checkSettings(ctx); err != nil {
		t.Close()
		return nil, err
	}
	t.writer = releases.Writer{Client: t.client, Topic: config.Name}
	return t, nil
}

// Release takes an integer key. The same value, key and Occasion give the same bytes.
func (t *Topic) Release(ctx context.Context, value, key any) error {
	round, err := integerKey(key)
	if err != nil {
		return err
	}
	if value, err = schemas.MaterializeValue(ctx, value); err != nil {
		return err
	}
	occasion, _ := OccasionOf(ctx)
	encode := occasion.WriteRelease
	if t.config.Format == "json" {
		encode = schemas.WriteReleaseJSON
	}
	encoded, err := kafka.Measure(func(w io.Writer) error { return encode(w, round, value) })
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUnsupportedValue, err)
	}
	defer encoded.Free()
	return t.withTopic(ctx, func() error {
		if err := t.checkRoom(ctx, encoded); err != nil {
			return err
		}
		t.warnOfChunks(ctx, value, encoded)
		return t.writer.Append(ctx, round, encoded)
	})
}

// warnOfChunks is for the results of queries in JSON, which ordinary consumers read.
func (t *Topic) warnOfChunks(ctx context.Context, value any, encoded *kafka.Measured) {
	if t.warnedOfChunks || t.config.Format != "json" || encoded.Records() == 1 {
		return
	}
	if _, hasTables, _ := schemas.StackTables(value); hasTables {
		t.config.Logger.WarnContext(ctx, "A window's results are split into chunks, which are not JSON by themselves",
			"topic", t.config.Name, "bytes", encoded.Size(), "fix", "release to another topic with `records: rows`")
		t.warnedOfChunks = true
	}
}

// Highest reads the highest complete round, which need not be the last.
func (t *Topic) Highest(ctx context.Context) (key int64, found bool, err error) {
	err = t.withTopic(ctx, func() (err error) {
		key, found, err = t.writer.Highest(ctx)
		return err
	})
	return key, found, err
}

// Holds implements Perishable. It reads no release unless the topic has been cut or replaced.
func (t *Topic) Holds(ctx context.Context, key int64) (held bool, err error) {
	err = t.withTopic(ctx, func() (err error) {
		held, err = t.writer.Holds(ctx, key)
		return err
	})
	return held, err
}

// HoldsModels implements ModelSink.
func (*Topic) HoldsModels() {}

// Close disconnects.
func (t *Topic) Close() error { return t.disconnect() }

// checkSettings looks at a topic that somebody else may have made. Whether it may be
// compacted depends on the size of its releases, which checkRoom sees.
func (t *Topic) checkSettings(ctx context.Context) error {
	settings, err := t.client.CheckTopic(ctx, t.config.Name, kafka.Needs{MayCompact: true}, t.config.Logger)
	if age, limited := settings.Limit("retention.ms"); limited {
		t.config.Logger.WarnContext(ctx, "The release topic will lose its newest release if the pipeline idles",
			"topic", t.config.Name, "retention.ms", age, "fix", t.alterCommand("retention.ms=-1,retention.bytes", t.config.RetentionBytes))
	}
	return err
}

// checkRoom refuses a release that the topic would take chunks from while it
// is the newest. A single record is safe in the newest segment.
func (t *Topic) checkRoom(ctx context.Context, value *kafka.Measured) error {
	if value.Records() == 1 || value.Size() <= t.fits {
		return nil
	}
	settings, err := t.client.TopicConfig(ctx, t.config.Name)
	// A cluster that refuses to tell was warned of at the start.
	if errors.Is(err, kafka.ErrUnavailable) || errors.Is(err, kafka.ErrNoTopic) {
		return err
	}
	if settings.Compacted() {
		return fmt.Errorf("topic %s is compacted, which would keep only the last chunk of a release of %d bytes; change it with: %s",
			t.config.Name, value.Size(), t.alterCommand("cleanup.policy=delete,retention.ms=-1,retention.bytes", max(t.config.RetentionBytes, 4*value.Size())))
	}
	// The newest release must stay whole while the next is being written.
	if limit, limited := settings.Limit("retention.bytes"); limited && limit < 2*value.Size() {
		return fmt.Errorf("topic %s keeps %d bytes, too few for two releases of %d; raise that with: %s",
			t.config.Name, limit, value.Size(), t.alterCommand("retention.bytes", 4*value.Size()))
	}
	t.fits = value.Size()
	return nil
}

func (t *Topic) alterCommand(settings string, last int64) string {
	return t.client.AlterCommand(t.config.Name, fmt.Sprintf("%s=%d", settings, last))
}
