package topiclog

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"

	"github.com/fedstreamer/streamer/internal/format/chunk"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/sources"
)

// Ledger is a store.Ledger on a topic's one partition. A position is the offset
// of an entry's first record.
//
// A chunked entry counts only if no other record lies between its chunks.
// Otherwise a reader that resumed at that other record would miss the entry,
// and disagree with one that read from the start about who won a round.
type Ledger struct {
	Log
	// MayBeAbsent reads a missing topic as empty, since the pipeline has never
	// run. A writer made the topic, so to it a missing one is an error.
	MayBeAbsent bool
}

// CheckStart fails if the ledger's first entries were deleted.
func (l *Ledger) CheckStart(ctx context.Context) error {
	bounds, err := l.Client.Bounds(ctx, l.Topic)
	switch {
	case l.isAbsent(err):
		return nil
	case err == nil && bounds[0].Start > 0:
		return fmt.Errorf("the ledger's first entries were deleted (%w): "+
			"restore the topic, or start again under another name", l.outOfRange(0, bounds[0]))
	default:
		return err
	}
}

// Append adds an entry, in chunks if it is large.
func (l *Ledger) Append(ctx context.Context, entry []byte) error {
	last, err := l.Client.ProduceValue(ctx, l.Topic, 0, nil, rand.Text(), func(w io.Writer) error {
		_, err := w.Write(entry)
		return err
	})
	chunks := int64(len(entry)+chunk.Size-1) / chunk.Size
	if err == nil && chunks > 1 {
		err = l.checkUnbroken(ctx, last-chunks+1, last)
	}
	if err != nil {
		return fmt.Errorf("appending to the ledger: %w", err)
	}
	return nil
}

// checkUnbroken succeeds if the records from first to last are one entry.
func (l *Ledger) checkUnbroken(ctx context.Context, first, last int64) error {
	unbroken := false
	err := l.Client.ReadValues(ctx, l.Topic, 0, first, false, func(value kafka.Value) error {
		unbroken = value.FirstOffset == first && value.Offset == last
		return kafka.ErrStop
	})
	if err == nil && !unbroken {
		return fmt.Errorf("%w: another writer came between the entry's chunks", sources.ErrUnavailable)
	}
	return err
}

// Read visits the entries from a position on.
func (l *Ledger) Read(ctx context.Context, from int64, visit func(entry []byte, position int64) error) error {
	if from < 0 {
		return l.outOfRange(from, kafka.Bounds{})
	}
	if l.MayBeAbsent && from == 0 {
		// A fetch would first wait for the topic to appear.
		if _, err := l.Client.Partitions(ctx, l.Topic); l.isAbsent(err) {
			return nil
		}
	}
	var stopped error
	err := l.Client.ReadValues(ctx, l.Topic, 0, from, false, func(value kafka.Value) error {
		info, chunked, _ := chunk.Find(value.Headers) // Wrong headers are a Fault.
		switch {
		case value.Fault != nil:
			return fmt.Errorf("topic %s has an unreadable entry at offset %d, and only this pipeline may write to it: %w",
				l.Topic, value.Offset, value.Fault)
		case chunked && value.Offset-value.FirstOffset+1 != int64(info.Count):
			return nil
		}
		stopped = visit(value.Data, value.FirstOffset)
		return stopped
	})
	switch missing, isMissing := errors.AsType[*kafka.OutOfRangeError](err); {
	case stopped != nil:
		return stopped
	case isMissing:
		return l.outOfRange(missing.Offset, missing.Bounds)
	case l.isAbsent(err) && from > 0:
		return l.outOfRange(from, kafka.Bounds{})
	case l.isAbsent(err):
		return nil
	default:
		return err
	}
}

func (l *Ledger) isAbsent(err error) bool { return l.MayBeAbsent && errors.Is(err, kafka.ErrNoTopic) }

func (l *Ledger) outOfRange(offset int64, bounds kafka.Bounds) error {
	return &sources.OutOfRangeError{Partition: sources.Partition{Topic: l.Topic}, Offset: offset, Bounds: bounds}
}
