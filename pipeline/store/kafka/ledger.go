package kafka

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/fedstreamer/streamer/internal/format/chunk"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/pipeline/store/internal/shared"
	"github.com/fedstreamer/streamer/sources"
)

// topicLedger is a Ledger on a topic's one partition. A position is the offset
// of an entry's first record.
//
// A chunked entry counts only if no other record lies between its chunks.
// Otherwise a reader that resumed at that other record would miss the entry,
// and disagree with one that read from the start about who won a round.
type topicLedger struct {
	client   *kafka.Client
	topic    string
	readOnly bool
}

func openLedger(ctx context.Context, client *kafka.Client, topic string, readOnly bool) (*topicLedger, error) {
	if !readOnly {
		if err := ensureLastingTopic(ctx, client, topic, 1); err != nil {
			return nil, err
		}
	}
	ledger := &topicLedger{client: client, topic: topic, readOnly: readOnly}
	bounds, err := client.Bounds(ctx, topic)
	switch {
	case ledger.isAbsent(err):
	case err != nil:
		return nil, err
	case bounds[0].Start > 0:
		return nil, fmt.Errorf("the ledger's first entries were deleted (%w): "+
			"restore the topic, or start again under another name", ledger.outOfRange(0, bounds[0]))
	}
	return ledger, nil
}

func (l *topicLedger) Append(ctx context.Context, entry []byte) error {
	if l.readOnly {
		return fmt.Errorf("topic %s is %w", l.topic, shared.ErrReadOnly)
	}
	last, err := l.client.ProduceValue(ctx, l.topic, 0, nil, rand.Text(), writeBytes(entry))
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
func (l *topicLedger) checkUnbroken(ctx context.Context, first, last int64) error {
	unbroken := false
	err := l.client.ReadValues(ctx, l.topic, 0, first, false, func(value kafka.Value) error {
		unbroken = value.FirstOffset == first && value.Offset == last
		return errEnough
	})
	switch {
	case unbroken:
		return nil
	case err != nil && !errors.Is(err, errEnough):
		return err
	default:
		return fmt.Errorf("%w: another writer came between the entry's chunks", sources.ErrUnavailable)
	}
}

func (l *topicLedger) Read(ctx context.Context, from int64, visit func(entry []byte, position int64) error) error {
	if from < 0 {
		return l.outOfRange(from, kafka.Bounds{})
	}
	var stopped error
	err := l.client.ReadValues(ctx, l.topic, 0, from, false, func(value kafka.Value) error {
		info, chunked, _ := chunk.Find(value.Headers) // Wrong headers are a Fault.
		switch {
		case value.Fault != nil:
			return fmt.Errorf("topic %s has an unreadable entry at offset %d, and only this pipeline may write to it: %w",
				l.topic, value.Offset, value.Fault)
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

// isAbsent tells a reader that the pipeline has never run. A writer made the
// topic, so to it a missing one is an error.
func (l *topicLedger) isAbsent(err error) bool { return l.readOnly && errors.Is(err, kafka.ErrNoTopic) }

func (l *topicLedger) outOfRange(offset int64, bounds kafka.Bounds) error {
	return &sources.OutOfRangeError{
		Partition: sources.Partition{Topic: l.topic},
		Offset:    offset,
		Bounds:    bounds,
	}
}
