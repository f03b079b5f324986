// Package rowtopic writes a topic that has a keyed record for each row of results, so
// that the last record of each key gives the table.
//
// A round is one transaction, and each of its records names it in a header. So the last
// record of each partition tells the highest round, also after compaction. A writer
// fences the others before it reads that, and writes only higher rounds. An owner that
// was paused is therefore refused by the brokers, or else sees that it is behind.
package rowtopic

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/fedstreamer/streamer/internal/kafka"
)

// Writer appends releases to a topic, for one goroutine.
type Writer struct {
	Client *kafka.Client
	Topic  string
	Logger *slog.Logger

	// tenure is nil before the first release, and after a failure.
	tenure *tenure
	// warnedOfNotes is set once the log has said that the cluster refuses them.
	warnedOfNotes bool
}

// tenure is what holds for as long as no other writer has fenced this one.
type tenure struct {
	transactor *kafka.Transactor
	settings   kafka.Settings
	index      *index
	highest    int64
	found      bool
}

// id names the topic's transactions, and the group that keeps its note.
func (w *Writer) id() string { return w.Topic + ".streamer" }

// Highest reads the highest round. It fences nobody.
func (w *Writer) Highest(ctx context.Context) (round int64, found bool, err error) {
	bounds, err := w.Client.Bounds(ctx, w.Topic)
	if err != nil {
		return 0, false, err
	}
	round, found, err = newIndex(w.Client, w.Topic, bounds).highest(ctx, bounds)
	if err != nil {
		return 0, false, err
	}
	noted, isNoted, err := w.readNote(ctx, bounds)
	if isNoted && (!found || noted > round) {
		return noted, true, nil
	}
	return round, found, err
}

// Append writes a release, unless the topic holds its round or a higher one.
func (w *Writer) Append(ctx context.Context, release Release) error {
	return w.appendStamped(ctx, release, timestampFor)
}

func (w *Writer) appendStamped(ctx context.Context, release Release, stamp stamper) error {
	wasHeld := w.tenure != nil
	err := w.try(ctx, release, stamp)
	if wasHeld && err != nil && !errors.Is(err, kafka.ErrUnavailable) {
		// Another writer has fenced this one since, or the cluster has forgotten an idle one.
		err = w.try(ctx, release, stamp)
	}
	if errors.Is(err, kafka.ErrTimestamp) {
		// The topic hides its settings, or the broker's clock differs.
		err = w.try(ctx, release, func(_ int64, _ kafka.Settings, now time.Time) int64 { return now.UnixMilli() })
	}
	return err
}

// stamper chooses the records' time.
type stamper func(windowEnd int64, settings kafka.Settings, now time.Time) int64

func (w *Writer) try(ctx context.Context, release Release, stamp stamper) (err error) {
	held := w.tenure
	w.tenure = nil
	if held == nil {
		if held, err = w.fence(ctx); err != nil {
			return err
		}
	}
	if !held.found || release.Round > held.highest {
		if err := w.write(ctx, held, release, stamp(release.Window.End, held.settings, time.Now())); err != nil {
			return err
		}
		held.highest, held.found = release.Round, true
	}
	w.tenure = held
	return nil
}

func (w *Writer) fence(ctx context.Context) (_ *tenure, err error) {
	held := &tenure{}
	held.settings, err = w.Client.TopicConfig(ctx, w.Topic)
	// A cluster that refuses to tell was warned of at the start.
	if errors.Is(err, kafka.ErrUnavailable) || errors.Is(err, kafka.ErrNoTopic) {
		return nil, err
	}
	if held.transactor, err = w.Client.NewTransactor(ctx, w.id(), w.Topic); err != nil {
		return nil, err
	}
	held.highest, held.found, err = w.Highest(ctx)
	return held, err
}

func (w *Writer) write(ctx context.Context, held *tenure, release Release, timestamp int64) error {
	bounds, err := w.Client.Bounds(ctx, w.Topic)
	if err != nil {
		return err
	}
	partitions := len(bounds)
	var earlier map[string]bool
	if release.Amends {
		if !held.index.worthKeeping(bounds) {
			held.index = newIndex(w.Client, w.Topic, bounds)
		}
		if earlier, partitions, err = held.index.keysBefore(ctx, release, bounds); err != nil {
			return err
		}
	}
	if len(release.Keys)+len(earlier) > 0 {
		if err := held.transactor.Commit(ctx, release.messages(earlier, partitions, timestamp)); err != nil {
			return err
		}
	}
	if len(release.Keys) > 0 {
		return nil
	}
	return w.writeNote(ctx, release.Round, bounds)
}
