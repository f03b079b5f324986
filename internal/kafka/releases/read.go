// Package releases writes and follows a topic of releases: partition 0 holds
// one value for each, keyed by its round in decimal.
//
// The last value need not be the newest, since an owner that was paused may
// append an old round. So each value carries a hint: an offset from which
// reading is sure to find the highest round that its writer knew of. Readers
// go back to the last hint and no further.
package releases

import (
	"context"
	"strconv"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/chunk"
	"github.com/fedstreamer/streamer/internal/kafka"
)

const (
	partition = 0
	// A single record has its hint in hintHeader. Chunks have it at the end of
	// their id, after hintInID.
	hintHeader = "streamer-newest-from"
	hintInID   = "-newest-from-"
)

// Position says where a release starts.
type Position struct{ Round, Offset int64 }

// Release is one complete value.
type Release struct {
	Position
	// Data is valid only during the visit.
	Data []byte
}

// releaseIn passes over tombstones, damaged values and keys that are no round.
func releaseIn(value kafka.Value) (Release, bool) {
	round, err := strconv.ParseInt(string(value.Key), 10, 64)
	return Release{Position{round, value.FirstOffset}, value.Data}, err == nil && value.Fault == nil && len(value.Data) > 0
}

func hintIn(value kafka.Value) (offset int64, ok bool) {
	for _, header := range value.Headers {
		text, found := string(header.Value), string(header.Key) == hintHeader
		if string(header.Key) == chunk.HeaderID {
			_, text, found = strings.Cut(text, hintInID)
		}
		if offset, err := strconv.ParseInt(text, 10, 64); found && err == nil {
			// A hint past its own value comes from a topic that this one replaced.
			return offset, offset <= value.FirstOffset
		}
	}
	return 0, false
}

// Newest finds the highest complete round. It reads a topic whole only if
// none of its values has a hint.
func Newest(ctx context.Context, client *kafka.Client, topic string) (newest Position, found bool, err error) {
	var from, hint int64
	var hinted bool
	note := func(value kafka.Value) error {
		release, ok := releaseIn(value)
		if ok && (!found || release.Round >= newest.Round) {
			newest, found = release.Position, true
		}
		if offset, has := hintIn(value); ok && has && (!hinted || offset > hint) {
			hint, hinted = offset, true
		}
		return nil
	}
	some, err := client.LastValue(ctx, topic, partition, func(value kafka.Value) error {
		from = value.FirstOffset
		return note(value)
	})
	if err != nil || !some {
		return Position{}, false, err
	}
	for step := int64(1); !hinted || hint < from; step *= 2 {
		bounds, err := client.Bounds(ctx, topic)
		if err != nil {
			return Position{}, false, err
		}
		start := bounds[partition].Start
		if from <= start {
			break
		}
		from -= step
		if hinted {
			from = hint
		}
		from = max(from, start)
		// If retention has just moved the start, the next turn sees that.
		if err := client.ReadValues(ctx, topic, partition, from, false, note); kafka.IsOutOfRange(err) {
			from = bounds[partition].End
		} else if err != nil {
			return Position{}, false, err
		}
	}
	return newest, found, nil
}
