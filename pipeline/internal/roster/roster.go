// Package roster says who may take part: the tasks that are out, the devices that rest or
// are blocked, and the releases that are evaluated or stable. It does no I/O.
package roster

import (
	"encoding/json"
	"slices"

	"github.com/fedstreamer/streamer/internal/format/plan"
	"github.com/fedstreamer/streamer/pipeline/devices"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/rounds"
)

const (
	// maxDeclined bounds the older declines that a plan repeats.
	maxDeclined = 256
	// maxLapsed bounds the lapsed tasks whose updates may still count.
	maxLapsed = 10_000
)

// Roster follows from a ledger's entries alone. Its lists never change, so a copy is a snapshot.
type Roster struct {
	// Devices is the devices.Settings of the newest term.
	Devices json.RawMessage `json:"devices,omitempty"`
	// LastTask is the newest id, and Tasks are in the order of theirs.
	LastTask int64          `json:"last_task,omitempty"`
	Tasks    []ledger.Task  `json:"tasks,omitempty"`
	Declined []plan.Decline `json:"declined,omitempty"`
	// Recent has the rounds whose clients still rest, oldest first.
	Recent []Cohort `json:"recent,omitempty"`
	// Blocked is sorted.
	Blocked []ledger.Client `json:"blocked,omitempty"`
	// Unblocked has the blocks that have ended at a place in the log which no round has passed yet.
	Unblocked []Unblock `json:"unblocked,omitempty"`

	// Pending has the releases that are being evaluated, and Candidate is the newest that has been.
	Pending   []int64        `json:"pending,omitempty"`
	Candidate int64          `json:"candidate,omitempty"`
	Reports   ledger.Reports `json:"reports,omitzero"`
	// Result is the newest evaluation that has one, and ResultBefore the release of the one before.
	Result       *ledger.Evaluated `json:"result,omitempty"`
	ResultBefore int64             `json:"result_before,omitempty"`
	// Reached is the evaluation that met stop.reaches.
	Reached *ledger.Evaluated `json:"reached,omitempty"`
	Stable  *Stable           `json:"stable,omitempty"`
	// RollBack is set from a failed evaluation until the rollback that it calls for.
	RollBack bool `json:"roll_back,omitempty"`
}

// Cohort is the Counted of a round's entry.
type Cohort struct {
	Round   int64  `json:"round"`
	Clients []byte `json:"clients"`
}

// Stable is the release that was promoted last. Its Metrics are those that later releases are held against.
type Stable struct {
	Release int64              `json:"release"`
	Metrics map[string]float64 `json:"metrics,omitempty"`
	// Undone says that an operator has rolled back to before it.
	Undone bool `json:"undone,omitempty"`
}

// Settings reads Devices.
func (r *Roster) Settings() (settings devices.Settings) {
	// With none, the settings are zero.
	_ = json.Unmarshal(r.Devices, &settings)
	return settings
}

// Size is about the bytes that the roster takes in a checkpoint.
func (r *Roster) Size() int {
	const itemBytes = 120
	size := itemBytes * (len(r.Tasks) + len(r.Declined) + len(r.Blocked))
	for _, cohort := range r.Recent {
		size += len(cohort.Clients)
	}
	return size
}

// After gives the roster that follows an entry. Only a round needs the rules.
func (r Roster) After(entry *ledger.Entry, rules rounds.Settings) Roster {
	switch entry.Kind {
	case ledger.Origin, ledger.Claim:
		r.startTerm(entry)
	case ledger.Round:
		r.closeRound(entry, rules)
	case ledger.Tasks:
		r.changeTasks(&entry.Direction)
	case ledger.Evaluation:
		r.closeEvaluation(entry.Evaluated)
	case ledger.Promotion:
		r.promoteByHand(entry.Promoted)
	case ledger.Block:
		r.block(entry.Client)
	case ledger.Unblock:
		r.unblock(entry.Client, entry.From)
	default:
	}
	if entry.Candidate != nil {
		r.Pending, r.Candidate = append(slices.Clip(r.Pending), entry.Round), entry.Round
	}
	if entry.Reports != nil {
		r.Reports = *entry.Reports
	}
	return r
}

// promoteByHand overrules a rollback to the release before. A release that was never
// evaluated takes over that one's metrics, so that promote.max_drop still applies.
func (r *Roster) promoteByHand(promoted *ledger.Promoted) {
	stable := &Stable{Release: promoted.Release, Metrics: promoted.Metrics}
	if stable.Metrics == nil && r.Stable != nil {
		stable.Metrics = r.Stable.Metrics
	}
	r.Stable, r.RollBack = stable, false
}

func (r *Roster) startTerm(entry *ledger.Entry) {
	// Other settings may give other answers.
	r.Declined = nil
	if entry.Devices == nil {
		return
	}
	r.Devices = entry.Devices
	if r.Settings().Evaluation == nil {
		r.dropEvaluations(func(int64) bool { return true })
	}
}

