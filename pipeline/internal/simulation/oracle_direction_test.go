package simulation

import (
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"math"
	"slices"
)

// directionOracle follows the ledger of a directed schedule. Timing decides who asks and
// who answers, so it takes those from the ledger, and demands that each was allowed.
type directionOracle struct {
	*world
	account *account
	// tasks has those that may still count, and lastTask is the newest id.
	tasks    map[int64]*heldTask
	lastTask int64
	blocked  map[string]bool
	// restedSince is the round in which each client that still rests has counted.
	restedSince map[string]int64
	separation  int64
	counted     map[position]bool
	// planned is the highest version of the plans that followed earlier entries.
	planned int64
	// stopped is set once a plan has said done.
	stopped bool
	evaluations
}

type heldTask struct {
	task
	state  string
	writer *process
}

func newDirectionOracle(w *world) *directionOracle {
	o := &directionOracle{
		world: w, account: newAccount(w), tasks: map[int64]*heldTask{}, blocked: map[string]bool{}, restedSince: map[string]int64{},
		counted: map[position]bool{}, evaluations: evaluations{stable: -1, gated: map[int64]bool{}, results: map[int64]*evaluated{}},
	}
	o.checkPlans(w.ledger.chain[0])
	return o
}

// next checks an entry and its plans, and gives the updates that count if it is a round.
func (o *directionOracle) next(e *entry) (counted []row) {
	o.checkRollbackComesFirst(e)
	switch e.Kind {
	case "claim":
		if e.settings.every == 0 && e.LostFrom == 0 {
			o.dropEvaluations(func(int64) bool { return true })
		}
	case "round":
		counted = o.closeRound(e)
	case "tasks":
		o.changeTasks(e)
	case "evaluation":
		o.closeEvaluation(e)
	case "promotion":
		o.promoteByHand(e)
	case "block", "unblock":
		o.setBlocked(e)
	}
	o.nominate(e)
	o.checkPlans(e)
	return counted
}

func (o *directionOracle) dropTasks(drop func(*heldTask) bool) {
	maps.DeleteFunc(o.tasks, func(_ int64, t *heldTask) bool { return drop(t) })
}

func (o *directionOracle) countTasks(has func(*heldTask) bool) (count int) {
	for _, t := range o.tasks {
		if has(t) {
			count++
		}
	}
	return count
}

func (o *directionOracle) setBlocked(e *entry) {
	o.counts[e.Kind]++
	o.blocked[e.Client] = e.Kind == "block"
	if isOwn := func(t *heldTask) bool { return t.Client == e.Client }; o.countTasks(isOwn) > 0 {
		o.counts["block that took a task"]++
		o.dropTasks(isOwn)
	}
}

func (o *directionOracle) closeRound(e *entry) (counted []row) {
	if e.Restored != nil {
		o.dropTasks(func(t *heldTask) bool { return t.Kind == "train" })
		o.rollBack(e)
		o.beginRests(e, nil)
		return nil
	}
	s, unsettled := e.settings, slices.Clone(e.Settled)
	o.require(!o.hasStopped(s, e.Round-1), "%v comes after the stop", e)
	if o.stopped {
		o.counts["round after a raised stop"]++
	}
	for reason := range e.Rejected {
		o.counts["rejected as "+reason]++
	}
	counted = o.rowsOf(e)
	o.require(len(devicesOf(counted)) == len(counted) && len(counted) <= s.rounds.Goal, "%v has a client twice, or too many: %v", e, counted)
	for _, r := range counted {
		o.require(!o.counted[r.at], "%v counts %v again", e, r.at)
		o.counted[r.at] = true
		o.checkMayTakePart(e, r.client)
		o.checkRested(e, r.client)
		if !o.settleTask(e, &unsettled, r.client, "train", r.round-1) {
			o.counts["update counted without a task"]++
		}
	}
	o.require(len(unsettled) == 0, "%v settles tasks %v, and counts nothing for them", e, unsettled)
	if e.hasExpired() {
		counted = nil
	}
	o.beginRests(e, counted)
	o.dropTasks(func(t *heldTask) bool { return t.Kind == "train" && t.Release < e.Round-s.rounds.MaxStaleness })
	return counted
}

