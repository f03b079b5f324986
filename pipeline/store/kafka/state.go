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
	// RecentOnly keeps only version 0 and the four highest.
	RecentOnly bool
	// Logger defaults to slog.Default.
	Logger *slog.Logger
}

// StateManager keeps a thinned set of versions, of any size, on a topic: the lowest,
// the four highest, and others at gaps of up to a tenth of their distance from the
// highest. The topic has no retention: the manager deletes the records of other versions
// once a newer one is whole. Several processes may share a topic.
type StateManager struct {
	client      *kafka.Client
	topic       string
	readOnly    bool
	recentOnly  bool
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
		client: client, topic: config.Topic, readOnly: config.ReadOnly, recentOnly: config.RecentOnly,
		logger: cmp.Or(config.Logger, slog.Default()),
	}, nil
}

// Close drops the connections.
func (m *StateManager) Close() error { return m.client.Close() }

// Versions lists the stored versions in rising order, without reading them.
func (m *StateManager) Versions(ctx context.Context) ([]int64, error) {
	index, err := m.readIndex(ctx)
	return index.versions(), err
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
	entry := stateEntry{Version: version, From: index.bounds[statePartition(version)].End}
	entry.Last, err = m.produce(ctx, version, func(w io.Writer) error { return valuecodec.Write(w, state) })
	if err == nil {
		index, err = m.changeIndex(ctx, stateIndexRecord{Save: &entry, Drop: m.surplus(index, version)})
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

func (m *StateManager) produce(ctx context.Context, version int64, write func(io.Writer) error) (last int64, err error) {
	return m.client.ProduceValue(ctx, m.topic, statePartition(version), strconv.AppendInt(nil, version, 10), rand.Text(), write)
}

// Load fails with store.ErrProgramStateNotFound or store.ErrProgramStateDamaged.
func (m *StateManager) Load(ctx context.Context, version int64) (any, error) {
	// A writer may move the version between the reading of the index and of its records.
	for range 5 {
		index, err := m.readIndex(ctx)
		if err != nil {
			return nil, err
		}
		entry, stored := index.find(version)
		if !stored {
			break
		}
		var data []byte
		err = m.read(ctx, entry, func(value []byte) error {
			data = bytes.Clone(value)
			return nil
		})
		if err == nil {
			return shared.DecodeState(data, m.place(version))
		}
		if !kafka.IsOutOfRange(err) {
			return nil, fmt.Errorf("loading %s: %w", m.place(version), err)
		}
	}
	return nil, fmt.Errorf("%s: %w", m.place(version), store.ErrProgramStateNotFound)
}

// read calls use with a version's bytes, unless its records do not make a whole value.
func (m *StateManager) read(ctx context.Context, entry stateEntry, use func([]byte) error) error {
	return m.client.ReadValues(ctx, m.topic, statePartition(entry.Version), entry.From, false, func(value kafka.Value) error {
		switch {
		case value.Offset < entry.Last:
			return nil
		case value.Offset == entry.Last:
			return cmp.Or(use(value.Data), kafka.ErrStop)
		default:
			return kafka.ErrStop
		}
	})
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
