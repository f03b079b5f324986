package kafka

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strconv"
	"sync"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/format/valuecodec"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/pipeline/store/internal/shared"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// StateConfig names the topic of a StateManager.
type StateConfig struct {
	Cluster cluster.Config
	// Topic is <name>.state in a pipeline.
	Topic string
	// ReadOnly creates and writes nothing. A missing topic has no versions.
	ReadOnly bool
	// Logger defaults to slog.Default.
	Logger *slog.Logger
}

// StateManager keeps version 0 and the four highest versions, of
// any size, on a topic. The topic has no retention: the manager deletes older
// records once a newer version is whole. Several processes may share a topic.
type StateManager struct {
	client      *kafka.Client
	topic       string
	readOnly    bool
	logger      *slog.Logger
	pruneFailed sync.Once
}

// OpenStateManager creates the topic if it is missing.
func OpenStateManager(ctx context.Context, config StateConfig) (*StateManager, error) {
	client, err := kafka.Dial(ctx, config.Cluster)
	if err != nil {
		return nil, err
	}
	m, err := openState(ctx, client, config)
	if err != nil {
		return nil, errors.Join(err, client.Close())
	}
	return m, nil
}

func openState(ctx context.Context, client *kafka.Client, config StateConfig) (*StateManager, error) {
	if !config.ReadOnly {
		if err := ensureLastingTopic(ctx, client, config.Topic, int(statePartitions), cmp.Or(config.Logger, slog.Default())); err != nil {
			return nil, err
		}
	}
	return &StateManager{
		client: client, topic: config.Topic, readOnly: config.ReadOnly, logger: cmp.Or(config.Logger, slog.Default()),
	}, nil
}

// Close drops the connections.
func (m *StateManager) Close() error { return m.client.Close() }

// Versions lists the stored versions in rising order, without reading them.
func (m *StateManager) Versions(ctx context.Context) ([]int64, error) {
	index, err := m.readIndex(ctx)
	if err != nil {
		return nil, err
	}
	var versions []int64
	for _, entry := range index.entries {
		versions = append(versions, entry.Version)
	}
	return versions, nil
}

// Save reads the state's references, stores it and prunes old versions. Of two
// writers of one version, one gets store.ErrProgramStateExists.
func (m *StateManager) Save(ctx context.Context, state any, version int64) error {
	if err := m.checkWritable(); err != nil {
		return err
	}
	if err := shared.CheckVersion(version); err != nil {
		return err
	}
	state, err := schemas.MaterializeValue(ctx, state)
	if err != nil {
		return err
	}
	index, err := m.readIndex(ctx)
	if err != nil {
		return err
	}
	if _, taken := index.find(version); taken {
		return fmt.Errorf("%s: %w", m.place(version), store.ErrProgramStateExists)
	}
	partition := statePartition(version)
	entry := stateEntry{Version: version, From: index.bounds[partition].End}
	entry.Last, err = m.client.ProduceValue(ctx, m.topic, partition, strconv.AppendInt(nil, version, 10), rand.Text(),
		func(w io.Writer) error { return valuecodec.Write(w, state) })
	if err == nil {
		index, err = m.changeIndex(ctx, stateIndexRecord{Save: &entry})
	}
	if err != nil {
		return fmt.Errorf("saving %s: %w", m.place(version), err)
	}
	m.prune(ctx, index)
	switch winner, stored := index.find(version); {
	case stored && winner.Last != entry.Last:
		return fmt.Errorf("%s: %w", m.place(version), store.ErrProgramStateExists)
	case !stored && (len(index.entries) == 0 || index.entries[len(index.entries)-1].Version < version):
		return fmt.Errorf("saving %s: %w: another writer deleted it meanwhile", m.place(version), sources.ErrUnavailable)
	}
	return nil
}

// prune only frees space, so its failure is no reason to stop a pipeline.
func (m *StateManager) prune(ctx context.Context, index stateIndex) {
	for partition, offset := range index.needed() {
		if offset <= index.bounds[partition].Start {
			continue
		}
		err := m.client.DeleteBefore(ctx, m.topic, partition, offset)
		if err != nil && ctx.Err() == nil && !errors.Is(err, sources.ErrUnavailable) {
			m.pruneFailed.Do(func() {
				m.logger.WarnContext(ctx, "old checkpoints cannot be deleted, so the topic grows: allow Delete on it",
					"topic", m.topic, "cause", err)
			})
		}
	}
}

// Load fails with store.ErrProgramStateNotFound or store.ErrProgramStateDamaged.
func (m *StateManager) Load(ctx context.Context, version int64) (any, error) {
	index, err := m.readIndex(ctx)
	if err != nil {
		return nil, err
	}
	entry, stored := index.find(version)
	if !stored {
		return nil, fmt.Errorf("%s: %w", m.place(version), store.ErrProgramStateNotFound)
	}
	var data []byte
	err = m.client.ReadValues(ctx, m.topic, statePartition(version), entry.From, false, func(value kafka.Value) error {
		if value.Offset == entry.Last {
			data = bytes.Clone(value.Data)
		}
		if value.Offset >= entry.Last {
			return kafka.ErrStop
		}
		return nil
	})
	switch {
	case kafka.IsOutOfRange(err):
		return nil, fmt.Errorf("%s: %w", m.place(version), store.ErrProgramStateNotFound)
	case err != nil:
		return nil, fmt.Errorf("loading %s: %w", m.place(version), err)
	}
	return shared.DecodeState(data, m.place(version))
}

// Remove deletes a version, if it is stored.
func (m *StateManager) Remove(ctx context.Context, version int64) error {
	if err := m.checkWritable(); err != nil {
		return err
	}
	_, err := m.changeIndex(ctx, stateIndexRecord{Remove: &version})
	return err
}

// RemoveAll deletes every version. Later saves free the space.
func (m *StateManager) RemoveAll(ctx context.Context) error {
	if err := m.checkWritable(); err != nil {
		return err
	}
	for {
		// Removing a version can uncover an older one whose records are still there.
		versions, err := m.Versions(ctx)
		if err != nil || len(versions) == 0 {
			return err
		}
		if err := m.Remove(ctx, versions[0]); err != nil {
			return err
		}
	}
}

func (m *StateManager) checkWritable() error {
	if m.readOnly {
		return fmt.Errorf("topic %s is %w", m.topic, shared.ErrReadOnly)
	}
	return nil
}

func (m *StateManager) place(version int64) string {
	return fmt.Sprintf("version %d on topic %s", version, m.topic)
}
