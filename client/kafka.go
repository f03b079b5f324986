package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"sync"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/kafka/releases"
	"github.com/fedstreamer/streamer/pipeline/audit"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// KafkaConfig says how to reach a pipeline's topics.
type KafkaConfig struct {
	Cluster cluster.Config
	// Name is the pipeline's.
	Name string
	// ClientID serves for updates that have none.
	ClientID string
	// UpdatesTopic and ModelTopic default to <Name>.updates and <Name>.model.
	UpdatesTopic, ModelTopic string
	// Task and Enrolment are as in GatewayConfig.
	Task, Enrolment string
}

// NewKafka connects to the brokers, and fails if they cannot be reached. It
// creates no topic: calls wait for the pipeline to make them.
func NewKafka(ctx context.Context, config KafkaConfig) (*Client, error) {
	if config.Name == "" {
		return nil, errors.New("the pipeline's Name is needed")
	}
	config.UpdatesTopic = cmp.Or(config.UpdatesTopic, config.Name+".updates")
	config.ModelTopic = cmp.Or(config.ModelTopic, config.Name+".model")
	if err := cmp.Or(kafka.CheckTopicName(config.UpdatesTopic), kafka.CheckTopicName(config.ModelTopic)); err != nil {
		return nil, err
	}
	masker, err := newMasker(config.Task, config.Enrolment, config.ClientID)
	if err != nil {
		return nil, err
	}
	if masker != nil {
		config.ClientID = masker.client
	}
	connection, err := kafka.Dial(ctx, config.Cluster)
	if err != nil {
		return nil, err
	}
	reader := releases.NewReader(connection, config.ModelTopic)
	return newClient(config.ClientID, &kafkaTransport{config: config, kafka: connection, releases: reader}, masker), nil
}

type kafkaTransport struct {
	config   KafkaConfig
	kafka    *kafka.Client
	releases *releases.Reader

	plans planReader

	// mu guards auditor, which is opened only if it is needed.
	mu      sync.Mutex
	auditor *audit.Auditor
}

func markPassing(err error) error {
	if errors.Is(err, kafka.ErrUnavailable) || errors.Is(err, kafka.ErrNoTopic) {
		return passingError{error: err}
	}
	return err
}

func (t *kafkaTransport) next(ctx context.Context, newest bool) (data []byte, err error) {
	err = t.releases.Next(ctx, newest, func(release releases.Release) error {
		data = bytes.Clone(release.Data)
		return nil
	})
	return data, markPassing(err)
}

func (t *kafkaTransport) newest(ctx context.Context, _ int64) (int64, error) {
	newest, _, err := releases.Newest(ctx, t.kafka, t.config.ModelTopic)
	return newest.Round, err
}

func (t *kafkaTransport) send(ctx context.Context, update schemas.ClientUpdate) (Receipt, error) {
	if update.ClientID == "" {
		return Receipt{}, errors.New("it has no ClientID, and nor has the config")
	}
	return persist(ctx, func() (Receipt, error) {
		return t.produce(ctx, t.config.UpdatesTopic, update.ClientID, func(w io.Writer) error { return schemas.WriteUpdates(w, update) })
	})
}

func (t *kafkaTransport) produce(ctx context.Context, topic, client string, write func(io.Writer) error) (Receipt, error) {
	partitions, err := t.kafka.Partitions(ctx, topic)
	if err != nil {
		return Receipt{}, markPassing(err)
	}
	partition := kafka.PartitionFor([]byte(client), len(partitions))
	// Each attempt is a set of chunks of its own, so its last chunk completes it.
	offset, err := t.kafka.ProduceValue(ctx, topic, partition, []byte(client), rand.Text(), write)
	return Receipt{Topic: topic, Partition: partition, Offset: offset}, markPassing(err)
}

func (t *kafkaTransport) fate(ctx context.Context, receipt Receipt) (audit.Fate, error) {
	auditor, err := t.openAuditor(ctx)
	if err != nil {
		return audit.Fate{}, markPassing(err)
	}
	fate, err := auditor.Lookup(ctx, audit.Position{
		Partition: sources.Partition{Topic: receipt.Topic, Index: receipt.Partition}, Offset: receipt.Offset,
	})
	return fate, markPassing(err)
}

func (t *kafkaTransport) openAuditor(ctx context.Context) (_ *audit.Auditor, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.auditor == nil {
		t.auditor, err = audit.Open(ctx, audit.Config{Cluster: t.config.Cluster, Name: t.config.Name})
	}
	return t.auditor, err
}

func (t *kafkaTransport) close() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.auditor != nil {
		return errors.Join(t.auditor.Close(), t.kafka.Close())
	}
	return t.kafka.Close()
}