func (w *world) rowsOf(e *entry) (rows []row) {
	for _, at := range e.admitted() {
		r := row{update: w.fleet.log[at.Partition][at.Offset].rows[at.Row], at: at, needs: at.Offset}
		for _, partition := range e.Admitted {
			if partition.Partition == at.Partition {
				r.needs = slices.Min(append(slices.Clone(partition.Chunks[at.Offset].Offsets), at.Offset))
			}
		}
		rows = append(rows, r)
	}
	return rows
}

func (o *directionOracle) checkMayTakePart(e *entry, client string) {
	o.require(!o.blocked[client], "%v has %s, who is blocked", e, client)
	o.require(!o.account.atCap(e.settings, client), "%v has %s, who is at the cap", e, client)
}

// beginRests also ends the rests that are over, which a raised min_separation does not bring back.
func (o *directionOracle) beginRests(e *entry, counted []row) {
	if e.Restored == nil {
		// A rollback keeps the setting of the round before it.
		o.separation = e.settings.rounds.MinSeparation
	}
	maps.DeleteFunc(o.restedSince, func(_ string, from int64) bool { return from+o.separation <= e.Round+1 })
	if e.Cause == "abandoned" || o.separation == 1 {
		return
	}
	for _, r := range counted {
		o.restedSince[r.client] = e.Round
	}
}

func (o *directionOracle) checkRested(e *entry, client string) {
	from, rests := o.restedSince[client]
	o.require(!rests || e.open() >= from+e.settings.rounds.MinSeparation, "%v has %s, who counted in round %d and rests", e, client, from)
	o.require(!o.account.rests(e.settings, client), "%v has %s, who has sat out too few noised releases", e, client)
}

// settleTask crosses off the task that an update or a report answers, and reports whether there
// is one. A release of -1 stands for any.
func (o *directionOracle) settleTask(e *entry, unsettled *[]int64, client, kind string, release int64) bool {
	at := slices.IndexFunc(*unsettled, func(id int64) bool {
		t := o.tasks[id]
		return t != nil && t.Client == client && t.Kind == kind && (release < 0 || t.Release == release)
	})
	if at < 0 {
		o.require(!e.settings.selects, "%v counts %s, who has no task left to %s", e, client, kind)
		return false
	}
	t := o.tasks[(*unsettled)[at]]
	if t.state == "lapsed" {
		o.counts["lapsed task that counted"]++
	}
	if t.writer != e.writer {
		o.counts["task that outlived its owner"]++
	}
	delete(o.tasks, t.ID)
	*unsettled = slices.Delete(*unsettled, at, at+1)
	return true
}

func (o *directionOracle) changeTasks(e *entry) {
	for state, ids := range map[string][]int64{"answered": e.Answered, "lapsed": e.Lapsed} {
		for _, id := range ids {
			o.require(o.tasks[id] != nil, "%v has task %d %s, which is not out", e, id, state)
			o.counts[state+" task"]++
			o.tasks[id].state = state
		}
	}
	for _, decline := range e.Declined {
		o.counts["declined as "+decline.Reason]++
	}
	for _, given := range e.Given {
		o.require(given.ID > o.lastTask, "%v gives task %d again", e, given.ID)
		o.counts["task to "+given.Kind]++
		o.checkEligible(e, given)
		o.dropTasks(func(t *heldTask) bool { return t.Client == given.Client && t.Kind == given.Kind && t.state == "lapsed" })
		o.lastTask, o.tasks[given.ID] = given.ID, &heldTask{given, "out", e.writer}
		o.checkLimit(e, given)
	}
}

