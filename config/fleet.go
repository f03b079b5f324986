package config

import (
	"fmt"

	"github.com/fedstreamer/streamer/executor/training"
)

func (c *Config) completeFleet() error {
	if !c.executor.Distributed {
		return nil
	}
	rule, err := training.New(c.training)
	if err == nil {
		err = rule.CheckDivisible()
	}
	if err != nil {
		return c.locate(err)
	}
	const taken = "%s is already a topic between the coordinator and its workers"
	exchange := map[string]bool{c.name + ".briefs": true, c.name + ".orders": true, c.name + ".reports": true}
	key := "source.kafka.topics"
	if c.kafka.topic != "" {
		key = "source.kafka.topic"
	}
	for _, topic := range c.kafka.Topics {
		if exchange[topic] {
			return c.Errorf(key, taken, topic)
		}
	}
	for i, release := range c.releases {
		if release.Topic != nil && exchange[release.Topic.Name] {
			return c.Errorf(fmt.Sprintf("release[%d].topic.name", i), taken, release.Topic.Name)
		}
	}
	return nil
}
