package kafka

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/sources"
)

// The state topic's partitions. Version 0 has its own, since a partition can
// be cut only from its start.
const (
	stateRecentPartition int32 = iota
	stateInitialPartition
	stateIndexPartition
	statePartitions
)

const (
	stateIndexFormat = 1
	// stateIndexWindow is the most index records that are read. Each lists every
	// version its writer knew, so one would do if writers never raced.
	stateIndexWindow = 16
)

// stateEntry locates a checkpoint that was written in full.
type stateEntry struct {
	Version int64 `json:"version"`
	// From is at or before its first chunk, and Last is its last.
	From int64 `json:"from"`
	Last int64 `json:"last"`
	// Added is the offset of the index record that first listed it. Between two
	// saves of one version, the lower wins. A move keeps it, and the later copy wins.
	Added int64 `json:"added"`
}

func statePartition(version int64) int32 {
	if version == 0 {
		return stateInitialPartition
	}
	return stateRecentPartition
}

// stateIndexRecord is a change and the versions that its writer saw before it.
type stateIndexRecord struct {
	Format int          `json:"format"`
	Known  []stateEntry `json:"known"`
	// Save's Added is this record's offset, which its writer cannot know.
	Save   *stateEntry `json:"save,omitempty"`
	Remove *int64      `json:"remove,omitempty"`
	// Drop lists the versions that a save makes surplus.
	Drop []int64 `json:"drop,omitempty"`
}

// seen is an offset up to which the record's writer had read the index: past the last save that it lists.
func (r stateIndexRecord) seen() (end int64) {
	for _, entry := range r.Known {
		end = max(end, entry.Added+1)
	}
	return end
}

// stateIndex is the state topic at one moment.
type stateIndex struct {
	// entries are in rising order of version.
	entries []stateEntry
	bounds  map[int32]kafka.Bounds
}

func (index stateIndex) versions() (versions []int64) {
	for _, entry := range index.entries {
		versions = append(versions, entry.Version)
	}
	return versions
}

func (index stateIndex) find(version int64) (stateEntry, bool) {
	i := slices.IndexFunc(index.entries, func(e stateEntry) bool { return e.Version == version })
	if i < 0 {
		return stateEntry{}, false
	}
	return index.entries[i], true
}

func (m *StateManager) readIndex(ctx context.Context) (index stateIndex, err error) {
	// Another writer may cut the index between the reading of its bounds and of its records.
	for range 5 {
		if index, err = m.tryReadIndex(ctx); !kafka.IsOutOfRange(err) {
			return index, err
		}
	}
	return index, fmt.Errorf("%w: %w", sources.ErrUnavailable, err)
}

func (m *StateManager) tryReadIndex(ctx context.Context) (stateIndex, error) {
	bounds, err := m.client.Bounds(ctx, m.topic)
	if m.readOnly && errors.Is(err, kafka.ErrNoTopic) {
		return stateIndex{}, nil
	}
	if err != nil {
		return stateIndex{}, err
	}
	index, window := stateIndex{bounds: bounds}, bounds[stateIndexPartition]
	oldest := max(window.Start, window.End-stateIndexWindow)
	// The last record is enough, unless its writer may have missed earlier ones.
	for read, from := window.End, window.End-1; err == nil && max(from, oldest) < read; {
		read = max(from, oldest)
		index.entries, from, err = m.readEntries(ctx, read, bounds)
	}
	return index, err
}

// readEntries merges the index records from an offset on. Their writers had all seen
// the records before the offset seen.
func (m *StateManager) readEntries(ctx context.Context, from int64, bounds map[int32]kafka.Bounds) (listed []stateEntry, seen int64, err error) {
	removedAt := map[int64]int64{}
	seen = from
	err = m.client.ReadValues(ctx, m.topic, stateIndexPartition, from, false, func(value kafka.Value) error {
		var record stateIndexRecord
		err := json.Unmarshal(value.Data, &record)
		seen = min(seen, record.seen())
		if record.Format > stateIndexFormat {
			return fmt.Errorf("topic %s has format %d and this build reads %d, so use a newer one", m.topic, record.Format, stateIndexFormat)
		} else if err != nil || record.Format != stateIndexFormat {
			m.logger.WarnContext(ctx, "passing over a foreign record", "topic", m.topic, "partition", stateIndexPartition, "offset", value.Offset)
			return nil
		}
		listed = append(listed, record.Known...)
		if record.Save != nil {
			record.Save.Added = value.Offset
			listed = append(listed, *record.Save)
		}
		for _, version := range record.Drop {
			removedAt[version] = value.Offset
		}
		if record.Remove != nil {
			removedAt[*record.Remove] = value.Offset
		}
		return nil
	})
	if len(listed) == 0 {
		// The offsets may have held no record at all, such as a transaction's marker.
		seen = 0
	}
	listed = slices.DeleteFunc(listed, func(e stateEntry) bool {
		return e.Added < removedAt[e.Version] || e.From < bounds[statePartition(e.Version)].Start
	})
	return winningStateEntries(listed), seen, err
}

// winningStateEntries picks the newest copy of each version's first save.
func winningStateEntries(listed []stateEntry) []stateEntry {
	slices.SortFunc(listed, func(a, b stateEntry) int {
		return cmp.Or(cmp.Compare(a.Version, b.Version), cmp.Compare(a.Added, b.Added), cmp.Compare(b.From, a.From))
	})
	return slices.CompactFunc(listed, func(a, b stateEntry) bool { return a.Version == b.Version })
}

// changeIndex appends a change and gives the index that results.
func (m *StateManager) changeIndex(ctx context.Context, change stateIndexRecord) (stateIndex, error) {
	before, err := m.readIndex(ctx)
	if err != nil {
		return stateIndex{}, err
	}
	// A move must not bring back a version that was removed meanwhile.
	change.Known = slices.DeleteFunc(change.Known, func(moved stateEntry) bool {
		now, stored := before.find(moved.Version)
		return !stored || now.Added != moved.Added
	})
	change.Format, change.Known = stateIndexFormat, winningStateEntries(append(change.Known, before.entries...))
	value, err := json.Marshal(change)
	if err != nil {
		return stateIndex{}, err
	}
	if _, err := m.client.Produce(ctx, m.topic, stateIndexPartition, kafka.Message{Value: value}); err != nil {
		return stateIndex{}, err
	}
	return m.readIndex(ctx)
}

// needed gives each partition's first offset that a reader of this index may
// want. It never asks to empty a partition.
func (index stateIndex) needed() map[int32]int64 {
	needed := map[int32]int64{stateIndexPartition: index.bounds[stateIndexPartition].End - stateIndexWindow}
	for _, entry := range index.entries {
		partition := statePartition(entry.Version)
		if from, ok := needed[partition]; !ok || entry.From < from {
			needed[partition] = entry.From
		}
	}
	return needed
}
