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
	waiterBytes  = 32 << 20
	joinedBytes  = 32 << 20
	minLookahead = 1024
	// maxScanners bounds the batches that are kept from one span to the next.
	maxScanners = 8
)

// Rereader fetches records that lie behind the feed: waiting updates, the spans of
// windows, and the parts of chunked values.
type Rereader struct {
	log      Log
	retire   Retire
	joiner   Joiner
	scanners map[sources.Partition]*Scanner
	// records holds nil for one that is gone.
	records map[place]*sources.Record
	// served counts the waiters since the last sweep. Looking twice as far
	// keeps the cost of planning in proportion to the work.
	served int
	// joined holds recent values, oldest first, whose rows may span rounds.
	joined     []joinedAt
	joinedSize int
}

type place struct {
	partition unique.Handle[sources.Partition]
	offset    int64
}

type joinedAt struct {
	place
	*Joined
}

// NewRereader gives what it no longer needs to retire.
func NewRereader(log Log, retire Retire) *Rereader {
	return &Rereader{log: log, retire: retire, joiner: log.Input.NewJoiner(log), scanners: map[sources.Partition]*Scanner{}}
}

// Scanner gives a partition's scanner. It is kept for the next call, since one
// round often starts in the batch where another ended.
func (r *Rereader) Scanner(partition sources.Partition) *Scanner {
	if r.scanners[partition] == nil {
		if len(r.scanners) >= maxScanners {
			r.CloseScanners()
		}
		r.scanners[partition] = r.log.Scan(partition, r.retire)
	}
	return r.scanners[partition]
}

// CloseScanners has the next scan of each partition read anew.
func (r *Rereader) CloseScanners() {
	for _, scanner := range r.scanners {
		scanner.Close()
	}
	clear(r.scanners)
}

// Waiter gives the record of the first of the upcoming waiters, or ErrGone. Waiters
// are scattered, and Kafka sends whole batches, so it gets those of several rounds
// in one sweep of each partition.
func (r *Rereader) Waiter(ctx context.Context, front ledger.Position, upcoming func() iter.Seq[ledger.Waiter]) (*sources.Record, error) {
	at := place{front.Partition, front.Offset}
	record, fetched := r.records[at]
	if !fetched {
		if err := r.sweep(ctx, upcoming()); err != nil {
			return nil, err
		}
		record = r.records[at]
	}
	r.served++
	if record == nil {
		return nil, ErrGone
	}
	return record, nil
}

func (r *Rereader) sweep(ctx context.Context, upcoming iter.Seq[ledger.Waiter]) error {
	kept, missing := map[place]*sources.Record{}, map[sources.Partition][]int64{}
	room, lookahead := waiterBytes, max(minLookahead, 2*r.served)
	for waiter := range upcoming {
		at := place{waiter.Partition, waiter.Offset}
		if _, planned := kept[at]; !planned && waiter.Chunks == nil {
			record, fetched := r.records[at]
			kept[at] = record
			if !fetched {
				missing[at.partition.Value()] = append(missing[at.partition.Value()], at.offset)
			}
			room -= int(waiter.Size) + 2*recordOverhead
		}
		lookahead--
		if room <= 0 || lookahead == 0 {
			break
		}
	}
	r.records, r.served = nil, 0
	for _, partition := range slices.SortedFunc(maps.Keys(missing), sources.Partition.Compare) {
		if err := r.fetch(ctx, partition, missing[partition], kept); err != nil {
			return err
		}
	}
	r.records = kept
	return nil
}

func (r *Rereader) fetch(ctx context.Context, partition sources.Partition, offsets []int64, into map[place]*sources.Record) error {
	slices.Sort(offsets)
	scanner, handle := r.log.Scan(partition, FreeAtOnce), unique.Make(partition)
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

// Joined gives the chunked value that was completed at a position. It is valid
// until it is retired. Joiner explains inMemory.
func (r *Rereader) Joined(ctx context.Context, at ledger.Position, inMemory int64) (*Joined, error) {
	if i := r.findJoined(at); i >= 0 {
		return r.joined[i].Joined, nil
	}
	for len(r.joined) > 0 && (len(r.joined) >= 64 || int64(r.joinedSize)+at.Chunks.Size > joinedBytes) {
		r.drop(0)
	}
	joined, err := r.joiner.Join(ctx, at, inMemory)
	if err != nil {
		return nil, err
	}
	r.joined = append(r.joined, joinedAt{place{at.Partition, at.Offset}, joined})
	r.joinedSize += len(joined.Value)
	return joined, nil
}

// Drop retires the joined value at a position, which will not be needed again.
func (r *Rereader) Drop(at ledger.Position) {
	if i := r.findJoined(at); i >= 0 {
		r.drop(i)
	}
}

func (r *Rereader) findJoined(at ledger.Position) int {
	return slices.IndexFunc(r.joined, func(j joinedAt) bool { return j.place == place{at.Partition, at.Offset} })
}

func (r *Rereader) drop(i int) {
	joined := r.joined[i].Joined
	r.joined = slices.Delete(r.joined, i, i+1)
	r.joinedSize -= len(joined.Value)
	r.retire(len(joined.Value), joined.Close)
}

// Close retires everything.
func (r *Rereader) Close() {
	for len(r.joined) > 0 {
		r.drop(0)
	}
	r.CloseScanners()
	r.joiner.Close()
}
