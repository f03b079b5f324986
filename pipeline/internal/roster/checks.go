package roster

import (
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"sort"

	"github.com/zeebo/xxh3"

	"github.com/fedstreamer/streamer/internal/format/plan"
	"github.com/fedstreamer/streamer/pipeline/devices"
	"github.com/fedstreamer/streamer/pipeline/internal/cut"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/schemas"
)

// maxUnselected bounds what a flood of updates with no task can take of memory.
const maxUnselected = 10_000

// Selector holds a term's updates and reports against the roster, and decides who gets a task.
type Selector struct {
	// roster is the history's, so entries move it on.
	roster   *Roster
	settings devices.Settings
	rules    rounds.Settings
	seed     uint64

	// open is the open round, and clients has the hashes of those that count in it.
	open    int64
	clients []uint64
	// counted has the tasks whose updates count in it, and rejected those of either kind
	// that had something rejected since the last Decide.
	counted, rejected map[int64]bool
	// hasCounted is set if a task has been added to counted since then.
	hasCounted bool

	// unselected has the clients that have had an update rejected in the open round for lack of a task.
	unselected map[string]bool

	// declined has those of this term that still hold, of which the roster has only the newest.
	declined map[string]plan.Decline

	// tasksOf indexes indexed, which stands for the roster's tasks while they are the same list.
	indexed []ledger.Task
	tasksOf map[string][]*ledger.Task
}

// NewSelector takes settings that have their defaults. The pipeline's id seeds the hashes of names.
func NewSelector(roster *Roster, settings devices.Settings, rules rounds.Settings, pipeline string) *Selector {
	return &Selector{
		roster: roster, settings: settings, rules: rules, seed: xxh3.HashString(pipeline), counted: map[int64]bool{}, rejected: map[int64]bool{},
		unselected: map[string]bool{}, declined: map[string]plan.Decline{},
	}
}

// Open starts a round, and gives its checks.
func (s *Selector) Open(round int64) (checks cut.Checks) {
	s.open, s.clients = round, s.clients[:0]
	clear(s.counted)
	clear(s.unselected)
	maps.DeleteFunc(s.declined, func(_ string, decline plan.Decline) bool { return decline.Until <= round })
	if len(s.roster.Blocked)+len(s.roster.Unblocked) > 0 {
		checks = append(checks, blocks{s.roster})
	}
	if s.rules.MinSeparation > 1 {
		checks = append(checks, separation{s})
	}
	if s.rules.Mode != rounds.Window {
		checks = append(checks, selection{s})
	}
	return checks
}

// Close adds to a round's entry who took part.
func (s *Selector) Close(entry *ledger.Entry) {
	for id := range s.counted {
		entry.Settled = append(entry.Settled, id)
	}
	slices.Sort(entry.Settled)
	if entry.Cause == ledger.Abandoned {
		return
	}
	slices.Sort(s.clients)
	for _, hash := range s.clients {
		entry.Counted = binary.BigEndian.AppendUint64(entry.Counted, hash)
	}
}

// Rejected frees the place of the task that an update or a report was for.
func (s *Selector) Rejected(kind string, client []byte, round int64, why *schemas.Rejection) {
	if task := s.taskFor(kind, client, round); task != nil && task.State != ledger.Lapsed {
		s.rejected[task.ID] = true
	}
}

// WouldRevive reports whether one of some new tasks would make a rejected update count, if a
// later term read that again. The caller must then record the rejection first.
func (s *Selector) WouldRevive(given []ledger.Task) bool {
	revives := slices.ContainsFunc(given, func(task ledger.Task) bool { return s.unselected[task.Client] })
	if revives {
		clear(s.unselected)
	}
	return revives
}

// HasCounted reports whether the update of a task has counted since the last Decide.
func (s *Selector) HasCounted() bool { return s.hasCounted }

// HasRejected reports whether the update or report of a task has been rejected since then.
func (s *Selector) HasRejected() bool { return len(s.rejected) > 0 }

