package copies

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/fedstreamer/streamer/pipeline/internal/feed"
	"github.com/fedstreamer/streamer/sources"
)

const (
	// Budget bounds the weight of the copies that are needed. The store may hold as much
	// again that is not.
	Budget = 256 << 20
	// share is what the records with one key may take of that.
	share = Budget / 2
)

// Owner names a term.
type Owner struct {
	Pipeline string
	// Term is the ledger position of its claim.
	Term int64
}

// Keeper makes and deletes the copies of one term. It takes one call at a time.
type Keeper struct {
	set   *Set
	log   feed.Log
	owner Owner
	// done is, for each partition, the offset before which nothing is left to copy.
	done map[sources.Partition]int64
	// empty is set while the store is known to be.
	empty bool
}

// NewKeeper copies records from a log that does not fall back on the set.
func NewKeeper(set *Set, log feed.Log, owner Owner) *Keeper {
	return &Keeper{set: set, log: log, owner: owner, done: map[sources.Partition]int64{}}
}

// Needs says which copies to keep and to make.
type Needs struct {
	// Records has sorted ranges of offsets. The ledger must hold the entry that they follow
	// from, since any other copy may be deleted.
	Records map[sources.Partition][]sources.Bounds
	// Before gives the offset up to which a partition's records are to be copied now.
	Before func(sources.Partition) int64
	// Limit is the weight, of old and new copies, at which copying stops.
	Limit int
}

// tally is the weight of the copies that are needed.
type tally struct {
	total int
	byKey map[uint32]int
	// left is set once a record has been left without a copy.
	left bool
}

func (t *tally) add(key uint32, weight int) {
	t.total += weight
	t.byKey[key] += weight
}

// Keep brings the store in line with some needs, and reports whether all found room.
func (k *Keeper) Keep(ctx context.Context, needs Needs) (complete bool, err error) {
	if k.empty && !k.hasNew(needs) {
		return true, nil
	}
	used := &tally{byKey: map[uint32]int{}}
	err = k.set.inTurn(ctx, func() error { return k.keep(ctx, needs, used) })
	return !used.left, err
}

func (k *Keeper) hasNew(needs Needs) bool {
	for partition := range needs.Records {
		if len(k.newRanges(needs, partition)) > 0 {
			return true
		}
	}
	return false
}

// newRanges gives what is due to be copied of a partition.
func (k *Keeper) newRanges(needs Needs, partition sources.Partition) (ranges []sources.Bounds) {
	from, before := k.done[partition], needs.Before(partition)
	for _, r := range needs.Records[partition] {
		r.Start, r.End = max(r.Start, from), min(r.End, before)
		if r.Start < r.End {
			ranges = append(ranges, r)
		}
	}
	return ranges
}

func (k *Keeper) keep(ctx context.Context, needs Needs, used *tally) error {
	x := &k.set.index
	k.empty = false
	if err := k.set.refresh(ctx); err != nil {
		return err
	}
	switch {
	case x.owner.Pipeline != k.owner.Pipeline:
		clear(x.entries)
	case x.owner.Term > k.owner.Term:
		// A later owner's copies would seem needless to this one.
		return nil
	}
	partitions := slices.SortedFunc(maps.Keys(needs.Records), sources.Partition.Compare)
	needed := map[sources.Partition][]entry{}
	for _, partition := range partitions {
		needed[partition] = x.within(partition, needs.Records[partition])
		for _, e := range needed[partition] {
			used.add(e.key, e.weight)
			k.done[partition] = max(k.done[partition], e.offset+1)
		}
	}
	if x.stored > 2*used.total {
		if err := k.compact(ctx, partitions, needed); err != nil {
			return err
		}
	}
	for _, partition := range partitions {
		if err := k.copyNew(ctx, partition, needs, used); err != nil {
			return err
		}
	}
	k.empty = x.stored == 0 && used.total == 0
	return nil
}

func (k *Keeper) packer(ctx context.Context, partition sources.Partition) *packer {
	return &packer{owner: k.owner, partition: partition, store: func(value []byte) error { return k.set.store.Append(ctx, value) }}
}

// compact appends the copies that are needed, and then deletes all that lay before.
func (k *Keeper) compact(ctx context.Context, partitions []sources.Partition, needed map[sources.Partition][]entry) error {
	end := k.set.index.next
	for _, partition := range partitions {
		out := k.packer(ctx, partition)
		for _, e := range needed[partition] {
			p, err := k.set.load(ctx, e.place)
			if err != nil || p == nil {
				// Another owner has compacted the store meanwhile, so it is indexed anew.
				k.set.index = index{}
				return err
			}
			if err := out.add(e.from, &p.from(e.offset)[0].Record); err != nil {
				return err
			}
		}
		if err := out.flush(); err != nil {
			return err
		}
	}
	if err := k.set.store.DeleteBefore(ctx, end); err != nil {
		return err
	}
	k.set.index, k.set.last = index{next: end}, nil
	return nil
}

// copyNew passes over records that are gone already, and those past their key's share.
func (k *Keeper) copyNew(ctx context.Context, partition sources.Partition, needs Needs, used *tally) error {
	scanner, out, next := k.log.Scan(partition, feed.FreeAtOnce), k.packer(ctx, partition), k.done[partition]
	defer scanner.Close()
	for _, r := range k.newRanges(needs, partition) {
		for next = max(next, r.Start); next < r.End && used.total < needs.Limit; {
			record, err := scanner.From(ctx, next, r.End-next)
			if gone, is := errors.AsType[*feed.GoneError](err); is {
				next = gone.Next
				continue
			} else if err != nil {
				return err
			}
			if record.Offset >= r.End {
				next = r.End
				break
			}
			key, weight := keyOf(record), weigh(record)
			if used.byKey[key]+weight > share {
				used.left = true
			} else {
				used.add(key, weight)
				if err := out.add(next, record); err != nil {
					return err
				}
			}
			next = record.Offset + 1
		}
		if next < r.End {
			used.left = true
			break
		}
	}
	if err := out.flush(); err != nil {
		return err
	}
	k.done[partition] = next
	return nil
}
