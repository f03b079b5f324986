package pipeline

import (
	"time"

	"github.com/fedstreamer/streamer/pipeline/devices"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/term"
)

// maxShownTasks bounds a status's Cohort.
const maxShownTasks = 500

// DevicesStatus is how a pipeline is directing its devices. Its lists never change.
type DevicesStatus struct {
	// Places is how many tasks a round gives out, or 0 if no device is known to check in.
	Places int `json:"places,omitempty"`
	// Training, Evaluating, Answered and Lapsed count the tasks that have not been settled.
	Training   int `json:"training,omitempty"`
	Evaluating int `json:"evaluating,omitempty"`
	Answered   int `json:"answered,omitempty"`
	Lapsed     int `json:"lapsed,omitempty"`
	// Cohort has the newest 500 of those tasks.
	Cohort []TaskStatus `json:"cohort,omitempty"`
	// TotalTasks counts all that the ledger has.
	TotalTasks int64 `json:"total_tasks,omitempty"`
	Blocked    int   `json:"blocked,omitempty"`
	// Halted is "stopping" or "budget" if no device may train. Done is set once the last evaluation has ended too.
	Halted string `json:"halted,omitempty"`
	Done   bool   `json:"done,omitempty"`

	// Evaluations are those that are open, and Evaluated is the newest that has a result.
	Evaluations []OpenEvaluation `json:"evaluations,omitempty"`
	Evaluated   *Evaluated       `json:"evaluated,omitempty"`
	// Stable is nil until a release has been promoted.
	Stable *int64 `json:"stable,omitempty"`
}

// TaskStatus is one device's task.
type TaskStatus struct {
	ClientID string `json:"client_id"`
	// Kind is "train" or "evaluate".
	Kind    string    `json:"task"`
	Release int64     `json:"release"`
	Expires time.Time `json:"expires"`
	// State is "out", "answered" or "lapsed".
	State string `json:"state"`
}

// OpenEvaluation is a release that is being evaluated.
type OpenEvaluation struct {
	Release int64 `json:"release"`
	Reports int   `json:"reports"`
}

// Evaluated is the result of an evaluation.
type Evaluated struct {
	Release int64              `json:"release"`
	Metrics map[string]float64 `json:"metrics"`
	// Verdict is "passed", "failed" or empty, and Why explains a failure.
	Verdict string `json:"verdict,omitempty"`
	Why     string `json:"why,omitempty"`
}

func describeDevices(open term.Status) DevicesStatus {
	r, direction := open.Roster, open.Direction
	s := DevicesStatus{Places: direction.Tasks, TotalTasks: r.LastTask, Blocked: len(r.Blocked), Halted: direction.Halted, Done: direction.Done}
	for i, task := range r.Tasks {
		state := string(task.State)
		switch {
		case task.State == ledger.Answered:
			s.Answered++
		case task.State == ledger.Lapsed:
			s.Lapsed++
		case task.Kind == devices.Train:
			s.Training, state = s.Training+1, "out"
		default:
			s.Evaluating, state = s.Evaluating+1, "out"
		}
		if len(r.Tasks)-i <= maxShownTasks {
			s.Cohort = append(s.Cohort, TaskStatus{task.Client, task.Kind, task.Release, task.Expires, state})
		}
	}
	for _, release := range r.Pending {
		s.Evaluations = append(s.Evaluations, OpenEvaluation{release, direction.Reports[release]})
	}
	if result := r.Result; result != nil {
		s.Evaluated = &Evaluated{result.Release, result.Metrics, string(result.Verdict), result.Why}
	}
	if r.Stable != nil {
		s.Stable = new(r.Stable.Release)
	}
	return s
}
