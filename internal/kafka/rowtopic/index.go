package rowtopic

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/fedstreamer/streamer/internal/format/rowrecord"
	"github.com/fedstreamer/streamer/internal/kafka"
)

const (
	// firstStep is how many offsets a search first goes back.
	firstStep = 16
	// keptWindows bounds an index's memory.
	keptWindows = 50_000
	// noRound is the oldest round of a partition that has shown none.
	noRound = math.MaxInt64
)

// index knows where each window's newest round lies, among the records that it has read.
// It reads back from the end only as far as a question needs, and reads no record twice
// but those of the window asked for.
type index struct {
	client  *kafka.Client
	topic   string
	tails   []tail
	windows map[rowrecord.Window]*place
	// With twice keep windows it forgets the older half. Those that end at or before
	// forgotten may then be missing.
	keep      int
	forgotten int64
	// writing is the round that is about to be written. Records of it are of an earlier
	// attempt, and may lack some tombstones, so they are passed over.
	writing int64
}

// span is the offsets from one to before another.
type span struct{ from, to int64 }

// tail is the part of a partition that has been read. Rounds rise along it.
type tail struct {
	span
	oldestRound int64
}

// place is where a round's records lie, with a span for each partition that it could use.
type place struct {
	round int64
	spans []span
	// used is the number of partitions that it has written.
	used int
}

// isWhole is false for a transaction that was committed on only some of its partitions,
// as a crash of the embedded broker can leave one.
func (p *place) isWhole() bool {
	found := 0
	for _, offsets := range p.spans {
		if offsets.to > 0 {
			found++
		}
	}
	return found >= p.used
}

func newIndex(client *kafka.Client, topic string, bounds map[int32]kafka.Bounds) *index {
	x := &index{client: client, topic: topic, keep: keptWindows, writing: noRound}
	x.reset(bounds)
	return x
}

func (x *index) reset(bounds map[int32]kafka.Bounds) {
	x.tails = make([]tail, len(bounds))
	for partition, held := range bounds {
		x.tails[partition] = tail{span{held.End, held.End}, noRound}
	}
	x.windows, x.forgotten = map[rowrecord.Window]*place{}, math.MinInt64
}

// worthKeeping is false for no index, for that of a topic that has changed its shape,
// and for one that has more to catch up on than it has read.
func (x *index) worthKeeping(bounds map[int32]kafka.Bounds) bool {
	if x == nil || len(x.tails) != len(bounds) {
		return false
	}
	var read, unread int64
	for partition, held := range bounds {
		t := x.tails[partition]
		if held.End < t.to {
			return false
		}
		read += t.to - t.from
		unread += held.End - t.to
	}
	return unread <= read
}

// highest gives the highest round that is whole. The index must be new.
func (x *index) highest(ctx context.Context, bounds map[int32]kafka.Bounds) (round int64, found bool, _ error) {
	if err := x.readBack(ctx, bounds, func(t tail) bool { return t.oldestRound != noRound }, nil); err != nil {
		return 0, false, err
	}
	var newest *place
	for _, at := range x.windows {
		if newest == nil || at.round > newest.round {
			newest = at
		}
	}
	switch {
	case newest == nil:
		return 0, false, nil
	case newest.isWhole():
		return newest.round, true, nil
	default:
		return newest.round - 1, true, nil
	}
}

// keysBefore gives the keys for which a release's window has rows, and the number of partitions that
// they are spread over. Its newest round has them all, since that had a tombstone for any other.
func (x *index) keysBefore(ctx context.Context, release Release, bounds map[int32]kafka.Bounds) (keys map[string]bool, partitions int, err error) {
	x.writing = release.Round
	at, err := x.find(ctx, release.Window, bounds)
	if err != nil || at == nil {
		return nil, len(bounds), err
	}
	keys = map[string]bool{}
	for partition, offsets := range at.spans {
		offsets.from = max(offsets.from, bounds[int32(partition)].Start)
		err := x.scan(ctx, partition, offsets, func(value kafka.Value, round int64) {
			if round == at.round && value.Data != nil {
				keys[string(value.Key)] = true
			}
		})
		if err != nil {
			return nil, 0, err
		}
	}
	return keys, len(at.spans), nil
}

