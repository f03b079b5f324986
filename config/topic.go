package config

import (
	"cmp"
	"context"

	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
	"github.com/fedstreamer/streamer/sources/registry"
)

func topicSettings(r *releaseItem, path valueType[string]) []*setting {
	return []*setting{
		scalar("name", &r.Topic, topicName, "The Kafka topic to release to, created if needed.").mandatory(),
		scalar("records", &r.Records, choice("releases", "rows"), "What a record holds: a whole release, or [one row](results.md#a-topic-of-rows) of a query's results under a key of its own.").withDefault("releases"),
		scalar("format", &r.Format, choice("arrow", "json", "avro"), "The format of its records. `avro` is for rows, and needs a registry.").implying("`arrow`, or `json` for rows"),
		scalar("partitions", &r.Partitions, partitionCount, "For rows: how many partitions the topic gets if Streamer creates it.").implying("`1`"),
		optionalSection("registry", &r.Registry, "For `avro`: the Schema Registry, if it is not that of `source.registry`. The subject is `<name>-value`.", func(s *registrySection) []*setting {
			return s.reachSettings(path)
		}),
	}
}

func (r releaseItem) writesRows() bool { return r.Records == "rows" }

// completeTopic checks the settings of an item's topic against each other, and against the pipeline.
func (c *Config) completeTopic(r *releaseItem) error {
	key := r.item + ".topic"
	switch {
	case r.Topic == "":
		return nil
	case r.writesRows():
		r.Format = cmp.Or(r.Format, "json")
		return c.checkRowTopic(key, r)
	case r.Format == "avro":
		return c.Errorf(key+".format", "avro needs records: rows")
	case r.Partitions != 0:
		return c.Errorf(key+".partitions", "needs records: rows, since whole releases all go to partition 0")
	case r.Registry != nil:
		return c.Errorf(key+".registry", "needs records: rows and format: avro")
	}
	r.Format = cmp.Or(r.Format, "arrow")
	return nil
}

func (c *Config) checkRowTopic(key string, r *releaseItem) error {
	switch {
	case c.analytics == nil:
		return c.Errorf(key+".records", "rows are the results of queries, and there are none; remove it")
	case r.Topic == c.name+".model":
		return c.Errorf(key+".name", "%s is where devices and the gateway read whole releases; give the rows another topic", r.Topic)
	case c.rounds.AmendFor > 0 && (r.Every.Count > 1 || r.Every.Duration > 0):
		return c.Errorf(r.item+".every", "would skip amendments, and leave a window's old rows as the last of their keys; remove it, or rounds.amend_for")
	case r.Format != "avro" && r.Registry != nil:
		return c.Errorf(key+".registry", "needs format: avro")
	case r.Registry != nil:
		return c.checkRegistryLogin(key+".registry", r.Registry)
	case r.Format == "avro" && c.registry == nil:
		return c.Errorf(key+".format", "avro needs a Schema Registry; add registry: {url: …} beside it")
	default:
		return nil
	}
}

// registryOf gives the registry of an item whose format is avro.
func (c *Config) registryOf(r releaseItem) (*registry.Client, error) {
	if r.Registry == nil {
		return c.openRegistry("source.registry", c.registry)
	}
	return c.openRegistry(r.item+".topic.registry", r.Registry)
}

// checkReleaseRegistries reads the files that they name.
func (c *Config) checkReleaseRegistries() error {
	for _, r := range c.releases {
		if r.Registry == nil {
			continue
		}
		if _, err := c.registryOf(r); err != nil {
			return err
		}
	}
	return nil
}

// RegistryFor gives the registry that has the schemas of a topic's records: that of the
// release which writes it in Avro, or else source.registry, or nil. It connects to nothing.
func (c *Config) RegistryFor(topic string) (registry.Registry, error) {
	for _, r := range c.releases {
		if r.Topic == topic && r.Registry != nil {
			return c.registryOf(r)
		}
	}
	reach, _, err := c.Schemas()
	return reach, err
}

func (c *Connection) topicSink(ctx context.Context, r releaseItem, model schemas.Model) (_ sinks.ReleaseManager, err error) {
	if !r.writesRows() {
		return sinks.NewTopic(ctx, sinks.TopicConfig{
			Cluster: c.Cluster, Name: r.Topic, Format: r.Format, RetentionBytes: retentionFor(model), Logger: c.logger,
		})
	}
	rows := sinks.RowTopicConfig{Cluster: c.Cluster, Name: r.Topic, Format: r.Format, Partitions: r.Partitions, Logger: c.logger}
	if r.Format == "avro" {
		if rows.Registry, err = c.config.registryOf(r); err != nil {
			return nil, err
		}
	}
	return sinks.NewRowTopic(ctx, rows)
}
