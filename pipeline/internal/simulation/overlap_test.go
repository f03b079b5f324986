package simulation

import (
	"slices"
	"sync/atomic"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/analytics"
	"github.com/fedstreamer/streamer/executor/training"
)

// stage is a kind of call that may be under way while the next round is folded.
type stage string

const (
	committing stage = "a commit"
	releasing  stage = "a release"
	saving     stage = "a checkpoint"
)

// progress is how far a process has got, as its calls show it. The commit order is
// checked against this as each write is asked for, whether or not it then lands.
type progress struct {
	// seen is the newest round that it has read in the ledger, or -1.
	seen int64
	// proposal is the newest entry of its term, and readBack is set once it has
	// read that the entry won.
	proposal *entry
	readBack bool
	// everyRound lists its sinks that leave no round out.
	everyRound []*sinkStore
	// folding is the round whose fold it began last.
	folding atomic.Int64
}

func (p *process) beginTerm() { p.proposal, p.readBack = nil, false }

func (p *process) noteLedgerRead() {
	p.seen, p.readBack = p.world.ledger.round(), p.proposal != nil && p.proposal.won
}

func (p *process) checkRead(round int64, act string) {
	p.world.require(round <= p.seen, "%s %s round %d before it had read the entry of round %d", p.name, act, round, round)
}

func (p *process) checkEntryOrder(e *entry) {
	// A new owner completes an intent before it claims.
	if slices.Contains([]string{"progress", "intent", "round", "tasks", "evaluation"}, e.Kind) && e.Restored == nil && e.intent == nil {
		p.world.require(p.readBack, "%s appended %v before it had read back its last entry", p.name, e)
		p.checkReleased(e.open()-1, "appended the next entry")
	}
	p.proposal, p.readBack = e, false
}

func (p *process) checkRejectionOrder() {
	p.world.require(p.readBack, "%s stored rejections before it had read back its last entry", p.name)
}

func (p *process) checkCheckpointOrder(round int64) {
	p.checkRead(round, "saved")
	p.checkReleased(round, "saved a checkpoint")
}

func (p *process) checkReleased(round int64, act string) {
	p.tellSinksOfGaps()
	for _, sink := range p.everyRound {
		p.world.require(round == 0 || sink.mayLack(round) || sink.highest() >= round, "%s %s before the %s held round %d", p.name, act, sink.name, round)
	}
}

// isPast reports whether the process committed a round, or tries to, and has
// begun to fold a later one.
func (p *process) isPast(round int64) bool {
	return p.proposal != nil && p.proposal.Kind == "round" && p.folding.Load() > round
}

// overlaps reports whether the loop has gone on beside a call. A checkpoint may be
// asked for with a round open, so there a fold must have begun since.
func (p *process) overlaps(c *call) bool {
	if c.stage == saving {
		return p.isPast(max(c.round, c.folding))
	}
	return c.stage != "" && p.isPast(c.round)
}

// countOverlap counts an event once for each stage that it interrupts.
func (p *process) countOverlap(event string) {
	stages := map[stage]bool{}
	for _, c := range p.calls.sorted() {
		if c.stage != "" && p.isPast(c.round) && !stages[c.stage] {
			stages[c.stage] = true
			p.world.counts[event+" with the next round read during "+string(c.stage)]++
		}
	}
}

// The watched rules tell when a fold begins. Fetches would not, since they run
// ahead of the loop.
type watchedTraining struct {
	*training.Rule
	process *process
}

func (r watchedTraining) Form(state executor.State, round int64) (executor.Form, error) {
	r.process.folding.Store(round)
	return r.Rule.Form(state, round)
}

type watchedAnalytics struct {
	*analytics.Rule
	process *process
}

func (r watchedAnalytics) Form(state executor.State, round int64) (executor.Form, error) {
	r.process.folding.Store(round)
	return r.Rule.Form(state, round)
}
