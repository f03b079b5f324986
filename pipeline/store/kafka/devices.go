package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync/atomic"

	"github.com/fedstreamer/streamer/internal/format/plan"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/kafka/releases"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/sources"
)

// Devices are the stores through which a pipeline directs its devices: the topics
// <Name>.checkins and <Name>.tasks, and perhaps <Name>.evaluations.
type Devices struct {
	CheckIns sources.Source
	Plans    store.Plans
	// Reports is nil unless it was asked for.
	Reports sources.Source

	closers []io.Closer
}

// OpenDevices creates the topics that are missing.
func OpenDevices(ctx context.Context, config Config, withReports bool) (*Devices, error) {
	client, err := kafka.Dial(ctx, config.Cluster)
	if err != nil {
		return nil, err
	}
	d := &Devices{closers: []io.Closer{client}}
	if err := d.open(ctx, client, config, withReports); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func (d *Devices) open(ctx context.Context, client *kafka.Client, config Config, withReports bool) (err error) {
	logger := cmp.Or(config.Logger, slog.Default())
	plans := &topicPlans{writer: releases.Writer{Client: client, Topic: config.Name + plan.TasksTopic}}
	if err := ensureTopic(ctx, client, plans.topic(), logger); err != nil {
		return err
	}
	if err := plans.checkOwn(ctx); err != nil {
		return err
	}
	d.Plans = plans
	// A term reads only the check-ins that come after it began.
	checkIns := kafka.Topic{Name: config.Name + plan.CheckInsTopic, Config: map[string]string{"retention.ms": "3600000", "segment.bytes": "16777216"}}
	if d.CheckIns, err = d.openSource(ctx, client, config, checkIns, logger); err != nil || !withReports {
		return err
	}
	d.Reports, err = d.openSource(ctx, client, config, kafka.Topic{Name: config.Name + plan.ReportsTopic}, logger)
	return err
}

func (d *Devices) openSource(ctx context.Context, client *kafka.Client, config Config, topic kafka.Topic, logger *slog.Logger) (sources.Source, error) {
	if err := ensureTopic(ctx, client, topic, logger); err != nil {
		return nil, err
	}
	source, err := sources.NewKafka(ctx, sources.KafkaConfig{Cluster: config.Cluster, Topics: []string{topic.Name}, Partitions: 1})
	if err != nil {
		return nil, err
	}
	d.closers = append(d.closers, source)
	return source, nil
}

// HasPublished reports whether this process has written a plan.
func (d *Devices) HasPublished() bool { return d.Plans.(*topicPlans).published.Load() }

// Close drops the connections.
func (d *Devices) Close() (err error) {
	for _, closer := range d.closers {
		err = errors.Join(err, closer.Close())
	}
	return err
}

// topicPlans writes plans as a topic of releases, whose readers find the highest version.
type topicPlans struct {
	writer    releases.Writer
	published atomic.Bool
}

// topic is retained by size alone, so its newest plan stays however long it idles.
func (p *topicPlans) topic() kafka.Topic {
	return kafka.Topic{Name: p.writer.Topic, Config: map[string]string{"retention.ms": "-1", "retention.bytes": "67108864", "segment.bytes": "16777216"}}
}

// checkOwn refuses a topic that somebody else has under the same name.
func (p *topicPlans) checkOwn(ctx context.Context) error {
	_, err := p.writer.Client.LastValue(ctx, p.writer.Topic, 0, func(value kafka.Value) error {
		if _, err := plan.Read(value.Data); err != nil {
			return fmt.Errorf("topic %s: %w", p.writer.Topic, err)
		}
		return nil
	})
	return err
}

func (p *topicPlans) Publish(ctx context.Context, version int64, data []byte) error {
	value, err := kafka.Measure(func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
	if err != nil {
		return err
	}
	defer value.Free()
	p.published.Store(true)
	return p.withTopic(ctx, func() error { return p.writer.Append(ctx, version, value) })
}

func (p *topicPlans) Highest(ctx context.Context) (version int64, found bool, err error) {
	err = p.withTopic(ctx, func() (err error) {
		version, found, err = p.writer.Highest(ctx)
		return err
	})
	return version, found, err
}

// withTopic makes the topic again if somebody has deleted it.
func (p *topicPlans) withTopic(ctx context.Context, use func() error) error {
	if err := use(); !errors.Is(err, kafka.ErrNoTopic) {
		return err
	}
	if err := p.writer.Client.EnsureTopic(ctx, p.topic()); err != nil {
		return err
	}
	return use()
}