func (s *Selector) tasks(client []byte) []*ledger.Task {
	tasks := s.roster.Tasks
	if len(tasks) == 0 {
		return nil
	}
	if len(tasks) != len(s.indexed) || &tasks[0] != &s.indexed[0] {
		s.indexed, s.tasksOf = tasks, make(map[string][]*ledger.Task, len(tasks))
		for i := range tasks {
			s.tasksOf[tasks[i].Client] = append(s.tasksOf[tasks[i].Client], &tasks[i])
		}
	}
	return s.tasksOf[string(client)]
}

func (s *Selector) taskFor(kind string, client []byte, round int64) *ledger.Task {
	for _, task := range s.tasks(client) {
		if task.Kind == kind && plan.Answers(kind, task.Release, round) {
			return task
		}
	}
	return nil
}

func (s *Selector) holdout() float64 {
	if s.settings.Evaluation == nil {
		return 0
	}
	return s.settings.Evaluation.Holdout
}

// AllowReport gives a *schemas.Rejection for a client that may not evaluate a release.
func (s *Selector) AllowReport(at *ledger.Position, client []byte, release int64) error {
	switch {
	case s.roster.blocks(string(client), at):
		return errBlocked
	case s.taskFor(plan.Evaluate, client, release) != nil:
		return nil
	case s.settings.Select != nil:
		return schemas.Reject(schemas.ReasonNotSelected, "the client has no task to evaluate release %d; check in first", release)
	case s.holdout() > 0 && !plan.IsHeldOut(string(client), s.holdout()):
		return schemas.Reject(schemas.ReasonNotSelected, "only the devices of evaluation.holdout evaluate, and the client is none of them")
	default:
		return nil
	}
}

// Resting says why a client may not count in the open round yet, and in which round it may.
// The reason is empty if it may now.
func (s *Selector) Resting(client []byte) (why string, until int64) {
	hash := xxh3.HashSeed(client, s.seed)
	for _, cohort := range slices.Backward(s.roster.Recent) {
		if until = cohort.Round + s.rules.MinSeparation; until > s.open && cohort.has(hash) {
			return restingText(cohort.Round, until), until
		}
	}
	return "", 0
}

func restingText(counted, until int64) string {
	return fmt.Sprintf("it counted in round %d, and by rounds.min_separation may count again in round %d", counted, until)
}

func (c Cohort) has(hash uint64) bool {
	at := func(i int) uint64 { return binary.BigEndian.Uint64(c.Clients[8*i:]) }
	count := len(c.Clients) / 8
	i := sort.Search(count, func(i int) bool { return at(i) >= hash })
	return i < count && at(i) == hash
}

var errBlocked = schemas.Reject(schemas.ReasonBlocked, "an operator has blocked this client")

// Blocking gives the roster with some more clients blocked.
func (r Roster) Blocking(clients []string) Roster {
	for _, client := range clients {
		r.block(ledger.Client(client))
	}
	return r
}

type blocks struct{ roster *Roster }

func (b blocks) Allow(at *ledger.Position, u *schemas.Update, _ bool) error {
	if b.roster.blocks(string(u.ClientID), at) {
		return errBlocked
	}
	return nil
}

func (blocks) Count(*schemas.Update) {}

type separation struct{ *Selector }

func (s separation) Allow(_ *ledger.Position, u *schemas.Update, ahead bool) error {
	if why, _ := s.Resting(u.ClientID); why != "" && !ahead {
		return schemas.Reject(schemas.ReasonResting, "%s", why)
	}
	return nil
}

func (s separation) Count(u *schemas.Update) {
	s.clients = append(s.clients, xxh3.HashSeed(u.ClientID, s.seed))
}

type selection struct{ *Selector }

func (s selection) Allow(_ *ledger.Position, u *schemas.Update, _ bool) error {
	if s.settings.Select == nil || s.taskFor(plan.Train, u.ClientID, u.Round) != nil {
		return nil
	}
	if len(s.unselected) < maxUnselected {
		s.unselected[string(u.ClientID)] = true
	}
	round := u.Round
	if round == 0 {
		round = s.open
	}
	return schemas.Reject(schemas.ReasonNotSelected, "the client has no task to train for round %d; check in first", round)
}

func (s selection) Count(u *schemas.Update) {
	if task := s.taskFor(plan.Train, u.ClientID, u.Round); task != nil {
		s.counted[task.ID], s.hasCounted = true, true
	}
}
