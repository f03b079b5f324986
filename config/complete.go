package config

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/internal/kafka/connect"
	"github.com/fedstreamer/streamer/internal/system/paths"
	"github.com/fedstreamer/streamer/pipeline/rounds"
)

// complete fills in the defaults that depend on other settings, and checks the
// settings against each other.
func (c *Config) complete() error {
	for _, step := range []func() error{
		c.completeFiles, c.completeKafka, c.completeState, c.completePrivacy, c.completeAnalytics, c.checkArithmetic,
		c.completeXLA, c.completeReleases, c.completeGateway, c.completeHTTP,
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

const exchangeRole = "a topic between the coordinator and its workers"

// ownTopics maps the topics that the pipeline writes for itself to their roles.
func (c *Config) ownTopics() map[string]string {
	own := map[string]string{
		c.name + ".ledger":  "the pipeline's ledger",
		c.name + ".rejects": "the pipeline's rejects topic",
		c.name + ".state":   "the pipeline's state topic",
	}
	if c.executor.Distributed {
		for _, suffix := range []string{".briefs", ".orders", ".reports"} {
			own[c.name+suffix] = exchangeRole
		}
	}
	return own
}

func (c *Config) completeKafka() error {
	k := &c.kafka
	if len(k.Brokers) > 0 {
		// Each item was checked as it was read, and may hold several addresses.
		k.Brokers, _ = connect.ParseBrokers(strings.Join(k.Brokers, ","))
	}
	if k.Embedded() && (k.TLS != nil || k.SASL != nil) {
		return c.Errorf("source.kafka.brokers", "is required with tls or sasl, since the embedded broker has neither")
	}
	key := "source.kafka.topics"
	switch {
	case k.topic != "" && k.Topics != nil:
		return c.Errorf(key, "cannot be used with topic; keep one of the two")
	case k.topic != "":
		k.Topics, key = []string{k.topic}, "source.kafka.topic"
	case k.Topics == nil:
		k.Topics = []string{c.name + ".updates"}
	case len(k.Topics) == 0:
		return c.Errorf(key, "is empty; list a topic, or leave the key out for %s.updates", c.name)
	}
	taken := c.ownTopics()
	for _, topic := range k.Topics {
		if role, ok := taken[topic]; ok {
			return c.Errorf(key, "%s is already %s", topic, role)
		}
		taken[topic] = "in the list"
	}
	return nil
}

func (c *Config) completeState() error {
	if c.state.Dir == "" {
		c.state.Dir = filepath.Join(c.dir, ".streamer", c.name)
	}
	if c.kafka.Embedded() && paths.Within(c.state.Dir, c.kafka.Data) {
		return c.Errorf("state.dir", "holds the embedded broker's data (source.kafka.data), which must outlive it; give each its own folder")
	}
	if c.state.Every == 0 {
		return c.Errorf("state.every", "must be above zero; 1ms saves after every round")
	}
	if c.state.FailoverTimeout < time.Second {
		return c.Errorf("state.failover_timeout", "must be at least 1s")
	}
	return nil
}

func (c *Config) checkArithmetic() error {
	if c.analytics != nil {
		return nil
	}
	if err := c.rounds.Check(); err != nil {
		return c.locate(err)
	}
	rule, err := training.New(c.training)
	if err != nil {
		return c.locate(err)
	}
	err = rule.CheckRounds(c.rounds.Min, c.rounds.Goal, c.rounds.Mode == rounds.Async)
	if err == nil && c.executor.Distributed {
		err = rule.CheckDivisible()
	}
	return c.locate(err)
}

func (c *Config) completeReleases() error {
	if len(c.releases) == 0 {
		return c.Errorf("release", "needs at least one item, such as `- log: {}`")
	}
	topics := c.ownTopics()
	for _, topic := range c.kafka.Topics {
		topics[topic] = "a topic that the pipeline reads updates from"
	}
	places := map[string]string{
		filepath.Join(c.dir, filepath.Base(c.file)): "this config file",
		c.initialModel: "model.init",
		c.state.Dir:    "state.dir",
		c.kafka.Data:   "source.kafka.data",
	}
	unplaced := map[string]string{}
	for i := range c.releases {
		r, item := &c.releases[i], fmt.Sprintf("release[%d]", i)
		present := r.sinks()
		switch {
		case len(present) == 0:
			return c.Errorf(item, "names no sink; add topic, csv, safetensors, tensorboard, saved_model, parquet, arrow, json, log or memory")
		case len(present) > 1:
			return c.Errorf(item, `has both %s and %s; start each sink's item with "- "`, present[0].kind, present[1].kind)
		case r.Topic != nil && topics[r.Topic.Name] == exchangeRole:
			return c.Errorf(item+".topic.name", "%s is already %s", r.Topic.Name, exchangeRole)
		case r.Only != nil && len(r.Only) == 0:
			return c.Errorf(item+".only", "is empty, so nothing would be released; list a pattern or leave the key out")
		}
		sink, taken := present[0], places
		key, target := join(item, sink.key), paths.Shorten(c.dir, sink.target)
		switch {
		case r.Topic != nil:
			taken, target = topics, sink.target
		case sink.target == "":
			taken, target = unplaced, r.operators()
			sink.target = sink.kind + target
		}
		r.Name = strings.TrimSpace(sink.kind + " " + target)
		if role, ok := taken[sink.target]; ok {
			return c.Errorf(key, "%s is already %s", r.Name, role)
		}
		taken[sink.target] = fmt.Sprintf("used by %s (%s)", item, c.origins[item])
	}
	return nil
}

// sinkChoice is a release's kind of sink, and the key and value that place it.
type sinkChoice struct{ kind, key, target string }

func (r releaseItem) sinks() (present []sinkChoice) {
	if r.Topic != nil {
		present = append(present, sinkChoice{"topic", "topic.name", r.Topic.Name})
	}
	if r.CSV != nil {
		present = append(present, sinkChoice{"csv", "csv.path", r.CSV.Path})
	}
	for kind, folder := range map[string]*folderSink{
		"safetensors": r.Safetensors, "tensorboard": r.TensorBoard, "saved_model": r.SavedModel, "parquet": r.Parquet, "arrow": r.Arrow, "json": r.JSON,
	} {
		if folder != nil {
			present = append(present, sinkChoice{kind, kind + ".dir", folder.Dir})
		}
	}
	for kind, bare := range map[string]*struct{}{"log": r.Log, "memory": r.Memory} {
		if bare != nil {
			present = append(present, sinkChoice{kind: kind, key: kind})
		}
	}
	slices.SortFunc(present, func(a, b sinkChoice) int { return strings.Compare(a.kind, b.kind) })
	return present
}

// operators tells apart releases whose sinks have no path or topic.
func (r releaseItem) operators() string {
	var parts []string
	if r.Only != nil {
		parts = append(parts, "only "+strings.Join(r.Only, ","))
	}
	if r.After > 0 {
		parts = append(parts, fmt.Sprint("after ", r.After))
	}
	if r.Every.Count > 0 {
		parts = append(parts, fmt.Sprint("every ", r.Every.Count))
	}
	if r.Every.Duration > 0 {
		parts = append(parts, fmt.Sprint("every ", r.Every.Duration))
	}
	return strings.Join(parts, " ")
}

// Path gives the file or folder that a release writes, and its key within the
// release. Both are empty for other sinks.
func (r releaseItem) Path() (key, path string) {
	if sink := r.sinks()[0]; r.Topic == nil && sink.target != "" {
		return sink.key, sink.target
	}
	return "", ""
}
