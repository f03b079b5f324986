package simulation

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/schemas"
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
	// uncopied, unless nil, is what had been deleted when all else that was needed got a copy.
	uncopied offsets
	// restored makes the records that rounds have admitted readable again.
	restored bool
}

func (r *retention) moves() []move {
	if r.calm || !r.plan.retention {
		return nil
	}
	return []move{{r.plan.traffic / 4, r.deleteOldEnd}}
}

// deleteOldEnd mostly stops where some entry did, since a pipeline that has lost
// a round with no checkpoint does nothing more.
func (r *retention) deleteOldEnd() {
	partition := r.fleet.anyPartition()
	before := r.random.Int64N(int64(len(r.fleet.log[partition])) + 1)
	if r.ledger.round() >= 0 && r.chance(0.6) {
		before = pick(r.world, pick(r.world, r.ledger.rounds...), r.ledger.resume).cursor(partition).Offset
	}
	r.deleteBefore(partition, before)
}

func (r *retention) deleteBefore(partition int32, before int64) {
	if before > r.deleted[partition] {
		r.counts["deletion"]++
		r.note("partition %d is deleted before offset %d", partition, before)
		r.deleted[partition] = before
		r.fleet.source.DeleteBefore(partition, before)
	}
}

// outlastIdleFleet deletes the whole log once the fleet has gone quiet. The owner must
// have recorded what it read with no round to close, and go on after a kill or a stop.
func (r *retention) outlastIdleFleet() {
	r.stopAll()
	m := r.machines[0]
	restart := func() {
		if m.idle() {
			r.operator.run(m, r.operator.settings, 0)
		}
	}
	recorded := func() bool { return r.ledger.resume.reaches(r.fleet.ends()) }
	r.await("what was sent is recorded", recorded, restart)
	partition := r.fleet.anyPartition()
	if r.plan.copies && !r.plan.windows {
		r.fleet.send(partition, []update{{client: "ahead", round: r.ledger.round() + 2, weight: 1, values: r.vector()}})
	}
	offset := r.fleet.ends()[partition].Offset
	r.fleet.send(partition, []update{{flaw: schemas.ReasonMalformed}})
	if r.chance(0.5) {
		isStraggler := func(rejected pipeline.Rejected) bool { return rejected.Index == partition && rejected.Offset == offset }
		r.await("a straggler is read", func() bool { return recorded() || (!m.idle() && slices.ContainsFunc(m.user.rejected, isStraggler)) }, restart)
		r.counts["clean stop before retention"]++
		r.stopAll()
		r.require(recorded(), "%s stopped cleanly, and did not record what it had read", m.user.name)
	}
	r.await("a straggler is recorded", recorded, restart)
	r.counts["idle spell past retention"]++
	r.awaitCopies(m)
	if !m.idle() {
		m.user.crash()
	}
	for _, end := range r.fleet.ends() {
		r.deleteBefore(end.Partition, end.Offset)
	}
	restart()
	// A round's checkpoint may come a little later, and that of progress does not.
	m.user.mustGoOn = r.ledger.resume.isProgress()
}

// awaitCopies lets an owner idle until every deadline has passed, and then for long enough to copy.
func (r *retention) awaitCopies(m *machine) {
	if !r.plan.copies {
		return
	}
	until := time.Now().Add(15 * time.Second)
	r.await("the owner has idled", func() bool { return time.Now().After(until) }, func() {})
	if !m.idle() {
		r.counts["idle spell with copies"]++
		r.uncopied = maps.Clone(r.deleted)
	}
}

// lost is what a pipeline may find neither in the log nor among its copies.
func (r *retention) lost() offsets {
	if r.uncopied != nil {
		return r.uncopied
	}
	return maps.Clone(r.deleted)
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

func (c sourceClient) Retention(context.Context) (time.Duration, error) {
	return c.world.plan.kept, nil
}
