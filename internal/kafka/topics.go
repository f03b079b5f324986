package kafka

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"regexp"
	"slices"
	"strings"
	"time"

	kafkago "github.com/segmentio/kafka-go"
)

// createTimeout is how long a cluster gets to make a topic and elect its leaders.
const createTimeout = 15 * time.Second

const timestampType, brokerTime = "message.timestamp.type", "LogAppendTime"

// usualReplicas is asked for where a cluster refuses its own default.
const usualReplicas = 3

// DefaultPartitions is how many partitions a new topic of updates gets.
const DefaultPartitions = 4

// Topic describes a topic to create.
type Topic struct {
	Name string
	// Partitions is 1 if unset.
	Partitions int
	// Config overrides the defaults, which are no compaction and the broker's timestamps.
	// With its producers' timestamps, one wrong clock could have a segment deleted at once.
	Config map[string]string
	// Logger hears of settings that the cluster refuses. It defaults to slog.Default.
	Logger *slog.Logger
}

var topicName = regexp.MustCompile(`^[a-zA-Z0-9._-]{1,249}$`)

var errTopicName = errors.New("is not a Kafka topic name, which holds 1 to 249 of a-z, A-Z, 0-9, '.', '_' and '-'")

// CheckTopicName tells whether Kafka allows a name. Its error wraps the words that follow the name.
func CheckTopicName(name string) error {
	if !topicName.MatchString(name) || name == "." || name == ".." {
		return fmt.Errorf("%.260q %w", name, errTopicName)
	}
	return nil
}

// EnsureTopic creates a topic, with the broker's default replication, unless it
// exists. An existing topic is left as it is. Of the settings that a cluster refuses,
// it does without those that keep no record safe, and fails for any other.
func (c *Client) EnsureTopic(ctx context.Context, topic Topic) error {
	_, err := retryBriefly(ctx, isPassing, func() ([]*leader, error) { return c.lookUp(ctx, topic.Name) })
	if !errors.Is(err, ErrNoTopic) {
		return err
	}
	config := map[string]string{"cleanup.policy": "delete", timestampType: brokerTime}
	maps.Copy(config, topic.Config)
	topic.Partitions, topic.Config = max(topic.Partitions, 1), config
	topic, err = withAcceptedSettings(ctx, topic, func(topic Topic) error {
		_, err := retryBriefly(ctx, isPassing, func() (any, error) { return nil, c.createTopic(ctx, topic) })
		return err
	})
	_, isRefusal := errors.AsType[*refusal](err)
	if isRefusal && !isPassing(err) || errors.Is(err, errors.ErrUnsupported) {
		return fmt.Errorf("topic %s does not exist and could not be created (%w); create it with: %s", topic.Name, err, c.createCommand(topic))
	}
	if err != nil {
		return fmt.Errorf("creating topic %s: %w", topic.Name, err)
	}
	_, err = retryFor(ctx, createTimeout, isPassingOrNew, func() (map[int32]Bounds, error) { return askLeaders(ctx, c, topic.Name, c.boundsAt) })
	return err
}

func (c *Client) createTopic(ctx context.Context, topic Topic) error {
	wanted := kafkago.TopicConfig{Topic: topic.Name, NumPartitions: topic.Partitions, ReplicationFactor: -1}
	for name, value := range topic.Config {
		wanted.ConfigEntries = append(wanted.ConfigEntries, kafkago.ConfigEntry{ConfigName: name, ConfigValue: value})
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
	err = c.requestTopic(ctx, controller, wanted)
	if refusesReplication(err) {
		// A cluster with brokers down refuses its default too, and must not get fewer replicas for that.
		wanted.ReplicationFactor = usualReplicas
		err = c.requestTopic(ctx, controller, wanted)
	}
	return err
}

// refusesReplication recognises a broker before Kafka 2.4, which has no default to ask for, and a policy against the default.
func refusesReplication(err error) bool {
	return errors.Is(err, kafkago.InvalidReplicationFactor) ||
		errors.Is(err, kafkago.PolicyViolation) && strings.Contains(strings.ToLower(err.Error()), "replication factor")
}

func (c *Client) requestTopic(ctx context.Context, controller string, wanted kafkago.TopicConfig) error {
	answer, err := c.admin(controller).CreateTopics(ctx, &kafkago.CreateTopicsRequest{Topics: []kafkago.TopicConfig{wanted}})
	if err != nil {
		return errors.Unwrap(err)
	}
	if err := answer.Errors[wanted.Topic]; !errors.Is(err, kafkago.TopicAlreadyExists) {
		return asRefusal(err)
	}
	return nil
}

// admin gives kafka-go's Client for one broker. Its calls wrap an error in their
// own names, which say nothing to a user, so callers unwrap it.
func (c *Client) admin(address string) *kafkago.Client {
	// CreateTopics gives the cluster half of the timeout.
	return &kafkago.Client{Addr: kafkago.TCP(c.config.Brokers...), Transport: roundTripper{c, address}, Timeout: 2 * createTimeout}
}

// roundTripper sends every request to its own address, which may be anyBroker.
type roundTripper struct {
	client  *Client
	address string
}

func (r roundTripper) RoundTrip(ctx context.Context, _ net.Addr, request kafkago.Request) (kafkago.Response, error) {
	return call[kafkago.Response](ctx, r.client, r.address, request, stallTimeout)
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
func (c *Client) TopicConfig(ctx context.Context, topic string) (Settings, error) {
	request := &kafkago.DescribeConfigsRequest{Resources: []kafkago.DescribeConfigRequestResource{{ResourceType: kafkago.ResourceTypeTopic, ResourceName: topic}}}
	return retryBriefly(ctx, c.passingFor(topic), func() (Settings, error) {
		if _, err := c.lookUp(ctx, topic); err != nil {
			return nil, err
		}
		answer, err := c.admin(anyBroker).DescribeConfigs(ctx, request)
		if err != nil {
			return nil, errors.Unwrap(err)
		}
		config := Settings{}
		for _, resource := range answer.Resources {
			if errors.Is(resource.Error, kafkago.Unknown) {
				// Services that do not describe topics answer so, and would each time.
				return nil, fmt.Errorf("the broker does not tell the settings of topic %s", topic)
			}
			if resource.Error != nil {
				return nil, fmt.Errorf("reading the settings of topic %s: %w", topic, asRefusal(resource.Error))
			}
			for _, entry := range resource.ConfigEntries {
				config[entry.ConfigName] = entry.ConfigValue
			}
		}
		return config, nil
	})
}

// Partitions lists a topic's partitions as they are now, in order. A missing
// topic gives ErrNoTopic and is not created.
func (c *Client) Partitions(ctx context.Context, topic string) (partitions []int32, err error) {
	leaders, err := retryBriefly(ctx, c.passingFor(topic), func() ([]*leader, error) { return c.lookUp(ctx, topic) })
	for _, head := range leaders {
		partitions = append(partitions, head.Index)
	}
	return partitions, err
}
