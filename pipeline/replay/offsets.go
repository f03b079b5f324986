package replay

import (
	"slices"

	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/sources"
)

// offsetsOf gives each partition's first record of which no row has been read.
func offsetsOf(cursors []ledger.Cursor) map[sources.Partition]int64 {
	offsets := map[sources.Partition]int64{}
	for _, cursor := range cursors {
		offsets[cursor.Partition] = cursor.Offset + int64(min(cursor.Row, 1))
	}
	return offsets
}

// records gives the offsets that the selected rounds read after a history, as far as a log holds them.
func (s span) records(start *history.History, held map[sources.Partition]sources.Bounds) map[sources.Partition]sources.Bounds {
	first := start.Book.Earliest()
	if start.Tip.Round == 0 {
		// Other settings judge again what was rejected before the first round.
		first = offsetsOf(start.StartedAt)
	}
	wanted := map[sources.Partition]sources.Bounds{}
	for partition, end := range offsetsOf(s.cursors) {
		if bounds, exists := held[partition]; exists {
			wanted[partition] = sources.Bounds{Start: min(max(bounds.Start, first[partition]), end), End: end}
		}
	}
	return wanted
}

// reachesEnd reports whether a log holds nothing after some offsets.
func reachesEnd(wanted, held map[sources.Partition]sources.Bounds) bool {
	for partition, bounds := range held {
		if wanted[partition].End < bounds.End {
			return false
		}
	}
	return true
}

// liesBefore reports whether a row had been read when reading stood at some cursors.
func liesBefore(at ledger.Position, cursors []ledger.Cursor) bool {
	return slices.ContainsFunc(cursors, func(c ledger.Cursor) bool {
		return c.Partition == at.Partition.Value() && (at.Offset < c.Offset || (at.Offset == c.Offset && at.Row < c.Row))
	})
}
