package simulation

import (
	"slices"

	"github.com/fedstreamer/streamer/sources"
)

// offsets has, for each partition, the offset before which records are deleted.
type offsets map[int32]int64

func (o offsets) lacks(r row) bool { return r.needs < o[r.at.Partition] }

func (o offsets) lacksAny(rows []row) bool { return slices.ContainsFunc(rows, o.lacks) }

// retention deletes the old end of partitions, whether or not it is still needed.
type retention struct {
	*world
	deleted offsets
	// restored makes the records that rounds have admitted readable again.
	restored bool
}

func (r *retention) moves() []move {
	if r.calm || !r.plan.retention {
		return nil
	}
	return []move{{r.plan.traffic / 4, r.deleteOldEnd}}
}

// deleteOldEnd mostly stops where some round did, since a pipeline that has lost
// a round with no checkpoint does nothing more.
func (r *retention) deleteOldEnd() {
	partition := r.fleet.anyPartition()
	before := r.random.Int64N(int64(len(r.fleet.log[partition])) + 1)
	if r.ledger.round() >= 0 && r.chance(0.6) {
		before = pick(r.world, r.ledger.rounds...).cursor(partition).Offset
	}
	if before > r.deleted[partition] {
		r.counts["deletion"]++
		r.note("partition %d is deleted before offset %d", partition, before)
		r.deleted[partition] = before
		r.fleet.source.DeleteBefore(partition, before)
	}
}

func (r *retention) restore() {
	r.note("the admitted records are restored")
	r.restored = true
}

// readRestored gives nil unless a read starts at a deleted record that is back.
func (r *retention) readRestored(request sources.Request) *sources.Batch {
	partition := request.Partition.Index
	if !r.restored || request.Offset >= r.deleted[partition] {
		return nil
	}
	log := r.fleet.log[partition]
	wanted := log[request.Offset]
	for _, e := range r.ledger.rounds {
		if slices.ContainsFunc(e.admitted(), func(at position) bool { return at.Partition == partition && log[at.Offset].message == wanted.message }) {
			return &sources.Batch{Records: []sources.Record{wanted.wire}, Next: request.Offset + 1, End: int64(len(log)), Size: len(wanted.wire.Value)}
		}
	}
	return nil
}
