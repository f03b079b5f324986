package config

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/system/paths"
	"github.com/fedstreamer/streamer/pipeline/rounds"
)

// complete fills in the defaults that depend on other settings, and checks the
// settings against each other.
func (c *Config) complete() error {
	for _, step := range []func() error{
		c.completeFiles, c.completeRegistry, c.completeKafka, c.completeState, c.completePrivacy, c.completeAnalytics, c.checkArithmetic, c.completeDevices,
		c.completeNoise, c.completeXLA, c.completeReleases, c.completeSecure, c.completeGateway, c.completeHTTP,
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
	for suffix, role := range c.deviceTopics() {
		own[c.name+suffix] = role
	}
	if c.secure != nil {
		own[c.name+".answers"] = "the topic of the helper's answers"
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
		k.Brokers, _ = kafka.ParseBrokers(strings.Join(k.Brokers, ","))
	}
	if k.Embedded() && (k.TLS != nil || k.SASL != nil) {
		return c.Errorf("source.kafka.brokers", "is required with tls or sasl, since the embedded broker has neither")
	}
	if err := c.completeSASL(); err != nil {
		return err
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
	c.state.Dir = cmp.Or(c.state.Dir, filepath.Join(c.dir, ".streamer", c.name))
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
	for _, r := range c.allReleases() {
		item := r.item
		slices.Sort(r.kinds)
		switch {
		case len(r.kinds) == 0:
			return c.Errorf(item, "names no sink; add topic, csv, safetensors, huggingface, tensorboard, saved_model, parquet, arrow, json, log or memory")
		case len(r.kinds) > 1:
			return c.Errorf(item, `has both %s and %s; start each sink's item with "- "`, r.kinds[0], r.kinds[1])
		case topics[r.Topic] == exchangeRole:
			return c.Errorf(item+".topic.name", "%s is already %s", r.Topic, exchangeRole)
		case r.Only != nil && len(r.Only) == 0:
			return c.Errorf(item+".only", "is empty, so nothing would be released; list a pattern or leave the key out")
		}
		r.Sink = r.kinds[0]
		taken, place, shown := places, r.Path, paths.Shorten(c.dir, r.Path)
		switch {
		case r.Topic != "":
			taken, place, shown = topics, r.Topic, r.Topic
		case r.Path == "":
			taken, place, shown = unplaced, r.list()+r.Sink+r.operators(), r.operators()
		}
		r.Name = strings.TrimSpace(r.Sink + " " + shown)
		if r.Path == "" && r.Topic == "" && r.list() != "" {
			r.Name += " of " + r.list()
		}
		if err := cmp.Or(c.checkSideRelease(r), c.completeTopic(r)); err != nil {
			return err
		}
		if role, ok := taken[place]; ok {
			return c.Errorf(join(item, r.key()), "%s is already %s", r.Name, role)
		}
		taken[place] = fmt.Sprintf("used by %s (%s)", item, c.origins[item])
	}
	return nil
}

// allReleases lists the items of every list of releases, each with its key.
func (c *Config) allReleases() (all []*releaseItem) {
	for _, list := range []struct {
		key   string
		items []releaseItem
	}{{"release", c.releases}, {"evaluation.release", c.evaluationReleases}, {"promote.release", c.stableReleases}} {
		for i := range list.items {
			if list.items[i].item == "" {
				list.items[i].item = fmt.Sprintf("%s[%d]", list.key, i)
			}
			all = append(all, &list.items[i])
		}
	}
	return all
}

// list is the section that has the item's list, or empty for the rounds' own.
func (r releaseItem) list() string {
	if section, _, nested := strings.Cut(r.item, "."); nested {
		return section
	}
	return ""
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
