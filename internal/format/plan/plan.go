// Package plan is what a pipeline's owner and its devices tell each other through Kafka:
// check-ins one way, and the plan of who has which task the other. Gateways and clients
// answer a check-in from the newest plan, and pass it on only if that has room.
package plan

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/internal/format/condition"
)

// Version is the format that this code writes, and the newest that it reads.
const Version = 1

// The ends of the topics' names.
const (
	CheckInsTopic = ".checkins"
	TasksTopic    = ".tasks"
	ReportsTopic  = ".evaluations"
	StableTopic   = ".stable"
)

// The kinds of answer.
const (
	Train    = "train"
	Evaluate = "evaluate"
	Wait     = "wait"
	Done     = "done"
)

// The reasons to wait.
const (
	Full     = "full"
	Resting  = "resting"
	Blocked  = "blocked"
	Capped   = "capped"
	Where    = "where"
	HeldOut  = "held_out"
	Stopping = "stopping"
	Budget   = "budget"
	Lapsed   = "lapsed"
	// Unanswered is a check-in of which the owner has said nothing yet.
	Unanswered = "unanswered"
)

// Plan is all that an answer depends on. It never changes once it has been read.
type Plan struct {
	Version int `json:"version"`
	// Release is the newest, so the round after it is open.
	Release int64 `json:"release"`
	Done    bool  `json:"done,omitempty"`
	// Halted, unless empty, is the reason why no device may train.
	Halted   string   `json:"halted,omitempty"`
	Updates  string   `json:"updates"`
	AsValues []string `json:"as_values,omitempty"`
	Secure   bool     `json:"secure,omitempty"`
	Where    string   `json:"where,omitempty"`
	Holdout  float64  `json:"holdout,omitempty"`
	// Room is how many more devices may train.
	Room        int       `json:"room"`
	Evaluations []Opening `json:"evaluations,omitempty"`
	Tasks       []Task    `json:"tasks,omitempty"`
	// Configs is what the tasks' Config counts in.
	Configs  []json.RawMessage `json:"configs,omitempty"`
	Declined []Decline         `json:"declined,omitempty"`
	// Pause is the mean seconds for which a device waits if there is no room. Backoff is
	// added to it by clients on Kafka, whose check-ins no gateway thins out.
	Pause   float64 `json:"pause"`
	Backoff float64 `json:"backoff,omitempty"`

	conditions condition.All
	tasksOf    map[string][]*Task
	declineOf  map[string]*Decline
}

// Opening is a release that more devices may evaluate.
type Opening struct {
	Release int64 `json:"release"`
	Room    int   `json:"room"`
}

// Task is one that has been given out.
type Task struct {
	ID      int64     `json:"id"`
	Client  string    `json:"client_id"`
	Kind    string    `json:"task"`
	Release int64     `json:"release"`
	Config  int       `json:"config"`
	Expires time.Time `json:"expires"`
	// Answered says that its update or report has counted, or with Exhausted that the device
	// has let too many lapse, and has no other for that release until this one expires.
	Answered  bool `json:"answered,omitempty"`
	Exhausted bool `json:"exhausted,omitempty"`
}

// Decline is the owner's answer to a device that may not take part.
type Decline struct {
	Client string `json:"client_id"`
	Reason string `json:"reason"`
	Detail string `json:"detail"`
	// Until is the round at whose opening it is forgotten.
	Until int64 `json:"until"`
}

// None stands for the plan of an owner that has published none. It has room, since
// the first check-in is what has the owner publish one.
func None() *Plan { return &Plan{Room: 1, Pause: 1} }

// Read decodes a plan.
func Read(data []byte) (*Plan, error) {
	p := &Plan{tasksOf: map[string][]*Task{}, declineOf: map[string]*Decline{}}
	err := json.Unmarshal(data, p)
	if p.Version > Version {
		return nil, fmt.Errorf("the plan has format version %d and this Streamer reads up to %d: upgrade Streamer", p.Version, Version)
	}
	if err == nil && p.Where != "" {
		p.conditions, err = condition.Parse(p.Where)
	}
	if err != nil || p.Version < 1 {
		return nil, errNotAPlan
	}
	for i := range p.Tasks {
		task := &p.Tasks[i]
		if task.Config < 0 || task.Config >= len(p.Configs) {
			return nil, errNotAPlan
		}
		p.tasksOf[task.Client] = append(p.tasksOf[task.Client], task)
	}
	for i := range p.Declined {
		p.declineOf[p.Declined[i].Client] = &p.Declined[i]
	}
	return p, nil
}

var errNotAPlan = errors.New("the topic of tasks holds a record that is not a plan")

// AllRoom is how many more devices may be given a task of either kind.
func (p *Plan) AllRoom() int {
	room := p.Room
	for _, opening := range p.Evaluations {
		room += opening.Room
	}
	return room
}

// HasDeclined reports whether the plan holds a decline for a client.
func (p *Plan) HasDeclined(client string) bool { return p.declineOf[client] != nil }

// TaskFor gives the id of the task that an update or a report answers, or 0. Its round
// is as the device states it.
func (p *Plan) TaskFor(client, kind string, round int64) int64 {
	for _, task := range p.tasksOf[client] {
		if !task.Answered && task.Kind == kind && Answers(kind, task.Release, round) {
			return task.ID
		}
	}
	return 0
}

// Holds reports whether a client has a task that is not answered.
func (p *Plan) Holds(client string, id int64) bool {
	return slices.ContainsFunc(p.tasksOf[client], func(task *Task) bool { return task.ID == id && !task.Answered })
}

// Answers reports whether what a device sends for a round belongs to a task for a release.
// Round 0 stands for any.
func Answers(kind string, release, round int64) bool {
	if kind == Train {
		release++
	}
	return round == 0 || round == release
}