func (r *Roster) closeRound(entry *ledger.Entry, rules rounds.Settings) {
	open, oldest := entry.Round+1, entry.Round
	if rules.Mode == rounds.Async && entry.Restored == nil {
		oldest -= rules.MaxStaleness
	}
	r.Tasks = without(r.Tasks, func(task ledger.Task) bool {
		_, settled := slices.BinarySearch(entry.Settled, task.ID)
		return task.Kind == plan.Train && (settled || task.Release < oldest)
	})
	r.Declined = without(r.Declined, func(decline plan.Decline) bool { return decline.Until <= open })
	r.Recent = without(r.Recent, func(cohort Cohort) bool { return cohort.Round+rules.MinSeparation <= open })
	r.Unblocked = without(r.Unblocked, func(ended Unblock) bool { return ended.isBefore(entry.Resume.Cursors) })
	if entry.Counted != nil {
		r.Recent = append(slices.Clip(r.Recent), Cohort{entry.Round, entry.Counted})
	}
	if entry.Restored == nil {
		return
	}
	r.RollBack = false
	if entry.Reshaped != nil {
		// It undoes no release.
		return
	}
	if r.Stable != nil && entry.LostFrom == 0 && entry.Restored.Round <= r.Stable.Release {
		r.Stable = &Stable{r.Stable.Release, r.Stable.Metrics, entry.Restored.Round < r.Stable.Release}
		if !r.Stable.Undone {
			// The stable model needs no second evaluation, whatever is promoted later.
			r.Candidate = entry.Round
		}
	}
	r.dropEvaluations(func(release int64) bool { return release > entry.Restored.Round })
	if r.Reached != nil && r.Reached.Release > entry.Restored.Round {
		r.Reached = nil
	}
}

func (r *Roster) changeTasks(change *ledger.Direction) {
	tasks, replaced := slices.Clone(r.Tasks), map[[2]string]bool{}
	for state, ids := range map[ledger.TaskState][]int64{ledger.Answered: change.Answered, ledger.Lapsed: change.Lapsed} {
		for _, id := range ids {
			if at, found := findTask(tasks, id); found {
				tasks[at].State = state
			}
		}
	}
	for _, task := range change.Given {
		r.LastTask, replaced[[2]string{task.Client, task.Kind}] = task.ID, true
	}
	surplus := -maxLapsed
	for _, task := range tasks {
		if task.State == ledger.Lapsed {
			surplus++
		}
	}
	tasks = slices.DeleteFunc(tasks, func(task ledger.Task) bool {
		if task.State != ledger.Lapsed {
			return false
		}
		surplus--
		return surplus >= 0 || replaced[[2]string{task.Client, task.Kind}]
	})
	r.Tasks = append(tasks, change.Given...)
	r.addDeclines(change)
}

func findTask(tasks []ledger.Task, id int64) (at int, found bool) {
	return slices.BinarySearchFunc(tasks, id, func(task ledger.Task, id int64) int { return int(task.ID - id) })
}

func (r *Roster) addDeclines(change *ledger.Direction) {
	outdated := map[string]bool{}
	for _, decline := range change.Declined {
		outdated[decline.Client] = true
	}
	for _, task := range change.Given {
		outdated[task.Client] = task.Kind == plan.Train
	}
	declined := slices.Concat(without(r.Declined, func(decline plan.Decline) bool { return outdated[decline.Client] }), change.Declined)
	r.Declined = declined[max(0, len(declined)-max(maxDeclined, len(change.Declined))):]
}

func (r *Roster) closeEvaluation(evaluated *ledger.Evaluated) {
	r.dropEvaluations(func(release int64) bool { return release == evaluated.Release })
	if evaluated.Cause == ledger.Abandoned {
		return
	}
	result := *evaluated
	result.Admitted, result.Rule = nil, nil
	if r.Result != nil {
		r.ResultBefore = r.Result.Release
	}
	r.Result, r.RollBack = &result, result.RollBack
	if result.Verdict == ledger.Passed || (r.Stable != nil && r.Stable.Release == result.Release) {
		r.Stable = &Stable{Release: result.Release, Metrics: result.Metrics}
	}
	if result.Reached {
		r.Reached = &result
	}
}

func (r *Roster) dropEvaluations(drop func(release int64) bool) {
	r.Pending = without(r.Pending, drop)
	r.Tasks = without(r.Tasks, func(task ledger.Task) bool { return task.Kind == plan.Evaluate && drop(task.Release) })
}

// without leaves the list alone, and copies it only if something goes.
func without[T any](list []T, drop func(T) bool) []T {
	if !slices.ContainsFunc(list, drop) {
		return list
	}
	return slices.DeleteFunc(slices.Clone(list), drop)
}
