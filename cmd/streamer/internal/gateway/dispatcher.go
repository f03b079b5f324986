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
	// Who rests is forgotten after restingFor, since a restart may have lowered rounds.min_separation.
	restingFor = time.Minute
	// Waiting devices are told to return returnEvery apart, up to longestReturn from now.
	returnEvery, longestReturn = time.Millisecond, 10 * time.Minute
)

// dispatcher answers check-ins from the newest plan, and chooses the few that the owner must
// see. All that it holds beside the plan only saves work.
type dispatcher struct {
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
	// givenUp has when the owner was last told of each of those that was given up.
	givenUp map[string]time.Time
	// resting has the declines for that reason which plans have had since restingSince.
	resting      map[string]*plan.Decline
	restingSince time.Time
	// evaluates is set once a plan has had an evaluation.
	evaluates bool
	// lastReturn is when the device that was last turned away may return.
	lastReturn time.Time
	// work has a value while there may be something to pass on.
	work chan struct{}
}

// request is a check-in in progress. The dispatcher's mutex guards it.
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

func newDispatcher() *dispatcher {
	return &dispatcher{
		plan: plan.None(), held: map[*request]bool{}, asking: map[*request]bool{}, relayed: map[string]time.Time{}, patience: firstPatience,
		noted: map[string]bool{}, ended: map[string]int64{}, givenUp: map[string]time.Time{}, resting: map[string]*plan.Decline{},
		work: make(chan struct{}, 1),
	}
}

func signal(to chan struct{}) {
	select {
	case to <- struct{}{}:
	default:
	}
}

func (d *dispatcher) release() int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.plan.Release
}

func (d *dispatcher) hasSeenEvaluation() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.evaluates
}

func (d *dispatcher) setPlan(next *plan.Plan, now time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if next.Release != d.plan.Release {
		d.notedSince = time.Time{}
		maps.DeleteFunc(d.resting, func(_ string, decline *plan.Decline) bool { return decline.Until <= next.Release+1 })
	}
	for _, decline := range next.Declined {
		if decline.Reason == plan.Resting {
			d.resting[decline.Client] = &decline
		}
	}
	d.plan, d.patience = next, firstPatience
	d.evaluates = d.evaluates || len(next.Evaluations) > 0 || slices.ContainsFunc(next.Tasks, func(task plan.Task) bool { return task.Kind == plan.Evaluate })
	maps.DeleteFunc(d.ended, func(client string, id int64) bool { return !next.Holds(client, id) })
	maps.DeleteFunc(d.givenUp, func(client string, _ time.Time) bool { return d.ended[client] == 0 })
	if next.AllRoom() == 0 {
		clear(d.relayed)
	}
	for r := range d.held {
		d.reconsider(r, now)
	}
}

// open starts a request, which must be closed.
func (d *dispatcher) open(in *plan.CheckIn, now time.Time) *request {
	d.mu.Lock()
	defer d.mu.Unlock()
	r := &request{in: in, changed: make(chan struct{}, 1), release: -1}
	if now.Sub(d.restingSince) >= restingFor {
		d.restingSince = now
		clear(d.resting)
	}
	d.giveUp(in.Client, in.GaveUp)
	d.held[r] = true
	d.reconsider(r, now)
	return r
}

func (d *dispatcher) reconsider(r *request, now time.Time) {
	asked, client := *r.in, r.in.Client
	asked.Finished = cmp.Or(d.ended[client], asked.Finished)
	before := r.answer
	r.answer = d.plan.AnswerKnowing(d.resting[client], &asked, now)
	if r.answer.Kind != before.Kind || r.answer.Reason != before.Reason {
		signal(r.changed)
	}
	if r.answer.Reason == plan.Unanswered {
		d.asking[r] = true
		signal(d.work)
		return
	}
	delete(d.asking, r)
	delete(d.relayed, client)
	if r.answer.Reason == plan.Where && !d.plan.HasDeclined(client) {
		d.noteMismatch(r.in, now)
	}
}

