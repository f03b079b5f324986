package config

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/internal/format/plan"
	kafkaclient "github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/system/wait"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/pipeline/store/kafka"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
	"github.com/fedstreamer/streamer/sources"
)

// openDirection gives a pipeline all that it needs to direct devices.
func (p *Pipeline) openDirection(ctx context.Context) (err error) {
	c, parts := p.config, &p.Config
	parts.Devices = c.devices
	if parts.EvaluationOutputs, err = p.outputs(ctx, c.evaluationReleases, nil); err != nil {
		return err
	}
	if parts.StableOutputs, err = p.outputs(ctx, c.stableReleases, parts.Model); err != nil {
		return err
	}
	if p.plans, err = p.deviceStores(ctx, plan.CheckInsTopic); err != nil {
		return err
	}
	if p.plans != nil {
		parts.CheckIns, parts.Plans, parts.Reports = p.plans.CheckIns, p.plans.Plans, p.plans.Reports
	}
	if stable := p.stableTopic(parts.Model); stable != nil {
		parts.StableOutputs = append(parts.StableOutputs, pipeline.Output{Name: "topic " + stable.config.Name, Manager: stable})
	}
	return nil
}

// stableTopic is nil if the pipeline can have none.
func (c *Connection) stableTopic(model schemas.Model) *lazyTopic {
	name := c.config.stableTopic()
	if name == "" {
		return nil
	}
	stable := &lazyTopic{config: sinks.TopicConfig{Cluster: c.Cluster, Name: name, RetentionBytes: retentionFor(model), Logger: c.logger}}
	if at := slices.IndexFunc(c.config.releases, func(r releaseItem) bool { return r.Topic == c.config.modelTopic() }); at >= 0 {
		stable.config.Format = c.config.releases[at].Format
	}
	c.onClose(stable.close)
	return stable
}

func (c *Config) stableTopic() string {
	if name := c.name + plan.StableTopic; !c.readsFiles() && c.analytics == nil && !c.usesTopic(name) {
		return name
	}
	return ""
}

// deviceStores gives nil if devices cannot check in. Only a config that directs them
// fails for that, since any other may be from before its cluster had to allow the topics.
// The caller reads the topic whose name has that end.
func (c *Connection) deviceStores(ctx context.Context, reads string) (*kafka.Devices, error) {
	config := c.config
	taken := slices.ContainsFunc([]string{plan.CheckInsTopic, plan.TasksTopic}, func(end string) bool { return config.usesTopic(config.name + end) })
	if config.readsFiles() || config.analytics != nil || taken {
		return nil, nil
	}
	opened, err := kafka.OpenDevices(ctx, c.storesConfig(), config.devices.Evaluation != nil)
	if err == nil {
		c.onClose(opened.Close)
		err = c.checkReadable(ctx, config.name+reads)
	}
	switch {
	case err == nil:
		return opened, nil
	case config.directs() || ctx.Err() != nil || errors.Is(err, kafkaclient.ErrUnavailable):
		return nil, err
	default:
		c.logger.Info("devices cannot check in, though they can send updates", "cause", err)
		return nil, nil
	}
}

// checkReadable finds out now that a topic may be described but not read.
func (c *Connection) checkReadable(ctx context.Context, topic string) error {
	client, err := kafkaclient.Dial(ctx, c.Cluster)
	if err != nil {
		return err
	}
	defer client.Close()
	bounds, err := client.Bounds(ctx, topic)
	if err != nil {
		return err
	}
	batch, err := client.Fetch(ctx, kafkaclient.FetchRequest{Topic: topic, Offset: bounds[0].End, MaxBytes: 1})
	if err == nil {
		batch.Release()
	}
	return err
}

// openReports lets a replay check evaluations, if their topic is there.
func (p *Past) openReports(ctx context.Context) error {
	if p.config.devices.Evaluation == nil {
		return nil
	}
	reports, err := sources.NewKafka(ctx, sources.KafkaConfig{Cluster: p.Cluster, Topics: []string{p.config.name + plan.ReportsTopic}, ReadOnly: true})
	if errors.Is(err, kafkaclient.ErrNoTopic) {
		return nil
	} else if err != nil {
		return err
	}
	p.onClose(reports.Close)
	p.Config.Reports = reports
	return nil
}

// hearWithin is longer than a client on Kafka pauses between two looks at a quick pipeline's plan.
const hearWithin = 2 * time.Second

// letDevicesHear keeps the embedded broker up after a stop, until gateways and clients have read the last plan.
func (p *Pipeline) letDevicesHear(ctx context.Context) {
	if stop := p.config.devices.Stop; p.embedded && p.plans != nil && p.plans.HasPublished() && (stop.Rounds > 0 || stop.Metric != "") {
		// An interruption ends the wait, as it should.
		_ = wait.For(ctx, hearWithin)
	}
}
