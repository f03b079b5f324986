// Package direct runs beside a term's rounds. It answers devices' check-ins, evaluates and
// promotes releases, and ends training. Each decision is a ledger entry before any device
// or sink hears of it.
package direct

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/internal/format/plan"
	"github.com/fedstreamer/streamer/pipeline/devices"
	"github.com/fedstreamer/streamer/pipeline/internal/commit"
	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/roster"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/pipeline/rounds"
)

// ErrFinished says that the last round or the end of the input has been reached.
var ErrFinished = errors.New("finished")

const (
	// Entries of tasks are at least leastPause apart, and pausePerTask more for each that a
	// plan repeats. So a busy pipeline gathers more in each.
	leastPause, pausePerTask = 10 * time.Millisecond, 100 * time.Microsecond
	// gatherFor is how long changes wait that give no device a task.
	gatherFor = 250 * time.Millisecond
)

// Round is the open round.
type Round interface {
	Counts(client []byte) bool
	// Offsets is as a feed's.
	Offsets() (read, end int64)
	// Record starts to write in the ledger how far updates have been read.
	Record() error
}

// Director directs the devices of one term. One goroutine drives it, and it must be closed.
type Director struct {
	env       *setup.Env
	committer *commit.Committer
	history   *history.History
	selector  *roster.Selector
	round     Round
	checkIns  checkIns
	evaluator evaluator
	pacer     pacer
	updates   backlog

	now time.Time
	// decided is when tasks were last looked at, and due when they must be next, if ever.
	decided, due time.Time
	// haltedAsOf is the round as of which halted was worked out, or -1 after an evaluation.
	haltedAsOf int64
	// halted, unless empty, is the reason why no device may train.
	halted string
	// publishes is set once devices are known to check in, and planIsStale while they lack the newest plan.
	publishes, planIsStale bool
	// inputEnded is set once a finite source has no more rounds.
	inputEnded   bool
	warnedOfStop bool
}

