package cut

import (
	"cmp"
	"slices"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/sources"
)

// Needed gives the records that later rounds will read again, as sorted ranges of offsets
// that do not touch.
func (b *Book) Needed() map[sources.Partition][]sources.Bounds {
	needed := neededRanges{}
	for _, set := range b.unfinished.sets {
		for _, offset := range set.Offsets {
			needed.add(set.Partition, offset, offset)
		}
	}
	for waiter := range b.waiting.upcoming(0) {
		partition := waiter.Partition.Value()
		needed.addChunks(partition, waiter.Chunks)
		needed.add(partition, waiter.Offset, waiter.Offset)
	}
	for window := range b.windows.all {
		needed.addParts(window.Parts)
	}
	for _, pane := range b.windows.kept {
		needed.addParts(pane.Parts)
	}
	return needed.joined()
}

// Records gives those in the spans of a pane, in the form of Needed.
func (r *Recall) Records() map[sources.Partition][]sources.Bounds {
	needed := neededRanges{}
	needed.addParts(r.Pane.Parts)
	return needed.joined()
}

// RecordsOf gives the records of some positions, in the form of Needed.
func RecordsOf(admitted *ledger.Admitted) []sources.Bounds {
	var ranges []sources.Bounds
	for _, run := range admitted.Runs {
		ranges = append(ranges, sources.Bounds{Start: run.Offset, End: run.Offset + run.Records})
	}
	return joinRanges(ranges)
}

type neededRanges map[sources.Partition][]sources.Bounds

func (n neededRanges) add(partition sources.Partition, first, last int64) {
	ranges := n[partition]
	// Most waiters follow the one before, so joining them here keeps the list short.
	if i := len(ranges) - 1; i >= 0 && ranges[i].Start <= first && first <= ranges[i].End {
		ranges[i].End = max(ranges[i].End, last+1)
		return
	}
	n[partition] = append(ranges, sources.Bounds{Start: first, End: last + 1})
}

func (n neededRanges) addParts(parts []ledger.Part) {
	for _, part := range parts {
		for _, span := range part.Spans {
			n.add(part.Partition, span.First, span.Last)
		}
		for _, chunks := range part.Chunks {
			n.addChunks(part.Partition, chunks)
		}
	}
}

func (n neededRanges) joined() map[sources.Partition][]sources.Bounds {
	for partition, ranges := range n {
		n[partition] = joinRanges(ranges)
	}
	return n
}

func (n neededRanges) addChunks(partition sources.Partition, chunks *ledger.Chunks) {
	if chunks == nil {
		return
	}
	for _, offset := range chunks.Offsets {
		n.add(partition, offset, offset)
	}
}

func joinRanges(ranges []sources.Bounds) []sources.Bounds {
	slices.SortFunc(ranges, func(a, b sources.Bounds) int { return cmp.Compare(a.Start, b.Start) })
	joined := ranges[:1]
	for _, r := range ranges[1:] {
		if last := &joined[len(joined)-1]; r.Start <= last.End {
			last.End = max(last.End, r.End)
		} else {
			joined = append(joined, r)
		}
	}
	return joined
}
