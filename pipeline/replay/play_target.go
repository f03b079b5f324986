package replay

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/pipeline/internal/played"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/pipeline/internal/topiclog"
	"github.com/fedstreamer/streamer/sources"
)

// targetSettings keep the records' own timestamps, by which retention would delete old ones
// at once, and take a record that its producer had compressed.
var targetSettings = kafka.Settings{"message.timestamp.type": "CreateTime", "retention.ms": "-1", "max.message.bytes": "68157440"}

// target is the topic that a play fills.
type target struct {
	client   *kafka.Client
	topic    string
	wasEmpty bool
	indexes  map[sources.Partition]int32
	// unsent has the messages that are held back, by partition, and sent counts those before.
	unsent [][]kafka.Message
	sent   []int64
}

// checkNotOwn refuses a topic that the pipeline reads.
func checkNotOwn(ctx context.Context, env *setup.Env, options PlayOptions) error {
	for _, part := range []any{env.Source, env.Reports, env.Ledger} {
		own, onKafka := kafka.AccessOf(part)
		if log, is := part.(*topiclog.Ledger); is {
			own, onKafka = kafka.Access{Client: log.Client, Topics: []string{log.Topic}}, true
		}
		if !onKafka || !slices.Contains(own.Topics, options.Topic) {
			continue
		}
		other, err := kafka.Dial(ctx, options.Cluster)
		if err != nil {
			return err
		}
		same, err := own.Client.SameCluster(ctx, other)
		if err := errors.Join(err, other.Close()); err != nil {
			return err
		}
		if same {
			return fmt.Errorf("topic %s on this cluster is the pipeline's own: name another topic or cluster", options.Topic)
		}
	}
	return nil
}

func openTarget(ctx context.Context, options PlayOptions, partitions []sources.Partition, logger *slog.Logger) (*target, error) {
	if err := kafka.CheckTopicName(options.Topic); err != nil {
		return nil, err
	}
	client, err := kafka.Dial(ctx, options.Cluster)
	if err != nil {
		return nil, err
	}
	t := &target{
		client: client, topic: options.Topic, indexes: map[sources.Partition]int32{},
		unsent: make([][]kafka.Message, len(partitions)), sent: make([]int64, len(partitions)),
	}
	for index, partition := range partitions {
		t.indexes[partition] = int32(index)
	}
	if err := t.prepare(ctx, partitions, logger); err != nil {
		return nil, errors.Join(err, client.Close())
	}
	return t, nil
}

func (t *target) prepare(ctx context.Context, partitions []sources.Partition, logger *slog.Logger) error {
	topic := kafka.Topic{Name: t.topic, Partitions: len(partitions), Config: targetSettings, Logger: logger}
	if err := t.client.EnsureTopic(ctx, topic); err != nil {
		return err
	}
	held, err := t.client.Bounds(ctx, t.topic)
	if err != nil {
		return err
	}
	t.wasEmpty = true
	for _, bounds := range held {
		t.wasEmpty = t.wasEmpty && bounds.End == 0
	}
	switch {
	case !t.wasEmpty && slices.ContainsFunc(partitions, func(p sources.Partition) bool { return p.Topic == t.topic }):
		return fmt.Errorf("topic %s has the name of the pipeline's own source and holds records, so it may be that source: play to a new topic", t.topic)
	case len(held) < len(partitions):
		return fmt.Errorf("topic %s has %d partitions, and the records come from %d: add partitions, or play to a new topic", t.topic, len(held), len(partitions))
	case !t.wasEmpty:
		logger.Warn("the topic has had records before, so it may not keep these records' timestamps, and its reader may cut other rounds than production", "topic", t.topic)
		return nil
	default:
		return t.client.AlterTopic(ctx, topic)
	}
}

// add holds a message back until the next flush. It gives its place in a topic that was empty.
func (t *target) add(from sources.Partition, message kafka.Message) (partition int32, offset int64) {
	index := t.indexes[from]
	t.unsent[index] = append(t.unsent[index], message)
	return index, t.sent[index] + int64(len(t.unsent[index])) - 1
}

// flush fails, if the offsets must be exact, on finding another writer's records.
func (t *target) flush(ctx context.Context, exact bool) error {
	const mostAtOnce = 16
	var group errgroup.Group
	group.SetLimit(mostAtOnce)
	for index, messages := range t.unsent {
		if len(messages) == 0 {
			continue
		}
		expected := t.sent[index]
		t.unsent[index], t.sent[index] = nil, expected+int64(len(messages))
		group.Go(func() error {
			offset, err := t.client.Produce(ctx, t.topic, int32(index), messages...)
			if err == nil && exact && offset != expected {
				return fmt.Errorf("something else writes to topic %s, so its reader would not release production's windows: play to a new topic", t.topic)
			}
			return err
		})
	}
	return group.Wait()
}

func (t *target) createScript(ctx context.Context) error {
	return t.client.EnsureTopic(ctx, kafka.Topic{Name: kafka.PlayedTopic(t.topic), Config: targetSettings})
}

// voidScript ends that of a play into an earlier topic of this name.
func (t *target) voidScript(ctx context.Context) error {
	if found, err := t.client.WasPlayed(ctx, t.topic); !found {
		return err
	}
	return t.writeStep(ctx, played.Step{Version: played.Version, Play: new(played.Play)})
}

func (t *target) writeStep(ctx context.Context, step played.Step) error {
	_, err := t.client.Produce(ctx, kafka.PlayedTopic(t.topic), 0, kafka.Message{Value: setup.JSON(step)})
	return err
}
