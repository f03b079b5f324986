package ledger

import (
	"encoding/json"
	"net/url"
	"time"

	"github.com/fedstreamer/streamer/internal/format/plan"
)

// The kinds of entry that direct devices. Each carries the newest round's number.
const (
	// Tasks gives out tasks, and says what became of earlier ones.
	Tasks Kind = "tasks"
	// Evaluation ends the evaluation of a release, with its verdict.
	Evaluation Kind = "evaluation"
	// Promotion, Block and Unblock are an operator's.
	Promotion Kind = "promotion"
	Block     Kind = "block"
	Unblock   Kind = "unblock"
	// Notice has owners wait for an operator's large entry, which their own would keep breaking up.
	Notice Kind = "notice"
)

// Directs reports whether the kind is one of those.
func (k Kind) Directs() bool { return k == Tasks || k == Evaluation || k.isOperators() }

func (k Kind) isOperators() bool { return k == Promotion || k == Block || k == Unblock || k == Notice }

// ByOperator reports whether the entry comes from a command, and not from another owner.
func (e *Entry) ByOperator() bool { return e.Restored != nil || e.Kind.isOperators() }

// Direction is what an entry says of the devices.
type Direction struct {
	// Devices is the devices.Settings, in an origin or a claim that changes them.
	Devices json.RawMessage `json:"devices,omitempty"`

	Given    []Task         `json:"given,omitempty"`
	Declined []plan.Decline `json:"declined,omitempty"`
	// Answered and Lapsed have the ids of tasks that have entered those states. Settled has
	// those whose updates or reports a round or an evaluation has counted.
	Answered []int64 `json:"answered,omitempty"`
	Lapsed   []int64 `json:"lapsed,omitempty"`
	Settled  []int64 `json:"settled,omitempty"`
	// Counted has a sorted 8-byte hash of each client of a round with a min_separation.
	Counted []byte `json:"counted,omitempty"`

	// Candidate opens the evaluation of the entry's round.
	Candidate *Candidate `json:"candidate,omitempty"`
	// Reports, unless nil, is how far reports have been read.
	Reports   *Reports   `json:"reports,omitempty"`
	Evaluated *Evaluated `json:"evaluated,omitempty"`

	Promoted *Promoted `json:"promoted,omitempty"`
	// Client is the one that is blocked or unblocked.
	Client Client `json:"client_id,omitempty"`
	// From is where the logs of updates and reports ended at an unblock. What lies before stays blocked.
	From []Cursor `json:"from,omitempty"`
}

// Task is a device's place in a round or an evaluation.
type Task struct {
	ID     int64  `json:"id"`
	Client string `json:"client_id"`
	Kind   string `json:"task"`
	// Release is evaluated, or trained from for the round after it.
	Release int64     `json:"release"`
	Expires time.Time `json:"expires"`
	// Retry counts the tasks that the device has let lapse for this release.
	Retry int       `json:"retry,omitempty"`
	State TaskState `json:"state,omitempty"`
}

// TaskState is how far a task has come.
type TaskState string

// The states.
const (
	Out      TaskState = ""
	Answered TaskState = "answered"
	// Lapsed is a task that expired, was given up, or had its update rejected. Its place
	// goes to another device, but its update may still count.
	Lapsed TaskState = "lapsed"
)

// Candidate is a release that is to be evaluated.
type Candidate struct {
	// Kept says that histories keep its state, so that it can be promoted.
	Kept bool `json:"kept,omitempty"`
}

// Reports is where the reading of evaluations' reports goes on.
type Reports struct {
	Cursors []Cursor `json:"cursors"`
	// Held has the reports before the cursors that count in evaluations which are still open.
	Held []*Admitted `json:"held,omitempty"`
}

// Verdict is what the rule of promotion made of an evaluation.
type Verdict string

// The verdicts. An evaluation has none if it was abandoned or no rule applies.
const (
	Passed Verdict = "passed"
	Failed Verdict = "failed"
)

// Evaluated is the outcome of an evaluation. It is whole, so no recovery needs the reports.
type Evaluated struct {
	Release int64 `json:"release"`
	// Cause is Abandoned if there is no result.
	Cause    Cause              `json:"cause"`
	Admitted []*Admitted        `json:"admitted,omitempty"`
	Rule     json.RawMessage    `json:"rule,omitempty"`
	Metrics  map[string]float64 `json:"metrics,omitempty"`
	Stats    map[string]float64 `json:"stats,omitempty"`
	Verdict  Verdict            `json:"verdict,omitempty"`
	// Why explains the verdict, or why the evaluation was abandoned.
	Why string `json:"why,omitempty"`
	// RollBack says that the next round must be a rollback to the stable release.
	RollBack bool `json:"roll_back,omitempty"`
	// Reached says that the release has met stop.reaches.
	Reached bool `json:"reached,omitempty"`
}

// Promoted is a release that an operator makes the stable one. The entry holds it whole,
// because retention may later remove what it was rebuilt from.
type Promoted struct {
	Release int64  `json:"release"`
	Server  []byte `json:"server"`
	// Metrics are those of its evaluation, if it has had one.
	Metrics map[string]float64 `json:"metrics,omitempty"`
}

// Client is an id of any bytes, which JSON holds percent-encoded.
type Client string

// MarshalText implements encoding.TextMarshaler.
func (c Client) MarshalText() ([]byte, error) { return []byte(url.PathEscape(string(c))), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (c *Client) UnmarshalText(text []byte) error {
	id, err := url.PathUnescape(string(text))
	*c = Client(id)
	return err
}
