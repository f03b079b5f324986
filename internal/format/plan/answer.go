package plan

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

// Answer has the fields of a devices.Task.
type Answer struct {
	Kind       string          `json:"task"`
	ID         int64           `json:"id,omitempty"`
	Round      int64           `json:"round,omitempty"`
	Release    int64           `json:"release"`
	Config     json.RawMessage `json:"config,omitempty"`
	Updates    string          `json:"updates,omitempty"`
	AsValues   []string        `json:"as_values,omitempty"`
	Secure     bool            `json:"secure,omitempty"`
	Expires    time.Time       `json:"expires,omitzero"`
	ExpiresIn  float64         `json:"expires_in,omitempty"`
	Reason     string          `json:"reason,omitempty"`
	Detail     string          `json:"detail,omitempty"`
	RetryAfter float64         `json:"retry_after,omitempty"`
}

// Answer says what a device is to do. If its Reason is Unanswered, the plan has room
// for the device, and the check-in is worth passing on to the owner.
func (p *Plan) Answer(in *CheckIn, now time.Time) Answer { return p.AnswerKnowing(nil, in, now) }

// AnswerKnowing is Answer for a device that an earlier plan declined, since a plan repeats only the newest declines.
func (p *Plan) AnswerKnowing(earlier *Decline, in *CheckIn, now time.Time) Answer {
	if p.Done {
		return Answer{Kind: Done, Release: p.Release}
	}
	decline := cmp.Or(p.declineOf[in.Client], earlier)
	tasks := slices.DeleteFunc(slices.Clone(p.tasksOf[in.Client]), func(task *Task) bool { return task.Exhausted && !now.Before(task.Expires) })
	for _, task := range tasks {
		switch {
		case task.Answered:
		case task.ID == in.Finished || task.ID == in.GaveUp:
			return p.wait(Resting, "the pipeline has yet to read the end of its last task")
		default:
			return p.give(task, now)
		}
	}
	if in.Relay == Note {
		return p.wait(Resting, "it has asked for no task")
	}
	if decline != nil && (decline.Reason == Blocked || decline.Reason == Capped) {
		return p.wait(decline.Reason, decline.Detail)
	}
	if mismatch := in.Mismatch(p.conditions, p.Where); mismatch != "" {
		return p.wait(Where, mismatch)
	}
	heldOut := IsHeldOut(in.Client, p.Holdout)
	switch {
	case in.Can(Evaluate) && (heldOut || p.Holdout == 0) && p.hasEvaluationFor(tasks):
	case p.Halted == Stopping:
		return p.wait(Stopping, "training has ended, and the last evaluations have not")
	case p.Halted != "":
		return p.wait(p.Halted, "the privacy budget allows no further round")
	case heldOut:
		return p.wait(HeldOut, "it only evaluates, and no evaluation needs it now")
	case !in.Can(Train):
		return p.wait(Full, "no evaluation needs it now")
	case slices.ContainsFunc(tasks, func(task *Task) bool { return task.Kind == Train && task.Exhausted }):
		return p.wait(Lapsed, "it has let three tasks lapse, and must wait for the last to expire")
	case slices.ContainsFunc(tasks, func(task *Task) bool { return task.Kind == Train }):
		return p.wait(Resting, fmt.Sprint("its update counts in round ", p.Release+1))
	case decline != nil && decline.Reason == Resting:
		return p.wait(Resting, decline.Detail)
	case p.Room == 0:
		return p.wait(Full, fmt.Sprintf("round %d has all the devices that it needs", p.Release+1))
	}
	return p.wait(Unanswered, "the pipeline has room, and has not answered yet")
}

func (p *Plan) hasEvaluationFor(tasks []*Task) bool {
	return slices.ContainsFunc(p.Evaluations, func(opening Opening) bool {
		return !slices.ContainsFunc(tasks, func(task *Task) bool { return task.Kind == Evaluate && task.Release == opening.Release })
	})
}

func (p *Plan) give(task *Task, now time.Time) Answer {
	answer := Answer{
		Kind: task.Kind, ID: task.ID, Release: task.Release, Config: p.Configs[task.Config],
		Expires: task.Expires, ExpiresIn: toMilliseconds(max(task.Expires.Sub(now).Seconds(), 0.001)),
	}
	if task.Kind == Train {
		answer.Round, answer.Updates, answer.AsValues = task.Release+1, p.Updates, p.AsValues
		answer.Secure = p.Secure
	}
	return answer
}

func (p *Plan) wait(reason, detail string) Answer {
	return Answer{Kind: Wait, Release: p.Release, Reason: reason, Detail: detail, RetryAfter: p.Pause}
}

// leastPause is for reasons that last, in seconds.
var leastPause = map[string]float64{Lapsed: 5, Blocked: 30, Where: 30, Budget: 60, Capped: 3600}

// Spread draws the time after which a waiting device returns, so that a fleet does not
// return at once. More is added to its mean, in seconds.
func (a *Answer) Spread(more float64) {
	if a.Kind != Wait {
		return
	}
	mean := max(a.RetryAfter, leastPause[a.Reason])
	if a.Reason == Unanswered {
		// A task may be on its way, and holds a place until the device returns.
		mean = min(mean, 1)
	}
	a.RetryAfter = toMilliseconds((mean + more) * (0.25 + 1.5*rand.Float64()))
}

func toMilliseconds(seconds float64) float64 { return math.Round(seconds*1000) / 1000 }
