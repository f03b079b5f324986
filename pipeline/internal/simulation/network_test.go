package simulation

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/fedstreamer/streamer/sources"
)

var (
	errTimeout  = fmt.Errorf("timed out: %w", sources.ErrUnavailable)
	errDiskFull = errors.New("no space left on device")
)

type fault string

const (
	refused       fault = "refused"
	lostAck       fault = "lost acknowledgement"
	diskFull      fault = "full disk"
	crashBefore   fault = "crash before a call"
	crashAfter    fault = "crash after a write"
	pauseBefore   fault = "pause before a call"
	landsLate     fault = "write lands late"
	landsTwice    fault = "write lands twice"
	crashInFlight fault = "crash with a write in flight"
)

var (
	readFaults   = []fault{refused, refused, refused, crashBefore, pauseBefore}
	localFaults  = []fault{refused, lostAck, diskFull, crashBefore, crashAfter, pauseBefore}
	remoteFaults = append([]fault{landsLate, landsTwice, crashInFlight, pauseBefore}, localFaults...)
)

// call is one read or write. Its effect runs on the scheduler's goroutine.
type call struct {
	name string
	// step is set for a call that only secure rounds make.
	step string
	// stage and round are set for a call that commits a round or saves it.
	stage stage
	round int64
	// folding is the round whose fold had begun when the call was made.
	folding int64
	effect  func()
	// made and succeeded, unless nil, also run on the scheduler's goroutine: once
	// the process has made the call, and before it is told of success.
	made, succeeded func()
	// ready, unless nil, holds the call back while it is false.
	ready     func() bool
	faults    []fault
	faultRate float64
	answer    chan error
}

type callQueue struct {
	mutex sync.Mutex
	calls []*call
}

// sorted lists the calls by name, because goroutines arrive in any order, which
// the schedule must not depend on.
func (q *callQueue) sorted() []*call {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	slices.SortStableFunc(q.calls, func(a, b *call) int { return cmp.Compare(a.name, b.name) })
	return slices.Clone(q.calls)
}

func (q *callQueue) drain() []*call {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	calls := q.calls
	q.calls = nil
	return calls
}

func (p *process) await(c *call) error {
	c.answer, c.folding = make(chan error, 1), p.folding.Load()
	p.calls.mutex.Lock()
	if p.dead.Load() {
		c.answer <- errCrashed
	} else {
		p.calls.calls = append(p.calls.calls, c)
	}
	p.calls.mutex.Unlock()
	return <-c.answer
}

func (p *process) read(name string, effect func()) error {
	return p.await(&call{name: name, effect: effect, faults: readFaults, faultRate: p.world.plan.faultRate / 5})
}

// write has an effect that may run never, later or twice if it is remote.
func (p *process) write(remote bool, c *call) error {
	c.faults, c.faultRate = localFaults, p.world.plan.faultRate
	if remote {
		c.faults = remoteFaults
	}
	if c.step != "" && c.step != askingSeals {
		// Few calls lie between an intent and its round, and each must meet every fault.
		c.faultRate = 0.35
	}
	return p.await(c)
}

// network answers calls in any order, and makes them fail.
type network struct {
	*world
	inFlight []*call
}

// noticeCalls takes in the calls that processes have made since the last move.
func (n *network) noticeCalls() {
	for _, p := range n.processes {
		for _, c := range p.calls.sorted() {
			if c.made != nil {
				c.made()
				c.made = nil
			}
		}
	}
}

func (n *network) moves() (moves []move) {
	for _, p := range n.processes {
		if p.paused && !n.calm {
			continue
		}
		for _, c := range p.calls.sorted() {
			if c.ready == nil || c.ready() {
				moves = append(moves, move{n.speedOf(c), func() { n.answer(p, c) }})
			}
		}
	}
	for i, c := range n.inFlight {
		moves = append(moves, move{0.3, func() {
			n.inFlight = slices.Delete(n.inFlight, i, i+1)
			n.note("lands at last: %s", c.name)
			c.effect()
		}})
	}
	return moves
}

func (n *network) speedOf(c *call) float64 {
	switch {
	case c.stage == "" || c.stage != n.plan.slow:
		return 6
	case c.stage == saving:
		return 0.1
	default:
		return 1
	}
}

func (n *network) answer(p *process, c *call) {
	var f fault
	if !n.calm && n.chance(c.faultRate) {
		f = pick(n.world, c.faults...)
		n.counts[string(f)]++
		n.countIf(c.step != "", string(f)+" at "+c.step)
	}
	n.note("%s: %s %s", p.name, c.name, f)
	if p.overlaps(c) {
		n.counts["next round read during "+string(c.stage)]++
	}
	var err error
	switch f {
	case pauseBefore:
		p.paused = true
		return
	case refused:
		err = errTimeout
	case diskFull:
		err = errDiskFull
	case crashBefore:
	case landsLate, crashInFlight:
		n.inFlight, err = append(n.inFlight, c), errTimeout
	case landsTwice:
		n.inFlight = append(n.inFlight, c)
		c.effect()
	case lostAck:
		c.effect()
		err = errTimeout
	default:
		c.effect()
	}
	if f == crashBefore || f == crashAfter || f == crashInFlight {
		p.crash()
		return
	}
	p.calls.mutex.Lock()
	p.calls.calls = slices.DeleteFunc(p.calls.calls, func(other *call) bool { return other == c })
	p.calls.mutex.Unlock()
	if err == nil && c.succeeded != nil {
		c.succeeded()
	}
	c.answer <- err
}
