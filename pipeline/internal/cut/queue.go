package cut

import "github.com/fedstreamer/streamer/pipeline/internal/ledger"

// queue is the open round's view of the waiting updates: the book's, less those
// it has taken, and those it has added. The book changes only when a round closes.
type queue struct {
	book  *Book
	taken int
	added blocks[ledger.Waiter]
}

func (q *queue) len() int { return q.book.waiting.count - q.taken + q.added.len() }

// front is the next update whose round has come, or nil.
func (q *queue) front() *ledger.Waiter {
	if due := q.book.waiting.due; q.taken < len(due) {
		return &due[q.taken].Waiter
	}
	return nil
}

// close gives the round's changes, which must be committed to the book before
// the queue is used again.
func (q *queue) close(cursors []ledger.Cursor) ledger.WaitingChange {
	change := ledger.WaitingChange{Taken: q.taken, Added: ledger.EncodeWaiters(q.added.values(), cursors)}
	q.taken, q.added = 0, nil
	return change
}
