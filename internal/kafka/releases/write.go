package releases

import (
	"context"
	"fmt"
	"strconv"

	"github.com/fedstreamer/streamer/internal/kafka"
)

// Writer appends releases to a topic, for one goroutine.
type Writer struct {
	Client *kafka.Client
	Topic  string

	// known says that the fields below have been read from the topic.
	known bool
	// newest has the highest round, at or after its Offset, if there is one.
	newest *Position
	// next is at or before the offset of the next value.
	next int64
}

// Highest reads the highest complete round from the topic.
func (w *Writer) Highest(ctx context.Context) (round int64, found bool, err error) {
	w.known, w.newest = false, nil
	// The end comes first, so that nothing before it escapes the search.
	bounds, err := w.Client.Bounds(ctx, w.Topic)
	if err != nil {
		return 0, false, err
	}
	newest, found, err := Newest(ctx, w.Client, w.Topic)
	if err != nil {
		return 0, false, err
	}
	w.known, w.next = true, bounds[partition].End
	if found {
		w.newest = &newest
	}
	return newest.Round, found, nil
}

// Holds reports whether the topic has a round, or a higher one. It searches only if the
// topic's bounds no longer cover the newest that the Writer knows of.
func (w *Writer) Holds(ctx context.Context, round int64) (bool, error) {
	if w.newest != nil && w.newest.Round >= round {
		bounds, err := w.Client.Bounds(ctx, w.Topic)
		if err != nil {
			return false, err
		}
		if held := bounds[partition]; held.Start <= w.newest.Offset && w.newest.Offset < held.End && w.next <= held.End {
			return true, nil
		}
	}
	highest, found, err := w.Highest(ctx)
	return found && highest >= round, err
}

// Append writes a release, whether or not its round is the highest.
func (w *Writer) Append(ctx context.Context, round int64, value *kafka.Measured) error {
	if !w.known {
		if _, _, err := w.Highest(ctx); err != nil {
			return err
		}
	}
	newest := w.newest
	if newest == nil || round >= newest.Round {
		newest = &Position{round, w.next}
	}
	key, id := strconv.AppendInt(nil, round, 10), fmt.Sprint("release-", round, hintInID, newest.Offset)
	hint := kafka.Header{Key: []byte(hintHeader), Value: strconv.AppendInt(nil, newest.Offset, 10)}
	offset, err := w.Client.ProduceMeasured(ctx, w.Topic, partition, key, id, value, hint)
	if err != nil {
		w.known = false
		return err
	}
	// What another writer put in between may be higher, so the next hint must
	// wait until that has been read.
	w.known = offset == w.next+value.Records()-1
	w.newest, w.next = newest, offset+1
	return nil
}
