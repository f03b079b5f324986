package releases

import (
	"context"
	"errors"
	"time"

	"github.com/fedstreamer/streamer/internal/format/chunk"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/system/retry"
)

const retryPause = 250 * time.Millisecond

// Reader gives releases one call at a time, each of a higher round than the
// last. One goroutine uses it.
type Reader struct {
	client *kafka.Client
	topic  string

	// round is that of the last release given, if started.
	round   int64
	started bool
	// from is where to read on, if placed, and span is how many offsets the last
	// release took.
	from, span int64
	placed     bool
}

// NewReader makes a Reader that starts at the topic's newest release.
func NewReader(client *kafka.Client, topic string) *Reader {
	return &Reader{client: client, topic: topic}
}

// Next waits for a release and visits it. With newest, it passes over those that
// have been superseded. After an error it can be called again.
func (r *Reader) Next(ctx context.Context, newest bool, visit func(Release) error) error {
	for {
		if err := r.Try(ctx, newest, visit); !kafka.IsOutOfRange(err) {
			return err
		}
	}
}

// Try is Next, but fails with a *kafka.OutOfRangeError if the topic no longer
// holds the Reader's place.
func (r *Reader) Try(ctx context.Context, newest bool, visit func(Release) error) error {
	return r.read(ctx, newest, visit, kafka.ErrStop)
}

// Follow visits a topic's newest release, and then each higher round as it
// arrives, until ctx ends or visit fails. It waits out a broker that is down
// and a topic that is not made yet.
func Follow(ctx context.Context, client *kafka.Client, topic string, visit func(Release) error) error {
	reader := NewReader(client, topic)
	var visitErr error
	mayPass := func(err error) bool {
		return visitErr == nil && (lostPlace(err) || errors.Is(err, kafka.ErrUnavailable))
	}
	return retry.Every(retryPause).While(ctx, "follow the releases", mayPass, func() error {
		return reader.read(ctx, false, func(release Release) error {
			visitErr = visit(release)
			return visitErr
		}, nil)
	})
}

func lostPlace(err error) bool { return kafka.IsOutOfRange(err) || errors.Is(err, kafka.ErrNoTopic) }

// read visits releases until there is an error. With kafka.ErrStop as afterVisit,
// it visits only one.
func (r *Reader) read(ctx context.Context, newest bool, visit func(Release) error, afterVisit error) (err error) {
	defer func() { r.placed = r.placed && !lostPlace(err) }()
	if newest && r.placed {
		bounds, err := r.client.Bounds(ctx, r.topic)
		if err != nil {
			return err
		}
		// One more release of the same size is cheaper to read than to search for.
		r.placed = bounds[partition].End-r.from <= r.span
	}
	from, lowest := r.from, r.round
	if !r.placed {
		position, found, err := Newest(ctx, r.client, r.topic)
		if err != nil {
			return err
		}
		from, lowest = position.Offset, position.Round
		if !found {
			from = kafka.FromStart
		}
	}
	return r.client.ReadValues(ctx, r.topic, partition, from, true, func(value kafka.Value) error {
		release, ok := releaseIn(value)
		if !ok || release.Round < lowest || (r.started && release.Round <= r.round) {
			return nil
		}
		if err := visit(release); err != nil {
			return err
		}
		r.round, r.started, r.placed = release.Round, true, true
		r.from, r.span = value.Offset+1, value.Offset-value.FirstOffset+1
		if info, chunked, _ := chunk.Find(value.Headers); chunked && r.span != int64(info.Count) {
			// A later release may have begun between these chunks.
			r.from = value.FirstOffset + 1
		}
		return afterVisit
	})
}