// find gives nil for a window that has no records.
func (x *index) find(ctx context.Context, window rowrecord.Window, bounds map[int32]kafka.Bounds) (*place, error) {
	if window.End <= x.forgotten {
		x.reset(bounds)
	}
	for partition := range x.tails {
		t, held := &x.tails[partition], bounds[int32(partition)]
		if err := x.read(ctx, partition, span{max(t.to, held.Start), held.End}, &window); err != nil {
			return nil, err
		}
		t.to = held.End
	}
	hasPassed := func(t tail) bool { return x.windows[window] != nil && t.oldestRound < x.windows[window].round }
	err := x.readBack(ctx, bounds, hasPassed, &window)
	return x.windows[window], err
}

// readBack lengthens each tail until it is long enough, or is the whole partition.
func (x *index) readBack(ctx context.Context, bounds map[int32]kafka.Bounds, enough func(tail) bool, wanted *rowrecord.Window) error {
	for step, more := int64(firstStep), true; more; step *= 2 {
		more = false
		for partition := range x.tails {
			t, start := &x.tails[partition], bounds[int32(partition)].Start
			if t.from <= start || enough(*t) {
				continue
			}
			from := max(t.from-step, start)
			if err := x.read(ctx, partition, span{from, t.from}, wanted); err != nil {
				return err
			}
			t.from, more = from, true
		}
	}
	return nil
}

// read adds some records to the index, which will not forget the wanted window.
func (x *index) read(ctx context.Context, partition int, offsets span, wanted *rowrecord.Window) error {
	// A round has one window, so only its first key is parsed.
	var at *place
	last := int64(noRound)
	return x.scan(ctx, partition, offsets, func(value kafka.Value, round int64) {
		if round != last {
			last, at = round, x.placeOf(value, round, wanted)
			x.tails[partition].oldestRound = min(x.tails[partition].oldestRound, round)
		}
		if at == nil || partition >= len(at.spans) {
			return
		}
		known := &at.spans[partition]
		if known.to == 0 {
			known.from = value.Offset
		}
		*known = span{min(known.from, value.Offset), max(known.to, value.Offset+1)}
	})
}

// placeOf gives nil for a round that a later one has amended.
func (x *index) placeOf(value kafka.Value, round int64, wanted *rowrecord.Window) *place {
	window, ok := rowrecord.WindowOf(value.Key)
	if !ok || round >= x.writing {
		return nil
	}
	at := x.windows[window]
	if at == nil || at.round < round {
		x.makeRoom(wanted)
		over := spreadOf(value, len(x.tails))
		at = &place{round, make([]span, over.of), over.used}
		x.windows[window] = at
	}
	if at.round != round {
		return nil
	}
	return at
}

func (x *index) makeRoom(wanted *rowrecord.Window) {
	if wanted == nil || len(x.windows) < 2*x.keep {
		return
	}
	ends := make([]int64, 0, len(x.windows))
	for window := range x.windows {
		ends = append(ends, window.End)
	}
	slices.Sort(ends)
	x.forgotten = max(x.forgotten, ends[len(ends)-x.keep-1])
	maps.DeleteFunc(x.windows, func(window rowrecord.Window, _ *place) bool { return window.End <= x.forgotten && window != *wanted })
}

// scan visits the records that a Writer made, and passes over others' records.
func (x *index) scan(ctx context.Context, partition int, offsets span, visit func(value kafka.Value, round int64)) error {
	if offsets.from >= offsets.to {
		return nil
	}
	return x.client.ReadValues(ctx, x.topic, int32(partition), offsets.from, false, func(value kafka.Value) error {
		if value.Offset >= offsets.to {
			return kafka.ErrStop
		}
		if round, ours := roundOf(value); ours {
			visit(value, round)
		} else if isWholeRelease(value) {
			return fmt.Errorf("topic %s has a record for each release, and consumers could not tell rows from those; release rows to another topic", x.topic)
		}
		return nil
	})
}
