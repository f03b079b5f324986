package kafka

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"

	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/pipeline/store/internal/shared"
	"github.com/fedstreamer/streamer/sources"
)

// stateMovesPerSave spreads the copying over saves. On average each needs one move.
const stateMovesPerSave = 4

// surplus picks the versions to drop when another is saved.
func (m *StateManager) surplus(index stateIndex, saved int64) []int64 {
	versions := append(index.versions(), saved)
	slices.Sort(versions)
	if !m.recentOnly {
		return shared.Thin(versions)
	}
	older := versions[:max(0, len(versions)-shared.KeepRecent)]
	return slices.DeleteFunc(older, func(version int64) bool { return version == 0 })
}

// prune frees the space of dropped versions. Its failure is no reason to stop a pipeline.
func (m *StateManager) prune(ctx context.Context, index stateIndex) {
	err := m.cutAndMove(ctx, index)
	if err != nil && ctx.Err() == nil && !errors.Is(err, sources.ErrUnavailable) {
		warning := "old checkpoints cannot be deleted, so the topic grows"
		if !errors.Is(err, errors.ErrUnsupported) {
			warning += ": allow Delete on it"
		}
		m.pruneFailed.Do(func() {
			m.logger.WarnContext(ctx, warning, "topic", m.topic, "cause", err)
		})
	}
}

// cutAndMove copies the versions that hold up the cut to the partition's end, since a
// partition can be cut only from its start. It copies nothing unless it can cut.
func (m *StateManager) cutAndMove(ctx context.Context, index stateIndex) error {
	for moves := 0; ; moves++ {
		for partition, offset := range index.needed() {
			if offset <= index.bounds[partition].Start {
				continue
			}
			if err := m.client.DeleteBefore(ctx, m.topic, partition, offset); err != nil {
				return err
			}
		}
		first, wasteful := index.firstInPartition()
		if !wasteful || moves == stateMovesPerSave {
			return nil
		}
		var err error
		if index, err = m.move(ctx, first, index.bounds[stateRecentPartition].End); err != nil {
			return err
		}
	}
}

// firstInPartition gives the version that lies first among those from 1 on, and whether
// more than half of the records from there on are no longer needed.
func (index stateIndex) firstInPartition() (first stateEntry, wasteful bool) {
	entries := slices.DeleteFunc(slices.Clone(index.entries), func(e stateEntry) bool { return e.Version == 0 })
	if len(entries) == 0 {
		return stateEntry{}, false
	}
	var needed int64
	for _, entry := range entries {
		needed += entry.Last - entry.From + 1
	}
	first = slices.MinFunc(entries, func(a, b stateEntry) int { return cmp.Compare(a.From, b.From) })
	return first, index.bounds[stateRecentPartition].End-first.From > 2*needed
}

// move writes a version again, at or after an offset, and gives the index that results.
func (m *StateManager) move(ctx context.Context, entry stateEntry, end int64) (stateIndex, error) {
	// A version whose records are damaged must not hold up the cut for ever.
	change := stateIndexRecord{Remove: &entry.Version}
	err := m.read(ctx, entry, func(data []byte) (err error) {
		moved := stateEntry{Version: entry.Version, From: end, Added: entry.Added}
		moved.Last, err = m.produce(ctx, entry.Version, func(w io.Writer) error {
			_, err := w.Write(data)
			return err
		})
		change = stateIndexRecord{Known: []stateEntry{moved}}
		return err
	})
	switch {
	case kafka.IsOutOfRange(err):
		// Another writer has moved or dropped it.
		return m.readIndex(ctx)
	case err != nil:
		return stateIndex{}, err
	}
	return m.changeIndex(ctx, change)
}
