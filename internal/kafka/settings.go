package kafka

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/segmentio/kafka-go/protocol/metadata"
)

// Needs says what a topic's user relies on. The zero value needs only that the
// topic is not compacted.
type Needs struct {
	// Lasting refuses any retention limit.
	Lasting bool
	// MayCompact leaves compaction to the caller.
	MayCompact bool
	// BrokerTime says that timestamps matter even if the topic has no retention.ms.
	BrokerTime bool
	// OwnTime says that the topic's writer chooses timestamps that suit its retention.
	OwnTime bool
	// Retention is how long a record must stay.
	Retention time.Duration
}

// Settings are a topic's settings by name. They are nil if they are unknown.
type Settings map[string]string

// Compacted reports whether the broker keeps only the last record of each key.
func (s Settings) Compacted() bool { return strings.Contains(s["cleanup.policy"], "compact") }

// Limit gives a retention setting, unless it is unlimited or unknown.
func (s Settings) Limit(name string) (limit int64, limited bool) {
	limit, err := strconv.ParseInt(s[name], 10, 64)
	return limit, err == nil && limit >= 0 && s["cleanup.policy"] != "compact"
}

// CheckTopic refuses a topic whose settings lose records, and warns of those that
// risk it. A cluster that does not tell the settings only gets a warning.
func (c *Client) CheckTopic(ctx context.Context, topic string, needs Needs, logger *slog.Logger) (Settings, error) {
	logger = logger.With("topic", topic)
	if c.lacksReplicas(ctx, topic) {
		logger.WarnContext(ctx, "the topic has one replica on a cluster of several brokers, so the loss of one broker loses records",
			"fix", "add replicas with kafka-reassign-partitions.sh, and raise default.replication.factor for new topics")
	}
	settings, err := c.TopicConfig(ctx, topic)
	if err != nil {
		if ctx.Err() == nil {
			logger.WarnContext(ctx, "cannot check that the topic's settings keep its records", "error", err, "fix", "allow DescribeConfigs on the topic")
		}
		return nil, ctx.Err()
	}
	if err := c.refuseLoss(topic, settings, needs); err != nil {
		return nil, err
	}
	retention, expires := settings.Limit("retention.ms")
	if settings[timestampType] == "CreateTime" && !needs.OwnTime && (expires || needs.BrokerTime) {
		logger.WarnContext(ctx, "the topic has its producers' timestamps, so one wrong clock can have records deleted early or read out of turn",
			"fix", c.AlterCommand(topic, timestampType+"="+brokerTime))
	}
	if settings["unclean.leader.election.enable"] == "true" {
		logger.WarnContext(ctx, "the topic allows unclean leader election, which can lose acknowledged records",
			"fix", c.AlterCommand(topic, "unclean.leader.election.enable=false"))
	}
	if expires && retention < needs.Retention.Milliseconds() {
		logger.WarnContext(ctx, "the topic's retention is shorter than a round or a window with its grace, so records may be deleted before they count",
			"retention.ms", retention, "needed", needs.Retention,
			"fix", c.AlterCommand(topic, fmt.Sprint("retention.ms=", 2*needs.Retention.Milliseconds())))
	}
	return settings, nil
}

func (c *Client) refuseLoss(topic string, settings Settings, needs Needs) error {
	var lossy []string
	if settings.Compacted() && !needs.MayCompact {
		lossy = append(lossy, "cleanup.policy="+settings["cleanup.policy"])
	}
	remedy := "cleanup.policy=delete"
	if needs.Lasting {
		remedy += ",retention.ms=-1,retention.bytes=-1"
		for _, name := range []string{"retention.ms", "retention.bytes"} {
			if _, limited := settings.Limit(name); limited {
				lossy = append(lossy, name+"="+settings[name])
			}
		}
	}
	if len(lossy) == 0 {
		return nil
	}
	return fmt.Errorf("topic %s would lose records with %s: run %s", topic, strings.Join(lossy, " and "), c.AlterCommand(topic, remedy))
}

// lacksReplicas is false if the cluster does not answer, which the caller's next request shows.
func (c *Client) lacksReplicas(ctx context.Context, topic string) bool {
	answer, err := c.metadata(ctx, topic)
	if err != nil || len(answer.Brokers) < 2 {
		return false
	}
	return slices.ContainsFunc(answer.Topics[0].Partitions, func(p metadata.ResponsePartition) bool { return len(p.ReplicaNodes) == 1 })
}

// AlterCommand is the command that gives a topic some settings, written as a=1,b=2.
func (c *Client) AlterCommand(topic, settings string) string {
	return fmt.Sprintf("kafka-configs.sh --bootstrap-server %s --alter --topic %s --add-config %s", c.config.Brokers[0], topic, settings)
}
