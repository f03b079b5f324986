package feed

import (
	"context"
	"errors"
	"iter"
	"maps"
	"slices"
	"unique"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/sources"
)

const (
	shelfBytes   = 32 << 20
	joinedBytes  = 32 << 20
	minLookahead = 1024
)

// Shelf fetches records that lie behind the feed: waiting updates, and the
// parts of chunked values. Waiting updates are scattered, and Kafka sends whole
// batches, so it gets those of several rounds in one sweep of each partition.
type Shelf struct {
	log    Log
	retire func(size int, release func())
	// records holds nil for one that is gone.
	records map[place]*sources.Record
	// served counts the waiters since the last sweep. Looking twice as far
	// keeps the cost of planning in proportion to the work.
	served int
	// joined holds recent values, oldest first, whose rows may span rounds.
	joined     []joinedAt
	joinedSize int
	room       joinRoom
}

type place struct {
	partition unique.Handle[sources.Partition]
	offset    int64
}

type joinedAt struct {
	place
	*Joined
}

// NewShelf makes an empty shelf. Retire takes over values that it drops.
func NewShelf(log Log, retire func(size int, release func())) *Shelf {
	return &Shelf{log: log, retire: retire}
}

// Record gives the record of the first of the upcoming waiters, or ErrGone.
func (s *Shelf) Record(ctx context.Context, front ledger.Waiter, upcoming func() iter.Seq[ledger.Waiter]) (*sources.Record, error) {
	at := place{front.Partition, front.Offset}
	record, shelved := s.records[at]
	if !shelved {
		if err := s.sweep(ctx, upcoming()); err != nil {
			return nil, err
		}
		record = s.records[at]
	}
	s.served++
	if record == nil {
		return nil, ErrGone
	}
	return record, nil
}

func (s *Shelf) sweep(ctx context.Context, upcoming iter.Seq[ledger.Waiter]) error {
	kept, missing := map[place]*sources.Record{}, map[sources.Partition][]int64{}
	room, lookahead := shelfBytes, max(minLookahead, 2*s.served)
	for waiter := range upcoming {
		at := place{waiter.Partition, waiter.Offset}
		if _, planned := kept[at]; !planned && waiter.Chunks == nil {
			record, shelved := s.records[at]
			if kept[at] = record; !shelved {
				missing[at.partition.Value()] = append(missing[at.partition.Value()], at.offset)
			}
			room -= int(waiter.Size) + 2*recordOverhead
		}
		if lookahead--; room <= 0 || lookahead == 0 {
			break
		}
	}
	s.records, s.served = nil, 0
	for _, partition := range slices.SortedFunc(maps.Keys(missing), sources.Partition.Compare) {
		if err := s.fetch(ctx, partition, missing[partition], kept); err != nil {
			return err
		}
	}
	s.records = kept
	return nil
}

func (s *Shelf) fetch(ctx context.Context, partition sources.Partition, offsets []int64, into map[place]*sources.Record) error {
	slices.Sort(offsets)
	scanner, handle := s.log.Scan(partition, nil), unique.Make(partition)
	defer scanner.Close()
	for i, offset := range offsets {
		// Reading through a short gap is cheaper than another round trip.
		span := min(offsets[len(offsets)-1]-offset+1, 4*int64(len(offsets)-i))
		if i+1 < len(offsets) && offsets[i+1]-offset > 16 {
			span = 1
		}
		record, err := scanner.At(ctx, offset, span)
		if errors.Is(err, ErrGone) {
			continue
		} else if err != nil {
			return err
		}
		copied := clone(record)
		into[place{handle, offset}] = &copied
	}
	return nil
}

// Joined gives the chunked value that was completed at an offset. It is valid
// until it is retired.
func (s *Shelf) Joined(ctx context.Context, partition unique.Handle[sources.Partition], offset int64, chunks *ledger.Chunks) (*Joined, error) {
	at := place{partition, offset}
	if i := slices.IndexFunc(s.joined, func(j joinedAt) bool { return j.place == at }); i >= 0 {
		return s.joined[i].Joined, nil
	}
	for len(s.joined) > 0 && (len(s.joined) >= 64 || int64(s.joinedSize)+chunks.Size > joinedBytes) {
		s.drop(0)
	}
	joined, err := s.log.join(ctx, &s.room, partition.Value(), offset, chunks)
	if err != nil {
		return nil, err
	}
	s.joined = append(s.joined, joinedAt{at, joined})
	s.joinedSize += len(joined.Value)
	return joined, nil
}

// Drop retires a joined value that will not be needed again.
func (s *Shelf) Drop(joined *Joined) {
	if i := slices.IndexFunc(s.joined, func(j joinedAt) bool { return j.Joined == joined }); i >= 0 {
		s.drop(i)
	}
}

func (s *Shelf) drop(i int) {
	joined := s.joined[i].Joined
	s.joined = slices.Delete(s.joined, i, i+1)
	s.joinedSize -= len(joined.Value)
	s.retire(len(joined.Value), joined.Close)
}

// Close retires everything.
func (s *Shelf) Close() {
	for len(s.joined) > 0 {
		s.drop(0)
	}
	s.room.close()
}
