package feed

import (
	"fmt"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/sources"
)

// transactionPatience is how long a transaction may hold a partition up unreported.
const transactionPatience = 10 * time.Second

// barrier keeps records in their order of arrival while an open transaction hides some.
// Otherwise newer records on other partitions would take their places in a round.
//
// It is the end offsets of one survey. The next is set only when a record past it comes
// up, so transactions that overlap without end still let the feed move on.
type barrier struct {
	// held lists the readers that had records hidden before it.
	held []*Reader
	// next is the newest survey, if that found any hidden.
	next map[sources.Partition]sources.Bounds
}

// noteHeld takes in a survey.
func (f *Feed) noteHeld(bounds map[sources.Partition]sources.Bounds) {
	isHeld := func(r *Reader) bool { return bounds[r.Partition].Held > 0 }
	b := &f.barrier
	b.held, b.next = slices.DeleteFunc(b.held, func(r *Reader) bool { return !isHeld(r) }), nil
	if !f.options.UntilEnd && slices.ContainsFunc(f.readers, isHeld) {
		b.next = bounds
	}
}

// awaitsTransaction reports whether a hidden record may be older than a reader's head.
func (f *Feed) awaitsTransaction(head *Reader) bool {
	b := &f.barrier
	hidesOlder := func(r *Reader) bool {
		return r.next < r.barrier && r.batch == nil && !r.parked && r.failures == 0 && r.timestamp <= head.timestamp
	}
	if b.next != nil && head.next >= head.barrier && !slices.ContainsFunc(b.held, hidesOlder) {
		b.held = b.held[:0]
		for _, reader := range f.readers {
			bounds := b.next[reader.Partition]
			reader.barrier = bounds.End + bounds.Held
			if bounds.Held > 0 {
				b.held = append(b.held, reader)
			}
		}
		b.next = nil
	}
	return slices.ContainsFunc(b.held, hidesOlder)
}

// noteTransactions reports a partition that is held up at one offset for long. A busy
// transactional producer always has one open, but the offset moves.
func (f *Feed) noteTransactions(bounds map[sources.Partition]sources.Bounds) {
	at := &f.survey.heldAt
	if now := bounds[at.Partition]; now.Held > 0 && now.End == at.Offset {
		f.survey.held.Note(f.ctx, fmt.Errorf("a producer's transaction is open at offset %d of %s, and rounds wait for it; "+
			"kafka-transactions.sh finds and aborts one that hangs", at.Offset, at.Partition))
		return
	}
	f.survey.held.Note(f.ctx, nil)
	// The partitions take turns, so that one with short transactions hides no other.
	last, _ := f.find(at.Partition)
	for i := range f.readers {
		partition := f.readers[(last+1+i)%len(f.readers)].Partition
		if bounds[partition].Held > 0 {
			*at = ledger.Cursor{Partition: partition, Offset: bounds[partition].End}
			return
		}
	}
}
