package gateway

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/fedstreamer/streamer/internal/format/plan"
	"github.com/fedstreamer/streamer/schemas"
)

const (
	// A check-in that was passed on takes up room for firstPatience, and for twice as long
	// each time that the owner has said nothing.
	firstPatience, longestPatience = 300 * time.Millisecond, 5 * time.Second
	// Of the devices that fail devices.select.where, the owner is told of notesPerRelease
	// for its ledger, and of as many again after notesEvery.
	notesPerRelease = 32
	notesEvery      = time.Minute
	// Waiting devices are told to return returnEvery apart, up to longestReturn from now.
	returnEvery, longestReturn = time.Millisecond, 10 * time.Minute
)

// board answers check-ins from the newest plan, and chooses the few that the owner must
// see. All that it holds beside the plan only saves work.
type board struct {
	mu   sync.Mutex
	plan *plan.Plan
	// held has the requests that have no task yet, and asking those for which the plan has room.
	held, asking map[*request]bool
	// relayed has when each client's check-in was last passed on, while that is unanswered.
	relayed  map[string]time.Time
	patience time.Duration
	// notes are to be passed on whatever the room. noted has the clients of those since notedSince.
	notes      []*plan.CheckIn
	noted      map[string]bool
	notedSince time.Time
	// ended has the task that each client has sent its answer to, or given up, through this gateway.
	ended map[string]int64
	// lastReturn is when the device that was last turned away may return.
	lastReturn time.Time
	// work has a value while there may be something to pass on.
	work chan struct{}
}

// request is a check-in in progress. The board's mutex guards it.
type request struct {
	in     *plan.CheckIn
	answer plan.Answer
	// changed has a value if the kind or the reason of the answer has.
	changed chan struct{}
	// relays counts how often it has been passed on, and ticket is its place as of a release.
	relays  int
	ticket  float64
	release int64
}

func newBoard() *board {
	return &board{
		plan: plan.None(), held: map[*request]bool{}, asking: map[*request]bool{}, relayed: map[string]time.Time{}, patience: firstPatience,
		noted: map[string]bool{}, ended: map[string]int64{}, work: make(chan struct{}, 1),
	}
}

func signal(to chan struct{}) {
	select {
	case to <- struct{}{}:
	default:
	}
}

func (b *board) release() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.plan.Release
}

func (b *board) setPlan(next *plan.Plan, now time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if next.Release != b.plan.Release {
		b.notedSince = time.Time{}
	}
	b.plan, b.patience = next, firstPatience
	maps.DeleteFunc(b.ended, func(client string, id int64) bool { return !next.Holds(client, id) })
	if next.AllRoom() == 0 {
		clear(b.relayed)
	}
	for r := range b.held {
		b.reconsider(r, now)
	}
}

// open starts a request, which must be closed.
func (b *board) open(in *plan.CheckIn, now time.Time) *request {
	b.mu.Lock()
	defer b.mu.Unlock()
	r := &request{in: in, changed: make(chan struct{}, 1), release: -1}
	b.giveUp(in.Client, in.GaveUp)
	b.held[r] = true
	b.reconsider(r, now)
	return r
}

func (b *board) reconsider(r *request, now time.Time) {
	asked, client := *r.in, r.in.Client
	asked.Finished = cmp.Or(b.ended[client], asked.Finished)
	before := r.answer
	r.answer = b.plan.Answer(&asked, now)
	if r.answer.Kind != before.Kind || r.answer.Reason != before.Reason {
		signal(r.changed)
	}
	if r.answer.Reason == plan.Unanswered {
		b.asking[r] = true
		signal(b.work)
		return
	}
	delete(b.asking, r)
	delete(b.relayed, client)
	if r.answer.Reason == plan.Where && !b.plan.HasDeclined(client) {
		b.noteMismatch(r.in, now)
	}
}

func (b *board) noteMismatch(in *plan.CheckIn, now time.Time) {
	if now.Sub(b.notedSince) >= notesEvery {
		b.notedSince = now
		clear(b.noted)
	}
	if len(b.noted) < notesPerRelease && !b.noted[in.Client] {
		b.noted[in.Client] = true
		b.addNote(&plan.CheckIn{Client: in.Client, Attributes: in.Attributes})
	}
}

func (b *board) addNote(note *plan.CheckIn) {
	note.Relay, b.notes = plan.Note, append(b.notes, note)
	signal(b.work)
}

func (b *board) answerTo(r *request) plan.Answer {
	b.mu.Lock()
	defer b.mu.Unlock()
	return r.answer
}

// close gives a request's last answer. A device that must wait is queued behind the others
// that do, so that a fleet of any size returns at a bounded rate.
func (b *board) close(r *request, now time.Time) plan.Answer {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.held, r)
	delete(b.asking, r)
	answer := r.answer
	if answer.Kind != plan.Wait {
		return answer
	}
	queue := min(max(b.lastReturn.Sub(now), 0)+returnEvery, longestReturn)
	b.lastReturn = now.Add(queue)
	if _, relayed := b.relayed[r.in.Client]; relayed {
		queue = 0
	}
	answer.Spread(queue.Seconds())
	return answer
}

// noteSent keeps a device that checks in at once from being given the task that it has just done.
func (b *board) noteSent(client, kind string, round int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if id := b.plan.TaskFor(client, kind, round); id != 0 {
		b.ended[client] = id
	}
}

// noteRefusal frees the place of a task whose update or report the owner will never see.
func (b *board) noteRefusal(client, kind string, err error) {
	if _, rejected := errors.AsType[*schemas.Rejection](err); rejected {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.giveUp(client, b.plan.TaskFor(client, kind, 0))
	}
}

func (b *board) giveUp(client string, id int64) {
	if id != 0 && b.plan.Holds(client, id) && b.ended[client] != id {
		b.ended[client] = id
		b.addNote(&plan.CheckIn{Client: client, GaveUp: id})
	}
}

// toRelay gives the check-ins to pass on now, and when to ask again, if that is before any signal.
// It takes twice as many as there is room for, since the owner declines some.
func (b *board) toRelay(now time.Time) (batch []*plan.CheckIn, again time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	batch, b.notes = b.notes, nil
	waited := len(b.relayed)
	maps.DeleteFunc(b.relayed, func(_ string, at time.Time) bool { return now.Sub(at) >= b.patience })
	if len(b.relayed) < waited {
		b.patience = min(2*b.patience, longestPatience)
	}
	if room := 2*b.plan.AllRoom() + 2; len(b.relayed) < room {
		for _, r := range b.askingInOrder() {
			if _, waits := b.relayed[r.in.Client]; !waits && len(b.relayed) < room {
				r.relays, b.relayed[r.in.Client] = r.relays+1, now
				batch = append(batch, &plan.CheckIn{Client: r.in.Client, Attributes: r.in.Attributes, Only: r.in.Only, Relay: plan.Request})
			}
		}
	}
	if len(b.asking) > 0 {
		again = firstPatience
	}
	return batch, again
}

// askingInOrder puts last the requests that the owner has passed over before.
func (b *board) askingInOrder() []*request {
	for r := range b.asking {
		if r.release != b.plan.Release {
			r.release, r.ticket, r.relays = b.plan.Release, plan.Ticket(r.in.Client, b.plan.Release), 0
		}
	}
	return slices.SortedFunc(maps.Keys(b.asking), func(x, y *request) int { return cmp.Or(x.relays-y.relays, cmp.Compare(x.ticket, y.ticket)) })
}