func (o *directionOracle) checkEligible(e *entry, given task) {
	s, client := e.settings, given.Client
	o.checkMayTakePart(e, client)
	o.require(!o.account.helpers.atCap(e.settings, client), "%v gives a task to %s, whom the helper has capped", e, client)
	o.require(!s.where || client != outdated, "%v gives a task to %s, who fails where", e, client)
	busy := o.countTasks(func(t *heldTask) bool { return t.Client == client && t.state == "out" })
	o.require(busy == 0, "%v gives %s a second task", e, client)
	if given.Kind == "evaluate" {
		o.require(slices.Contains(o.pending, given.Release), "%v has release %d evaluated, which is not open", e, given.Release)
		o.require(s.holdout == 0 || isHeldOut(client, s.holdout), "%v has %s evaluate, who is not held out", e, client)
		return
	}
	o.require(given.Release == e.Round, "%v has %s train from release %d", e, client, given.Release)
	o.require(!isHeldOut(client, s.holdout), "%v has %s train, who is held out", e, client)
	o.require(!o.hasStopped(s, e.Round), "%v has %s train after the stop", e, client)
	o.checkRested(e, client)
}

func isHeldOut(client string, fraction float64) bool {
	sum := sha256.Sum256([]byte("holdout:" + client))
	return float64(binary.BigEndian.Uint64(sum[:])) < fraction*math.MaxUint64
}

// checkLimit counts an answered task too, except in async rounds, where that frees its place.
func (o *directionOracle) checkLimit(e *entry, given task) {
	s := e.settings
	goal, takesPlace := s.rounds.Goal, func(t *heldTask) bool { return t.Release == given.Release && t.state != "lapsed" }
	if given.Kind == "evaluate" {
		goal = s.reports
	} else if s.rounds.Mode == "async" {
		o.counts["task in an async round"]++
		takesPlace = func(t *heldTask) bool { return t.state == "out" }
	}
	limit := unselectedTasks
	if s.selects {
		limit = int(math.Ceil(float64(goal) * (1 + s.extra)))
	}
	out := o.countTasks(func(t *heldTask) bool { return t.Kind == given.Kind && takesPlace(t) })
	o.require(out <= limit, "%v has %d tasks out to %s, and the limit is %d", e, out, given.Kind, limit)
	if out == limit {
		o.counts["full set of tasks"]++
	}
}

// checkPlans holds each plan against the ledger as its writer had left it.
func (o *directionOracle) checkPlans(e *entry) {
	earlier := o.planned
	for _, p := range e.plans {
		o.counts["plan"]++
		o.require(p.version > earlier, "plan %d follows %v, and an earlier plan %d outranks it", p.version, e, earlier)
		o.planned, o.stopped = max(o.planned, p.version), o.stopped || p.Done
		o.require(p.Release == e.Round, "plan %d follows %v, and names release %d", p.version, e, p.Release)
		o.checkPlannedTasks(e, p)
		halted := o.hasStopped(e.settings, e.Round)
		o.require(halted == (p.Halted == "stopping"), "plan %d after %v is halted by %q", p.version, e, p.Halted)
		if p.Done {
			o.checkDone(e, halted)
		}
	}
}

func (o *directionOracle) checkPlannedTasks(e *entry, p publishedPlan) {
	live := 0
	for _, planned := range p.Tasks {
		held := o.tasks[planned.ID]
		o.require(held != nil && held.task == planned.task && planned.Exhausted == (held.state == "lapsed") && planned.Answered == (held.state != "out"),
			"plan %d has %v, which the ledger does not hold after %v", p.version, planned, e)
		if !planned.Exhausted {
			live++
		}
		round, rate := planned.Release, 2
		if planned.Kind == "train" {
			round++
		}
		if round >= e.settings.slowerFrom {
			rate = 1
		}
		o.require(p.Configs[planned.Config].Rate == rate, "plan %d gives %v the config of another round", p.version, planned)
	}
	want := o.countTasks(func(t *heldTask) bool {
		return t.state != "lapsed" && (p.Halted == "" || (p.Halted == "stopping" && t.Kind == "evaluate"))
	})
	o.require(live == want, "plan %d has %d tasks, and the ledger %d after %v", p.version, live, want, e)
}
