package sources

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/schemas"
)

// Start says where in its source a new pipeline begins. The zero Start is the
// oldest record.
type Start struct {
	// Latest passes over every record that is there already.
	Latest bool
	// Time, unless zero, begins each partition at its first record with that
	// timestamp or a later one, or else at its end. The source must be a Seeker.
	Time time.Time
}

// Seeker is a Source that finds records by their timestamps.
type Seeker interface {
	Source
	// OffsetsAt gives each partition's first record with a timestamp at or after
	// a time. It leaves out a partition that has none.
	OffsetsAt(ctx context.Context, at time.Time) (map[Partition]int64, error)
}

// ParseStart reads earliest, latest, a date in UTC, or an RFC 3339 time.
func ParseStart(text string) (Start, error) {
	switch text {
	case "earliest", "beginning":
		return Start{}, nil
	case "latest", "end":
		return Start{Latest: true}, nil
	}
	for _, layout := range []string{time.RFC3339, time.DateOnly} {
		if at, err := time.Parse(layout, text); err == nil && at.Unix() >= 0 {
			return Start{Time: at}, nil
		}
	}
	return Start{}, errors.New("is not earliest, latest or a time from 1970 on, such as 2026-03-14 or 2026-03-14T09:00:00+01:00")
}

// String gives what ParseStart reads.
func (s Start) String() string {
	switch {
	case s.Latest:
		return "latest"
	case s.Time.IsZero():
		return "earliest"
	default:
		return s.Time.UTC().Format(time.RFC3339Nano)
	}
}

// Check gives a *schemas.SettingError if a source cannot begin there.
func (s Start) Check(source Source) error {
	_, seeks := source.(Seeker)
	switch {
	case s.Time.IsZero():
		return nil
	case s.Latest:
		return schemas.BadSetting("source.start", "cannot be both a time and the latest record")
	case s.Time.Unix() < 0:
		return schemas.BadSetting("source.start", "cannot be before 1970")
	case !seeks:
		return schemas.BadSetting("source.start", "cannot be a time, because the source does not find records by their timestamps")
	default:
		return nil
	}
}

// Offsets gives the offset at which each partition begins now.
func (s Start) Offsets(ctx context.Context, source Source) (map[Partition]int64, error) {
	if err := s.Check(source); err != nil {
		return nil, err
	}
	// The bounds come first, so that no record which arrives in between is passed over.
	bounds, err := source.Bounds(ctx)
	var found map[Partition]int64
	if err == nil && !s.Time.IsZero() {
		found, err = source.(Seeker).OffsetsAt(ctx, s.Time)
	}
	offsets := make(map[Partition]int64, len(bounds))
	for partition, held := range bounds {
		if offset, exists := found[partition]; exists {
			offsets[partition] = min(offset, held.End)
		} else if s.Latest || !s.Time.IsZero() {
			offsets[partition] = held.End
		} else {
			offsets[partition] = held.Start
		}
	}
	return offsets, err
}

// OffsetsAt implements Seeker.
func (k *Kafka) OffsetsAt(ctx context.Context, at time.Time) (map[Partition]int64, error) {
	all := map[Partition]int64{}
	for _, topic := range k.topics {
		offsets, err := k.client.OffsetsAt(ctx, topic, at)
		if err != nil {
			return nil, err
		}
		for index, offset := range offsets {
			all[Partition{Topic: topic, Index: index}] = offset
		}
	}
	return all, nil
}

// OffsetsAt implements Seeker.
func (m *Memory) OffsetsAt(_ context.Context, at time.Time) (map[Partition]int64, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	offsets := map[Partition]int64{}
	for index, log := range m.logs {
		first := slices.IndexFunc(log.records, func(r Record) bool { return r.Timestamp >= at.UnixMilli() })
		if first >= 0 {
			offsets[Partition{Topic: memoryTopic, Index: int32(index)}] = log.records[first].Offset
		}
	}
	return offsets, nil
}
