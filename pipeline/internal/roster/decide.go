package roster

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/internal/format/condition"
	"github.com/fedstreamer/streamer/internal/format/plan"
	"github.com/fedstreamer/streamer/pipeline/internal/cut"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/rounds"
)

// maxRetries is how often a device may let a task lapse and have another at once. After
// that it waits for the last to expire, so that it cannot fill the ledger.
const maxRetries = 2

// maxRemembered bounds the declines that hold at once. Past it, a device is only left unanswered.
const maxRemembered = 200_000

// precedence orders the reasons to decline. One replaces only a lesser, so that a device which
// keeps changing its attributes cannot fill the ledger either.
var precedence = map[string]int{plan.Where: 1, plan.Resting: 2, plan.Capped: 3, plan.Blocked: 4}

// Situation is what a decision depends on beside the roster.
type Situation struct {
	Now time.Time
	// Halted, unless empty, is the reason why no device may train.
	Halted string
	// Evaluating has the releases that need more reports, oldest first.
	Evaluating []int64
	// Counts reports whether a client counts in the open round, and Reported whether it
	// does in an evaluation.
	Counts   func(client []byte) bool
	Reported func(client []byte, release int64) bool
	// Capped reports whether a client has reached privacy.max_participations.
	Capped func(client []byte) bool
	// Rest, unless nil, gives the noised releases that a client must still sit out.
	Rest func(client []byte) int64
	// ReadUpTo is when the updates and reports had come that have all been read. Tasks
	// expire by it, so that a backlog costs none its place.
	ReadUpTo time.Time
}

// Decide says what has become of the tasks that are out, and answers some check-ins.
func (s *Selector) Decide(at *Situation, checkIns map[string]*plan.CheckIn) (change ledger.Direction) {
	for _, task := range s.roster.Tasks {
		in := checkIns[task.Client]
		switch done := s.isDone(at, &task); {
		case done && task.State != ledger.Answered:
			change.Answered = append(change.Answered, task.ID)
		case done, task.State == ledger.Lapsed:
		case s.rejected[task.ID], in != nil && in.GaveUp == task.ID, !at.ReadUpTo.Before(task.Expires), at.Capped([]byte(task.Client)):
			change.Lapsed = append(change.Lapsed, task.ID)
		}
	}
	clear(s.rejected)
	s.hasCounted = false
	if len(checkIns) > 0 {
		after := *s
		after.roster = new(s.roster.After(&ledger.Entry{Kind: ledger.Tasks, Direction: change}, s.rules))
		change.Given, change.Declined = after.choose(at, checkIns)
	}
	return change
}

// isDone asks the cutters, since a restart judges again what the ledger has as answered.
func (s *Selector) isDone(at *Situation, task *ledger.Task) bool {
	if task.Kind == plan.Train {
		return s.counted[task.ID]
	}
	return at.Reported([]byte(task.Client), task.Release)
}

// NextExpiry is zero if no task can expire.
func (s *Selector) NextExpiry(at *Situation) (next time.Time) {
	for _, task := range s.roster.Tasks {
		if task.State != ledger.Lapsed && (next.IsZero() || task.Expires.Before(next)) && !s.isDone(at, &task) {
			next = task.Expires
		}
	}
	return next
}

// choose goes through the check-ins in the order of their tickets.
func (s *Selector) choose(at *Situation, checkIns map[string]*plan.CheckIn) (given []ledger.Task, declined []plan.Decline) {
	room, openings := s.Room(at)
	tickets := make(map[string]float64, len(checkIns))
	for client := range checkIns {
		tickets[client] = plan.Ticket(client, s.open-1)
	}
	where, conditions := s.where()
	for _, client := range slices.SortedFunc(maps.Keys(checkIns), func(a, b string) int { return cmp.Compare(tickets[a], tickets[b]) }) {
		in, id := checkIns[client], []byte(client)
		if slices.ContainsFunc(s.tasks(id), func(task *ledger.Task) bool { return task.State == ledger.Out }) {
			continue
		}
		decline := s.bar(at, client)
		if mismatch := in.Mismatch(conditions, where); mismatch != "" && decline.Reason == "" && in.GaveUp == 0 {
			decline.Reason, decline.Detail = plan.Where, mismatch
		} else if mismatch != "" || in.Relay == plan.Note {
			continue
		}
		var task *ledger.Task
		if decline.Reason == "" {
			task = s.offerEvaluation(at, client, in, openings)
		}
		if decline.Reason == "" && task == nil && room > 0 && in.Can(plan.Train) && !plan.IsHeldOut(client, s.holdout()) {
			if task, decline = s.offerTraining(at, client); task != nil {
				room--
			}
		}
		if task != nil {
			task.ID = s.roster.LastTask + int64(len(given)) + 1
			given = append(given, *task)
		} else if precedence[decline.Reason] > precedence[s.declined[client].Reason] && len(s.declined) < maxRemembered {
			s.declined[client], declined = decline, append(declined, decline)
		}
	}
	return given, declined
}

func (s *Selector) where() (string, condition.All) {
	if s.settings.Select == nil || s.settings.Select.Where == "" {
		return "", nil
	}
	// The settings have been checked.
	conditions, _ := condition.Parse(s.settings.Select.Where)
	return s.settings.Select.Where, conditions
}

