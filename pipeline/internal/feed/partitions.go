package feed

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/sources"
)

// errDeleted marks unread offsets that are gone.
var errDeleted = errors.New("unread updates were deleted")

// errRecreated marks a topic that is not the one that the ledger describes.
var errRecreated = errors.New("the updates topic was re-created or truncated")

// Start lists a cursor at the first offset of each partition.
func Start(bounds map[sources.Partition]sources.Bounds) []ledger.Cursor {
	var cursors []ledger.Cursor
	for _, partition := range slices.SortedFunc(maps.Keys(bounds), sources.Partition.Compare) {
		cursors = append(cursors, ledger.Cursor{Partition: partition, Offset: bounds[partition].Start})
	}
	return cursors
}

func (f *Feed) resume() error {
	topics := map[string]bool{}
	for partition := range f.options.Bounds {
		topics[partition.Topic] = true
	}
	for _, cursor := range f.options.Cursors {
		bounds, exists := f.options.Bounds[cursor.Partition]
		switch {
		case exists:
			if err := f.checkOffset(cursor.Partition, cursor.Offset, bounds); err != nil {
				return err
			}
			if cursor.Offset < bounds.Start {
				cursor.Offset, cursor.Row = bounds.Start, 0
			}
			f.add(cursor)
		case topics[cursor.Topic]:
			return recreated("%s no longer exists", cursor.Partition)
		default:
			f.dormant = append(f.dormant, cursor)
		}
	}
	if err := f.adopt(f.options.Bounds); err != nil {
		return err
	}
	if !f.options.UntilEnd && !f.options.Inline {
		f.startSurvey(surveyEvery)
	}
	return f.err
}

// adopt takes in new partitions and end offsets.
func (f *Feed) adopt(bounds map[sources.Partition]sources.Bounds) error {
	known := map[string]bool{}
	for _, reader := range f.readers {
		known[reader.Partition.Topic] = true
	}
	for _, cursor := range Start(bounds) {
		if _, found := f.find(cursor.Partition); found {
			continue
		}
		// A topic joins wherever it starts, but a partition added to one that
		// was being read must be read from its beginning.
		if known[cursor.Topic] {
			if err := f.checkOffset(cursor.Partition, 0, bounds[cursor.Partition]); err != nil {
				return err
			}
		}
		f.dormant = slices.DeleteFunc(f.dormant, func(old ledger.Cursor) bool {
			if old.Partition == cursor.Partition {
				cursor = old
			}
			return old.Partition == cursor.Partition
		})
		f.add(cursor)
	}
	for i, reader := range f.readers {
		reader.order, reader.end = i, max(reader.end, bounds[reader.Partition].End)
		reader.start = max(reader.start, bounds[reader.Partition].Start)
		if f.options.UntilEnd {
			reader.limit = reader.end
		}
	}
	f.noteHeld(bounds)
	for _, reader := range f.readers {
		f.read(reader)
	}
	return nil
}

func (f *Feed) find(partition sources.Partition) (int, bool) {
	return slices.BinarySearchFunc(f.readers, partition, func(r *Reader, p sources.Partition) int { return r.Partition.Compare(p) })
}

func (f *Feed) add(cursor ledger.Cursor) {
	at, _ := f.find(cursor.Partition)
	f.readers = slices.Insert(f.readers, at, newReader(cursor, f.options.Input))
}

func (f *Feed) checkOffset(partition sources.Partition, offset int64, bounds sources.Bounds) error {
	switch {
	case offset > bounds.End:
		return recreated("%s has been read up to offset %d, but now ends at %d", partition, offset, bounds.End)
	case offset >= bounds.Start:
		return nil
	case f.options.SkipDeleted:
		f.options.Logger.Warn("skipping deleted updates", "partition", partition.String(), "from", offset, "to", bounds.Start-1)
		return nil
	default:
		return fmt.Errorf("%w: offsets %d to %d of %s are gone, probably by retention. "+
			"Raise the topic's retention, and set source.skip_deleted to go on without them", errDeleted, offset, bounds.Start-1, partition)
	}
}

func recreated(format string, args ...any) error {
	return fmt.Errorf("%w: %s. The ledger's offsets do not fit it any more. "+
		"Restore the topic, or keep the model and read a topic of another name (source.kafka.topic), or start afresh under another name",
		errRecreated, fmt.Sprintf(format, args...))
}
