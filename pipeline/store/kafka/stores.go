// Package kafka keeps a pipeline's ledger, checkpoints and rejections on Kafka
// topics. It also elects the owner, and joins it to its workers.
package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/pipeline/internal/election"
	"github.com/fedstreamer/streamer/pipeline/internal/topiclog"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/pipeline/store/internal/shared"
	"github.com/fedstreamer/streamer/sources"
)

// Config says where a pipeline keeps its records on Kafka.
type Config struct {
	Cluster cluster.Config
	// Name is the consumer group, and the prefix of the topics <Name>.ledger,
	// <Name>.rejects, <Name>.state, <Name>.copies and <Name>.answers.
	Name string
	// Topics are the updates topics, whose lag the group shows.
	Topics []string
	// ReadOnly creates and writes nothing. A missing topic reads as empty, and
	// the stores have no Rejects and no Election.
	ReadOnly bool
	// RecentOnly keeps only checkpoint 0 and the four newest, in place of a thinned set.
	RecentOnly bool
	// FailoverTimeout bounds the time to replace a dead or paused owner.
	FailoverTimeout time.Duration
	// Instance is an optional static member id in the group, which lets a
	// restarted process take its own place at once. No two running processes may share one.
	Instance string
	// Logger defaults to slog.Default.
	Logger *slog.Logger
}

// Stores are a pipeline's stores on Kafka topics.
type Stores struct {
	store.Stores
	client *kafka.Client
}

// Open creates the topics that are missing, and refuses existing
// ones that could lose records.
func Open(ctx context.Context, config Config) (*Stores, error) {
	if config.Name == "" {
		return nil, errors.New("name: the pipeline's topics need one")
	}
	config.Logger = cmp.Or(config.Logger, slog.Default())
	client, err := kafka.Dial(ctx, config.Cluster)
	if err != nil {
		return nil, err
	}
	stores := &Stores{client: client}
	if err := stores.open(ctx, config); err != nil {
		return nil, errors.Join(err, client.Close())
	}
	return stores, nil
}

func (s *Stores) open(ctx context.Context, config Config) error {
	ledger := &topiclog.Ledger{Log: topiclog.Log{Client: s.client, Topic: config.Name + ".ledger"}, MayBeAbsent: config.ReadOnly}
	s.Ledger = ledger
	if config.ReadOnly {
		s.Ledger = readOnlyLedger{shared.ReadOnlyLedger{Ledger: ledger, Name: "topic " + ledger.Topic}, ledger.Log}
	} else if err := ensureLastingTopic(ctx, s.client, ledger.Topic, 1, config.Logger); err != nil {
		return err
	}
	if err := ledger.CheckStart(ctx); err != nil {
		return err
	}
	checkpoints, err := openState(ctx, s.client, StateConfig{
		Topic: config.Name + ".state", ReadOnly: config.ReadOnly, RecentOnly: config.RecentOnly, Logger: config.Logger,
	})
	if err != nil {
		return err
	}
	s.Checkpoints, s.Copies = []store.ProgramStateManager{checkpoints}, &Copies{client: s.client, config: config, suffix: copiesSuffix}
	s.Answers = &Copies{client: s.client, config: config, suffix: answersSuffix}
	if config.ReadOnly {
		return nil
	}
	rejects := topicRejects{client: s.client, topic: config.Name + ".rejects"}
	s.Rejects = rejects
	s.Election = &election.Election{Client: s.client, Logger: config.Logger, Group: kafka.GroupConfig{
		Name: config.Name, Instance: config.Instance, Topics: config.Topics, FailoverTimeout: config.FailoverTimeout,
	}}
	return ensureTopic(ctx, s.client, kafka.Topic{Name: rejects.topic, Partitions: 1}, config.Logger)
}

// ensureTopic makes sure of a topic that may expire, but is not compacted.
func ensureTopic(ctx context.Context, client *kafka.Client, topic kafka.Topic, logger *slog.Logger) error {
	topic.Logger = logger
	if err := client.EnsureTopic(ctx, topic); err != nil {
		return err
	}
	_, err := client.CheckTopic(ctx, topic.Name, kafka.Needs{}, logger)
	return err
}

// Close drops the connections.
func (s *Stores) Close() error { return s.client.Close() }

// ensureLastingTopic makes sure of a topic from which the broker deletes
// nothing by itself.
func ensureLastingTopic(ctx context.Context, client *kafka.Client, topic string, partitions int, logger *slog.Logger) error {
	err := client.EnsureTopic(ctx, kafka.Topic{Name: topic, Partitions: partitions, Logger: logger, Config: map[string]string{
		"retention.ms": "-1", "retention.bytes": "-1",
		// Disk is freed, and the embedded broker recovers, a segment at a time.
		"segment.bytes": "16777216",
	}})
	if err != nil {
		return err
	}
	found, err := client.Partitions(ctx, topic)
	if err != nil {
		return err
	}
	if len(found) != partitions {
		return fmt.Errorf("topic %s has %d partitions and needs exactly %d: "+
			"delete it if it is empty, or else give the pipeline another name", topic, len(found), partitions)
	}
	_, err = client.CheckTopic(ctx, topic, kafka.Needs{Lasting: true}, logger)
	return err
}

// readOnlyLedger still tells where its newest records are.
type readOnlyLedger struct {
	shared.ReadOnlyLedger
	log topiclog.Log
}

func (l readOnlyLedger) Tail(ctx context.Context, from int64, count int) (sources.Bounds, error) {
	return l.log.Tail(ctx, from, count)
}