func (d *dispatcher) noteMismatch(in *plan.CheckIn, now time.Time) {
	if now.Sub(d.notedSince) >= notesEvery {
		d.notedSince = now
		clear(d.noted)
	}
	if len(d.noted) < notesPerRelease && !d.noted[in.Client] {
		d.noted[in.Client] = true
		d.notes = append(d.notes, &plan.CheckIn{Client: in.Client, Attributes: in.Attributes, Relay: plan.Note})
		signal(d.work)
	}
}

func (d *dispatcher) answerTo(r *request) plan.Answer {
	d.mu.Lock()
	defer d.mu.Unlock()
	return r.answer
}

// close gives a request's last answer. A device that must wait is queued behind the others
// that do, so that a fleet of any size returns at a bounded rate.
func (d *dispatcher) close(r *request, now time.Time) plan.Answer {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.held, r)
	delete(d.asking, r)
	answer := r.answer
	if answer.Kind != plan.Wait {
		return answer
	}
	queue := min(max(d.lastReturn.Sub(now), 0)+returnEvery, longestReturn)
	d.lastReturn = now.Add(queue)
	if _, relayed := d.relayed[r.in.Client]; relayed {
		queue = 0
	}
	answer.Spread(queue.Seconds())
	return answer
}

// noteSent keeps a device that checks in at once from being given the task that it has just done.
func (d *dispatcher) noteSent(client, kind string, round int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if id := d.plan.TaskFor(client, kind, round); id != 0 {
		d.ended[client] = id
	}
}

// noteRefusal frees the place of a task whose update or report the owner will never see.
func (d *dispatcher) noteRefusal(client, kind string, err error) {
	if _, rejected := errors.AsType[*schemas.Rejection](err); rejected {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.giveUp(client, d.plan.TaskFor(client, kind, 0))
	}
}

func (d *dispatcher) giveUp(client string, id int64) {
	if id != 0 && d.plan.Holds(client, id) && d.ended[client] != id {
		d.ended[client], d.givenUp[client] = id, time.Time{}
		signal(d.work)
	}
}

// toRelay gives the check-ins to pass on now, and when to ask again, if that is before any signal.
// It takes twice as many as there is room for, since the owner declines some.
func (d *dispatcher) toRelay(now time.Time) (batch []*plan.CheckIn, again time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	batch, d.notes = d.notes, nil
	for client, told := range d.givenUp {
		if now.Sub(told) >= longestPatience {
			d.givenUp[client], batch = now, append(batch, &plan.CheckIn{Client: client, GaveUp: d.ended[client], Relay: plan.Note})
		}
	}
	waited := len(d.relayed)
	maps.DeleteFunc(d.relayed, func(_ string, at time.Time) bool { return now.Sub(at) >= d.patience })
	if len(d.relayed) < waited {
		d.patience = min(2*d.patience, longestPatience)
	}
	if room := 2*d.plan.AllRoom() + 2; len(d.relayed) < room {
		for _, r := range d.askingInOrder() {
			if _, waits := d.relayed[r.in.Client]; !waits && len(d.relayed) < room {
				r.relays, d.relayed[r.in.Client] = r.relays+1, now
				batch = append(batch, &plan.CheckIn{Client: r.in.Client, Attributes: r.in.Attributes, Only: r.in.Only, Relay: plan.Request})
			}
		}
	}
	if len(d.asking)+len(d.givenUp) > 0 {
		again = firstPatience
	}
	return batch, again
}

// askingInOrder puts last the requests that the owner has passed over before.
func (d *dispatcher) askingInOrder() []*request {
	for r := range d.asking {
		if r.release != d.plan.Release {
			r.release, r.ticket, r.relays = d.plan.Release, plan.Ticket(r.in.Client, d.plan.Release), 0
		}
	}
	return slices.SortedFunc(maps.Keys(d.asking), func(x, y *request) int { return cmp.Or(x.relays-y.relays, cmp.Compare(x.ticket, y.ticket)) })
}
