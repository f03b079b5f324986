package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	kafkago "github.com/segmentio/kafka-go"
)

// AlterTopic gives a topic those settings that it lacks, and waits until the cluster shows them.
// It treats refused settings as EnsureTopic does.
func (c *Client) AlterTopic(ctx context.Context, topic Topic) error {
	_, err := withAcceptedSettings(ctx, topic, func(topic Topic) error { return c.alterTopic(ctx, topic.Name, topic.Config) })
	return err
}

func (c *Client) alterTopic(ctx context.Context, topic string, wanted Settings) error {
	resource := kafkago.IncrementalAlterConfigsRequestResource{ResourceType: kafkago.ResourceTypeTopic, ResourceName: topic}
	var spelled []string
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		resource.Configs = append(resource.Configs, kafkago.IncrementalAlterConfigsRequestConfig{Name: name, Value: wanted[name], ConfigOperation: kafkago.ConfigOperationSet})
		spelled = append(spelled, name+"="+wanted[name])
	}
	_, err := retryFor(ctx, createTimeout, isPassing, func() (any, error) {
		held, err := c.TopicConfig(ctx, topic)
		lacks := func(setting kafkago.IncrementalAlterConfigsRequestConfig) bool {
			return held[setting.Name] != setting.Value
		}
		if err != nil || !slices.ContainsFunc(resource.Configs, lacks) {
			return nil, err
		}
		request := &kafkago.IncrementalAlterConfigsRequest{Resources: []kafkago.IncrementalAlterConfigsRequestResource{resource}}
		answer, err := c.admin(anyBroker).IncrementalAlterConfigs(ctx, request)
		if err != nil {
			return nil, errors.Unwrap(err)
		}
		for _, altered := range answer.Resources {
			if altered.Error != nil {
				return nil, asRefusal(altered.Error)
			}
		}
		return nil, unavailable("the new settings have not taken effect")
	})
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("cannot change the settings of topic %s (%w): run %s", topic, err, c.AlterCommand(topic, strings.Join(spelled, ",")))
	}
	return err
}
