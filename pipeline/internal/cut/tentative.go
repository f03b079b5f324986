package cut

import (
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/rounds"
)

// Tentative cuts the first round of a pipeline while its model's variables are only those
// of one client. It keeps the place of each update that other variables would judge otherwise.
type Tentative struct {
	*counted
	// updates has those that count or are held, in the order they were read. The
	// ledger has the first listed of them.
	updates []ledger.Waiter
	listed  int
}

// NewTentative is New for counted rounds with no model. Its round is never abandoned,
// since there is no model to release unchanged.
func NewTentative(rules rounds.Settings, book *Book, pipeline string) *Tentative {
	t := &Tentative{counted: newCounted(rules, book, pipeline)}
	t.abandons = false
	return t
}

// Count implements Judge.
func (t *Tentative) Count(at *ledger.Position, verdict *Verdict) {
	t.Hold(*at)
	t.counted.Count(at, verdict)
}

// Hold keeps the place of an update that does not fit the variables.
func (t *Tentative) Hold(at ledger.Position) {
	t.updates = append(t.updates, waiterAt(at, t.book.round+1))
}

func (t *Tentative) held() int { return len(t.updates) - t.members.len() }

// Progress lists the held updates too, as waiting for the open round.
func (t *Tentative) Progress(cursors []ledger.Cursor) *ledger.Entry {
	if t.queue.front() != nil {
		return nil
	}
	var unlisted blocks[ledger.Waiter]
	for _, waiter := range t.updates[t.listed:] {
		unlisted.add(waiter)
	}
	t.listed = len(t.updates)
	t.recordMembers()
	return t.progress(unlisted, cursors)
}

// Status counts the held updates as waiting.
func (t *Tentative) Status() Status {
	status := t.counted.Status()
	status.Waiting += t.held()
	status.MustWait = true
	return status
}

// Keep gives the cutter that goes on with the round, once the held updates have been rejected.
func (t *Tentative) Keep() Cutter {
	t.abandons = t.rules.OnShortfall == rounds.Abandon
	if t.held() > 0 {
		// The next progress entry replaces the ledger's list, which may have some of them.
		t.queue.members = 0
		clear(t.recorded)
	}
	return t.counted
}

// Again gives a cutter that cuts the round afresh from the book. If the same updates
// will count, their deadline runs on.
func (t *Tentative) Again(same bool) Cutter {
	again := newCounted(t.rules, t.book, t.pipeline)
	if same {
		again.deadline = t.deadline
	}
	return again
}