// bar has no reason unless the client may do neither kind of task.
func (s *Selector) bar(at *Situation, client string) plan.Decline {
	decline := plan.Decline{Client: client, Until: s.open + 1}
	if s.roster.IsBlocked(client) {
		decline.Reason, decline.Detail = plan.Blocked, errBlocked.Detail
	} else if at.Capped([]byte(client)) {
		decline.Reason, decline.Detail = plan.Capped, "it has reached privacy.max_participations"
	}
	return decline
}

// offerEvaluation comes before training, which in async rounds would never leave it a turn.
func (s *Selector) offerEvaluation(at *Situation, client string, in *plan.CheckIn, openings []plan.Opening) *ledger.Task {
	if !in.Can(plan.Evaluate) || (s.holdout() > 0 && !plan.IsHeldOut(client, s.holdout())) {
		return nil
	}
	for i := range openings {
		if opening := &openings[i]; opening.Room > 0 && !at.Reported([]byte(client), opening.Release) {
			if task := s.newTask(at, client, plan.Evaluate, opening.Release); task != nil {
				opening.Room--
				return task
			}
		}
	}
	return nil
}

func (s *Selector) offerTraining(at *Situation, client string) (*ledger.Task, plan.Decline) {
	why, until := s.Resting([]byte(client))
	if at.Rest != nil && why == "" {
		if rest := at.Rest([]byte(client)); rest > 0 {
			why, until = cut.RestText(rest), s.open+rest
		}
	}
	if at.Counts([]byte(client)) {
		// The round may yet be abandoned, so the decline lasts only until it closes.
		why, until = restingText(s.open, s.open+max(s.rules.MinSeparation, 1)), s.open+1
	}
	if why != "" {
		return nil, plan.Decline{Client: client, Reason: plan.Resting, Detail: why, Until: until}
	}
	return s.newTask(at, client, plan.Train, s.open-1), plan.Decline{}
}

// newTask is nil if the client must wait for an earlier one.
func (s *Selector) newTask(at *Situation, client, kind string, release int64) *ledger.Task {
	task := &ledger.Task{Client: client, Kind: kind, Release: release, Expires: ledger.Stamp(at.Now.Add(s.settings.Timeout()))}
	for _, earlier := range s.tasks([]byte(client)) {
		switch {
		case earlier.Kind != kind, kind == plan.Evaluate && earlier.Release != release && earlier.State != ledger.Lapsed:
		case earlier.State != ledger.Lapsed:
			return nil
		case kind == plan.Train && earlier.Release != release:
		case IsExhausted(earlier, at.Now):
			return nil
		default:
			task.Retry = earlier.Retry + 1
		}
	}
	return task
}

// IsExhausted reports whether a task is the last that its device may let lapse for now.
func IsExhausted(task *ledger.Task, now time.Time) bool {
	return task.State == ledger.Lapsed && task.Retry >= maxRetries && now.Before(task.Expires)
}

// Room says how many more devices may train, and may evaluate each release.
func (s *Selector) Room(at *Situation) (room int, openings []plan.Opening) {
	if at.Halted == plan.Budget {
		// An evaluation costs as much as a round.
		return 0, nil
	}
	room = s.settings.Tasks(s.rules.Goal)
	evaluating := map[int64]int{}
	for _, task := range s.roster.Tasks {
		switch {
		case task.State == ledger.Lapsed:
		case task.Kind == plan.Evaluate:
			evaluating[task.Release]++
		case s.rules.Mode == rounds.Async && task.State == ledger.Out, s.rules.Mode == rounds.Sync && task.Release == s.open-1:
			room--
		}
	}
	for _, release := range at.Evaluating {
		if left := s.settings.Tasks(s.settings.Evaluation.Goal) - evaluating[release]; left > 0 {
			openings = append(openings, plan.Opening{Release: release, Room: left})
		}
	}
	if at.Halted != "" {
		return 0, openings
	}
	return max(room, 0), openings
}

// Plan gives the part of a plan that follows from the roster.
func (s *Selector) Plan(at *Situation) *plan.Plan {
	p := &plan.Plan{Version: plan.Version, Release: s.open - 1, Halted: at.Halted, Holdout: s.holdout(), Declined: s.roster.Declined}
	p.Where, _ = s.where()
	p.Room, p.Evaluations = s.Room(at)
	byRound, byText := map[int64]int{}, map[string]int{}
	for _, task := range s.roster.Tasks {
		exhausted := IsExhausted(&task, at.Now) && (task.Kind == plan.Evaluate || task.Release == p.Release)
		if (task.State == ledger.Lapsed && !exhausted) || (task.Kind == plan.Train && at.Halted != "") || at.Halted == plan.Budget {
			continue
		}
		round := task.Release
		if task.Kind == plan.Train {
			round++
		}
		if _, known := byRound[round]; !known {
			config := s.settings.ConfigFor(round)
			if _, known := byText[string(config)]; !known {
				byText[string(config)], p.Configs = len(p.Configs), append(p.Configs, config)
			}
			byRound[round] = byText[string(config)]
		}
		p.Tasks = append(p.Tasks, plan.Task{
			ID: task.ID, Client: task.Client, Kind: task.Kind, Release: task.Release, Config: byRound[round],
			Expires: task.Expires, Answered: task.State != ledger.Out, Exhausted: exhausted,
		})
	}
	return p
}
