package rowtopic

import (
	"context"
	"errors"
	"fmt"

	"github.com/fedstreamer/streamer/internal/kafka"
)

// A round with no rows leaves no record, or only tombstones that compaction removes, so
// it is noted beside the topic. Without the note, recovery only computes it again.
//
// The note has the round, and the sum of the end offsets. That tells it from the note of
// a deleted topic of the same name.
const noteFormat = "round %d at %d"

func (w *Writer) writeNote(ctx context.Context, round int64, bounds map[int32]kafka.Bounds) error {
	return w.tolerateDenial(ctx, w.Client.SetNote(ctx, w.id(), w.Topic, fmt.Sprintf(noteFormat, round, sumOfEnds(bounds))))
}

func (w *Writer) readNote(ctx context.Context, bounds map[int32]kafka.Bounds) (round int64, found bool, _ error) {
	note, err := w.Client.Note(ctx, w.id(), w.Topic)
	if err != nil {
		return 0, false, w.tolerateDenial(ctx, err)
	}
	var ends int64
	parsed, _ := fmt.Sscanf(note, noteFormat, &round, &ends)
	return round, parsed == 2 && ends <= sumOfEnds(bounds), nil
}

func (w *Writer) tolerateDenial(ctx context.Context, err error) error {
	if !errors.Is(err, kafka.ErrDenied) {
		return err
	}
	if !w.warnedOfNotes {
		w.Logger.WarnContext(ctx, "Cannot note windows that have no rows, so a restart may compute them again",
			"topic", w.Topic, "fix", "allow Read on the group "+w.id())
		w.warnedOfNotes = true
	}
	return nil
}

func sumOfEnds(bounds map[int32]kafka.Bounds) (sum int64) {
	for _, held := range bounds {
		sum += held.End
	}
	return sum
}
