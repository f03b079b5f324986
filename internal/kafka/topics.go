package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/createtopics"
	"github.com/segmentio/kafka-go/protocol/describeconfigs"
)

// createTimeout is how long a cluster gets to make a topic and elect its leaders.
const createTimeout = 15 * time.Second

// Topic describes a topic to create.
type Topic struct {
	Name string
	// Partitions is 1 if unset.
	Partitions int
	Config     map[string]string
}

var topicName = regexp.MustCompile(`^[a-zA-Z0-9._-]{1,249}$`)

// CheckTopicName tells whether Kafka allows a name.
func CheckTopicName(name string) error {
	if !topicName.MatchString(name) || name == "." || name == ".." {
		return fmt.Errorf("%.260q is not a topic name: use 1 to 249 letters, digits, dots, dashes and underscores", name)
	}
	return nil
}

// EnsureTopic creates a topic, with the broker's default replication, unless it
// exists. An existing topic is left as it is.
func (c *Client) EnsureTopic(ctx context.Context, topic Topic) error {
	err := retryBriefly(ctx, isPassing, func() error {
		_, err := c.lookUp(ctx, topic.Name)
		return err
	})
	if !errors.Is(err, ErrNoTopic) {
		return err
	}
	topic.Partitions = max(topic.Partitions, 1)
	err = retryBriefly(ctx, isPassing, func() error { return c.createTopic(ctx, topic) })
	if _, is := errors.AsType[*refusal](err); is && !isPassing(err) {
		return fmt.Errorf("topic %s does not exist and could not be created (%w); create it with: %s", topic.Name, err, c.createCommand(topic))
	}
	if err != nil {
		return fmt.Errorf("creating topic %s: %w", topic.Name, err)
	}
	return retryFor(ctx, createTimeout, isPassingOrNew, func() error {
		_, err := c.bounds(ctx, topic.Name)
		return err
	})
}

func (c *Client) createTopic(ctx context.Context, topic Topic) error {
	wanted := createtopics.RequestTopic{Name: topic.Name, NumPartitions: int32(topic.Partitions), ReplicationFactor: -1}
	for name, value := range topic.Config {
		wanted.Configs = append(wanted.Configs, createtopics.RequestConfig{Name: name, Value: value})
	}
	cluster, err := c.metadata(ctx)
	if err != nil {
		return err
	}
	controller := anyBroker
	for _, broker := range cluster.Brokers {
		if broker.NodeID == cluster.ControllerID {
			controller = brokerAddress(broker.Host, broker.Port)
		}
	}
	request := &createtopics.Request{Topics: []createtopics.RequestTopic{wanted}, TimeoutMs: milliseconds(createTimeout)}
	answer, err := call[*createtopics.Response](ctx, c, controller, request, stallTimeout)
	if err != nil {
		return err
	}
	for _, result := range answer.Topics {
		if err := refused(result.ErrorCode, result.ErrorMessage); !errors.Is(err, kafkago.TopicAlreadyExists) {
			return err
		}
	}
	return nil
}

func (c *Client) createCommand(topic Topic) string {
	var command strings.Builder
	fmt.Fprintf(&command, "kafka-topics.sh --bootstrap-server %s --create --topic %s --partitions %d", c.config.Brokers[0], topic.Name, topic.Partitions)
	for _, name := range slices.Sorted(maps.Keys(topic.Config)) {
		fmt.Fprintf(&command, " --config %s=%s", name, topic.Config[name])
	}
	return command.String()
}

// TopicConfig gives a topic's settings, defaults included.
func (c *Client) TopicConfig(ctx context.Context, topic string) (map[string]string, error) {
	const topicResource = 2
	request := &describeconfigs.Request{Resources: []describeconfigs.RequestResource{{ResourceType: topicResource, ResourceName: topic}}}
	config := map[string]string{}
	err := retryBriefly(ctx, c.passingFor(topic), func() error {
		if _, err := c.lookUp(ctx, topic); err != nil {
			return err
		}
		answer, err := call[*describeconfigs.Response](ctx, c, anyBroker, request, stallTimeout)
		if err != nil {
			return err
		}
		for _, resource := range answer.Resources {
			if err := refused(resource.ErrorCode, resource.ErrorMessage); err != nil {
				return fmt.Errorf("reading the settings of topic %s: %w", topic, err)
			}
			for _, entry := range resource.ConfigEntries {
				config[entry.ConfigName] = entry.ConfigValue
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return config, nil
}

// Partitions lists a topic's partitions as they are now, in order. A missing
// topic gives ErrNoTopic and is not created.
func (c *Client) Partitions(ctx context.Context, topic string) ([]int32, error) {
	var partitions []int32
	err := retryBriefly(ctx, c.passingFor(topic), func() error {
		leaders, err := c.lookUp(ctx, topic)
		for index := range leaders {
			partitions = append(partitions, int32(index))
		}
		return err
	})
	return partitions, err
}