// Open starts to read check-ins and reports. The selector must have the term's open round.
func Open(committer *commit.Committer, selector *roster.Selector, round Round) (*Director, error) {
	env, h := committer.Env, committer.History
	d := &Director{env: env, committer: committer, history: h, selector: selector, round: round, now: env.Now(), decided: env.Now(), haltedAsOf: -1}
	d.publishes = committer.FoundPlan() || h.Roster.LastTask > 0 || !reflect.ValueOf(env.Devices).IsZero()
	err := d.checkIns.open(committer)
	if err == nil {
		err = d.evaluator.open(d)
	}
	if err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

// Close stops reading.
func (d *Director) Close() {
	d.checkIns.close()
	d.evaluator.close()
}

// Step does a bounded piece of work, and reports whether more is ready. It gives
// ErrFinished once training and its evaluations have ended.
func (d *Director) Step(now time.Time) (busy bool, err error) {
	d.now = now
	d.updateHalted()
	// A crash may have come between a failure and its rollback, and nothing else may.
	if !d.mustRollBack() {
		if busy, err = d.evaluator.step(); err != nil {
			return false, err
		}
	}
	if d.mustRollBack() {
		return false, d.committer.RollBack()
	}
	d.updateHalted()
	if err := d.nominateLast(); err != nil {
		return false, err
	}
	more, err := d.checkIns.read()
	if err == nil && d.isDue() {
		err = d.decide()
	}
	if err != nil {
		return false, err
	}
	d.Publish()
	return busy || more, d.end()
}

// updateHalted works out whether training goes on, after each round or evaluation.
func (d *Director) updateHalted() {
	round := d.history.Tip.Round
	if d.haltedAsOf == round {
		return
	}
	d.pacer.noteRound(d.history)
	d.haltedAsOf, d.planIsStale, d.halted = round, true, ""
	if d.env.Devices.Evaluation == nil && d.env.Devices.Stop.Metric != "" {
		d.warnIfStopIsUnmeasured(roundMetrics(d.history))
	}
	if hasStopped(&d.env.Devices, d.history) {
		d.halted = plan.Stopping
	} else if d.publishes && d.committer.Budget().Exhausted {
		d.halted = plan.Budget
	}
}

// Halted reports whether no more rounds may be cut.
func (d *Director) Halted() bool { return d.halted == plan.Stopping }

func (d *Director) isDone() bool { return d.Halted() && !hasEvaluationsLeft(&d.env.Devices, d.history) }

func (d *Director) end() error {
	switch {
	case d.isDone():
		d.env.Logger.Info("training has reached its stop", "round", d.history.Tip.Round)
		return ErrFinished
	case d.halted == plan.Budget && (d.history.Roster.LastTask > 0 || (d.env.Plans != nil && !d.env.UntilEnd)):
		// Devices are told to wait, so no round would close to say it.
		return fmt.Errorf("%w: it allows no round after %d", history.ErrBudgetSpent, d.history.Tip.Round)
	case d.inputEnded || (d.Halted() && d.env.UntilEnd):
		if d.evaluator.isAtEnd() {
			return ErrFinished
		}
	}
	return nil
}

// EndInput says that a finite source has no more rounds. The reports are still read to their end.
func (d *Director) EndInput() (busy bool, err error) {
	d.inputEnded = true
	return false, d.end()
}

// Idle says that the rounds have nothing to read, and reports whether they have left work for a Step.
func (d *Director) Idle() (busy bool) { return d.isDue() }

// isDue reports whether to decide now. Otherwise it notes when that will be.
func (d *Director) isDue() bool {
	if d.env.Plans == nil && !d.evaluator.hasProgress() {
		return false
	}
	// Only in async rounds does an answer make room for another device.
	urgent := d.checkIns.hasRequests || d.selector.HasRejected() || (d.selector.HasCounted() && d.env.Rounds.Mode == rounds.Async)
	pause := leastPause + time.Duration(len(d.history.Roster.Tasks))*pausePerTask
	next := d.due
	switch {
	case d.env.Inline && (urgent || d.hasNews()):
		return true
	case urgent:
		next = d.decided
	case d.hasNews() && (next.IsZero() || next.After(d.now.Add(gatherFor))):
		next = d.now.Add(gatherFor)
	}
	if next.IsZero() {
		return false
	}
	d.due = next
	if next.Before(d.decided.Add(pause)) && !d.env.Inline {
		d.due = d.decided.Add(pause)
	}
	return !d.now.Before(d.due) && !d.committer.Directing()
}

func (d *Director) hasNews() bool {
	return len(d.checkIns.unanswered) > 0 || d.selector.HasCounted() || d.evaluator.hasProgress()
}

func (d *Director) situation() *roster.Situation {
	at := &roster.Situation{
		Now: d.now, Halted: d.halted, Counts: d.round.Counts, ReadUpTo: d.evaluator.readUpTo(),
		Evaluating: d.evaluator.wanting(), Reported: d.evaluator.has, Capped: func([]byte) bool { return false },
	}
	// After the stop no update is read, so none can be waited for.
	if !d.Halted() {
		at.ReadUpTo = earlier(at.ReadUpTo, d.updates.readUpTo(d.now, d.round.Offsets))
	}
	if settings := privacy.Of(d.env.Rule); settings != nil && settings.MaxParticipations > 0 {
		charge := d.evaluator.chargeAfter(*settings, d.history.Roster.Pending...)
		at.Capped = func(client []byte) bool { return !charge.Admits(client) }
		at.Rest = d.history.Server.Budget.Account.Open(*settings).Rest
	}
	return at
}

// decide writes an entry of tasks, if anything has changed.
func (d *Director) decide() error {
	at, checkIns := d.situation(), d.checkIns.take()
	change := d.selector.Decide(at, checkIns)
	change.Reports = d.evaluator.takeProgress(len(change.Given) > 0)
	d.pacer.noteCheckIns(checkIns, len(change.Given))
	if len(checkIns) > 0 && !d.publishes {
		d.publishes, d.haltedAsOf = true, -1
	}
	if d.selector.WouldRevive(change.Given) {
		if err := d.round.Record(); err != nil {
			return err
		}
	}
	var err error
	if len(change.Given)+len(change.Declined)+len(change.Answered)+len(change.Lapsed) > 0 || change.Reports != nil {
		err = d.commit(&ledger.Entry{Kind: ledger.Tasks, Direction: change})
	}
	d.decided, d.due = d.now, d.selector.NextExpiry(at)
	if !d.due.IsZero() && !d.due.After(d.now) {
		// The backlog must be read first.
		d.due = d.now.Add(gatherFor)
	}
	return err
}

func (d *Director) commit(entry *ledger.Entry) error {
	d.planIsStale = true
	return d.committer.Direct(entry)
}

// Publish writes the plan, if devices lack the newest.
func (d *Director) Publish() {
	d.updateHalted()
	if !d.planIsStale || !d.publishes || d.env.Plans == nil {
		return
	}
	at := d.situation()
	p := d.selector.Plan(at)
	p.Done, p.Pause, p.Backoff = d.isDone(), d.pacer.pause().Seconds(), d.pacer.backoff.Seconds()
	p.Updates, p.AsValues = setup.Expects(d.env.Rule, d.history.Server.Specs())
	p.Secure = setup.IsSecure(d.env.Rule)
	// A plan holds only text, finite numbers and checked JSON.
	data, _ := json.Marshal(p)
	d.committer.Publish(data)
	d.planIsStale, d.due = false, firstDue(d.due, d.selector.NextExpiry(at))
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

// firstDue passes over a zero time.
func firstDue(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}

// Awaits gives the work that an idle loop must run when it comes, and when to Step without any.
func (d *Director) Awaits() (checkIns, reports <-chan func() error, due time.Time) {
	return d.checkIns.events(), d.evaluator.events(), firstDue(d.due, d.evaluator.deadline())
}

// Status is what a director knows beside the roster.
type Status struct {
	// Tasks is how many are given out for a round, or 0 if no device is known to check in.
	Tasks int
	// Halted, unless empty, is the reason why no device may train.
	Halted string
	Done   bool
	// Reports counts those of each release that is being evaluated.
	Reports map[int64]int
}

// Recorded is the Status that follows from a history alone.
func Recorded(settings *devices.Settings, h *history.History) (status Status) {
	if hasStopped(settings, h) {
		status.Halted, status.Done = plan.Stopping, !hasEvaluationsLeft(settings, h)
	}
	return status
}

// Status describes the direction now.
func (d *Director) Status() Status {
	status := Status{Halted: d.halted, Done: d.isDone(), Reports: d.evaluator.counts()}
	if d.publishes && d.env.Plans != nil {
		status.Tasks = d.env.Devices.Tasks(cmp.Or(d.env.Rounds.Goal, 1))
	}
	return status
}
