package cut

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/sources"
)

// waiting indexes the updates that were read before their round opened.
type waiting struct {
	// due holds those whose round has come, in the order they were read, which
	// within a partition is the offset order that folding needs.
	due   []queued
	later map[int64]blocks[queued]
	// rounds is later's keys, sorted.
	rounds   []int64
	count    int
	byDevice map[uint32]int32
	serial   int64
}

type queued struct {
	ledger.Waiter
	serial int64
}

func bySerial(a, b queued) int { return cmp.Compare(a.serial, b.serial) }

func (w *waiting) add(waiters iter.Seq[ledger.Waiter]) {
	if w.later == nil {
		w.later, w.byDevice = map[int64]blocks[queued]{}, map[uint32]int32{}
	}
	for waiter := range waiters {
		queue, known := w.later[waiter.Round]
		if !known {
			at, _ := slices.BinarySearch(w.rounds, waiter.Round)
			w.rounds = slices.Insert(w.rounds, at, waiter.Round)
		}
		w.serial++
		w.count++
		w.byDevice[waiter.Device]++
		queue.add(queued{waiter, w.serial})
		w.later[waiter.Round] = queue
	}
}

func (w *waiting) take(count int) {
	w.count -= count
	for _, taken := range w.due[:count] {
		decrement(w.byDevice, taken.Device)
	}
	w.due = w.due[count:]
	if len(w.due) == 0 {
		w.due = nil
	}
}

// decrement keeps no count of 0, so that memory does not follow the fleet.
func decrement[K comparable, N int | int32](counts map[K]N, key K) {
	counts[key]--
	if counts[key] == 0 {
		delete(counts, key)
	}
}

// open makes the updates for a round, and any before it, due.
func (w *waiting) open(round int64) {
	for len(w.rounds) > 0 && w.rounds[0] <= round {
		queue := w.later[w.rounds[0]]
		delete(w.later, w.rounds[0])
		w.rounds = w.rounds[1:]
		inOrder := len(w.due) == 0 || w.due[len(w.due)-1].serial < queue[0][0].serial
		w.due = slices.AppendSeq(slices.Grow(w.due, queue.len()), queue.values())
		if !inOrder {
			slices.SortFunc(w.due, bySerial)
		}
	}
}

// hasten has a device's updates wait for the open round, so that a saved book has them as due too.
func (w *waiting) hasten(device uint32, open int64) {
	if w.byDevice[device] == 0 {
		return
	}
	for round, queue := range w.later {
		var others blocks[queued]
		for q := range queue.values() {
			if q.Device == device {
				q.Round = open
				w.due = append(w.due, q)
			} else {
				others.add(q)
			}
		}
		w.later[round] = others
	}
	maps.DeleteFunc(w.later, func(_ int64, queue blocks[queued]) bool { return queue == nil })
	w.rounds = slices.Sorted(maps.Keys(w.later))
	slices.SortFunc(w.due, bySerial)
}

// upcoming yields waiters in about the order they will be needed.
func (w *waiting) upcoming(skip int) iter.Seq[ledger.Waiter] {
	return func(yield func(ledger.Waiter) bool) {
		queue, rounds := blocks[queued]{w.due[skip:]}, w.rounds
		for {
			for q := range queue.values() {
				if !yield(q.Waiter) {
					return
				}
			}
			if len(rounds) == 0 {
				return
			}
			queue, rounds = w.later[rounds[0]], rounds[1:]
		}
	}
}

// all yields the waiters in the order they were read.
func (w *waiting) all() iter.Seq[ledger.Waiter] {
	// With the serial beside the pointer, sorting does not wait for memory.
	type ranked struct {
		serial int64
		waiter *ledger.Waiter
	}
	everyone := make([]ranked, 0, w.count)
	gather := func(queue []queued) {
		for i := range queue {
			everyone = append(everyone, ranked{queue[i].serial, &queue[i].Waiter})
		}
	}
	gather(w.due)
	for _, queue := range w.later {
		for _, block := range queue {
			gather(block)
		}
	}
	slices.SortFunc(everyone, func(a, b ranked) int { return cmp.Compare(a.serial, b.serial) })
	return func(yield func(ledger.Waiter) bool) {
		for _, q := range everyone {
			if !yield(*q.waiter) {
				return
			}
		}
	}
}

// queue is the open round's view of the waiting updates: the book's, less those
// it has taken, and those it has added. The book changes only with an entry.
type queue struct {
	book    *Book
	taken   int
	added   blocks[ledger.Waiter]
	addedBy map[uint32]int32
	// members counts the open round's updates that progress entries have put at the
	// front of the book's. Only a restart needs them, so they count as taken.
	members int
}

func (q *queue) add(waiter ledger.Waiter) {
	if q.addedBy == nil {
		q.addedBy = map[uint32]int32{}
	}
	q.added.add(waiter)
	q.addedBy[waiter.Device]++
}

func (q *queue) lenOf(device uint32) int {
	return int(q.book.waiting.byDevice[device] + q.addedBy[device])
}

func (q *queue) len() int { return q.book.waiting.count - q.taken + q.added.len() }

// front is the next update whose round has come, or nil.
func (q *queue) front() *ledger.Waiter {
	if due := q.book.waiting.due; q.taken < len(due) {
		return &due[q.taken].Waiter
	}
	return nil
}

// close gives the round's changes, which must reach the book before the queue is used again.
func (q *queue) close(cursors []ledger.Cursor) ledger.WaitingChange {
	change := ledger.WaitingChange{Taken: q.taken}
	change.Added, change.Devices = ledger.EncodeWaiters(q.added.values(), cursors)
	*q = queue{book: q.book}
	return change
}

// progress is close for a round that stays open, and has those new members. Nothing
// may be due.
func (q *queue) progress(members blocks[ledger.Waiter], cursors []ledger.Cursor) ledger.WaitingChange {
	kept, count := q.members, members.len()
	for waiter := range q.added.values() {
		members.add(waiter)
	}
	q.added, q.taken = members, q.taken-kept
	change := q.close(cursors)
	q.members, q.taken = kept+count, kept+count
	return change
}

// WaitingBefore lists the waiting updates that reading again from some cursors would not find.
func (b *Book) WaitingBefore(cursors []ledger.Cursor) (change ledger.WaitingChange) {
	starts := map[sources.Partition]int64{}
	for _, cursor := range cursors {
		starts[cursor.Partition] = cursor.Offset
	}
	var before blocks[ledger.Waiter]
	for waiter := range b.waiting.all() {
		if waiter.Offset < starts[waiter.Partition.Value()] {
			before.add(waiter)
		}
	}
	change.Added, change.Devices = ledger.EncodeWaiters(before.values(), cursors)
	return change
}
