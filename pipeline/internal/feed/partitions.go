package feed

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/internal/system/wait"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/sources"
)

// errDeleted marks unread offsets that are gone.
var errDeleted = errors.New("unread updates were deleted")

// errRecreated marks a topic that is not the one that the ledger describes.
var errRecreated = errors.New("the updates topic was re-created or truncated")

const surveyEvery = 2 * time.Second

// survey tracks the calls to Bounds, which find new partitions and set marks.
type survey struct {
	started int
	// markFrom is the first survey that may set the mark, or 0 for no mark.
	markFrom int
	marked   bool
}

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
	for _, lane := range f.lanes {
		known[lane.Partition.Topic] = true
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
	for i, lane := range f.lanes {
		lane.order, lane.end = i, max(lane.end, bounds[lane.Partition].End)
		if f.options.UntilEnd {
			lane.limit = lane.end
		}
	}
	for _, lane := range f.lanes {
		f.read(lane)
	}
	return nil
}

func (f *Feed) find(partition sources.Partition) (int, bool) {
	return slices.BinarySearchFunc(f.lanes, partition, func(l *Lane, p sources.Partition) int { return l.Partition.Compare(p) })
}

func (f *Feed) add(cursor ledger.Cursor) {
	at, _ := f.find(cursor.Partition)
	f.lanes = slices.Insert(f.lanes, at, newLane(cursor, f.options.Source))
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

// Mark asks for the end offsets as of now, unless a mark is set.
func (f *Feed) Mark() {
	if f.survey.markFrom == 0 && !f.options.UntilEnd {
		f.survey.markFrom = f.survey.started + 1
		f.startSurvey(0)
	}
}

// Unmark drops the mark.
func (f *Feed) Unmark() { f.survey.markFrom, f.survey.marked = 0, false }

// PastMark reports whether everything that had arrived by the Mark is read.
func (f *Feed) PastMark() bool {
	if f.options.UntilEnd {
		return f.AtEnd()
	}
	return f.survey.marked && !slices.ContainsFunc(f.lanes, func(l *Lane) bool { return l.next < l.mark })
}

// LanePastMark is PastMark for one partition.
func (f *Feed) LanePastMark(lane *Lane) bool {
	if f.options.UntilEnd {
		return lane.next >= lane.limit
	}
	return f.survey.marked && lane.next >= lane.mark
}

// startSurvey calls Bounds after a pause. One with a pause starts its successor,
// so a survey that fails is simply followed by the next.
func (f *Feed) startSurvey(pause time.Duration) {
	if f.options.UntilEnd {
		return
	}
	f.survey.started++
	number := f.survey.started
	f.background(func() (func() error, func()) {
		var bounds map[sources.Partition]sources.Bounds
		err := wait.For(f.ctx, pause)
		if err == nil {
			bounds, err = f.options.Source.Bounds(f.ctx)
		}
		return func() error {
			if pause > 0 {
				f.startSurvey(pause)
			}
			if errors.Is(err, sources.ErrUnavailable) {
				return nil
			} else if err != nil {
				return err
			}
			return f.surveyed(number, bounds)
		}, func() {}
	})
}

func (f *Feed) surveyed(number int, bounds map[sources.Partition]sources.Bounds) error {
	if err := f.adopt(bounds); err != nil {
		return err
	}
	if f.survey.markFrom != 0 && number >= f.survey.markFrom && !f.survey.marked {
		f.survey.marked = true
		for _, lane := range f.lanes {
			lane.mark = bounds[lane.Partition].End
		}
	}
	return nil
}
