package devices

import (
	"bytes"
	"cmp"
	"encoding/json"
	"math"
	"time"

	"github.com/fedstreamer/streamer/internal/format/plan"
)

// The kinds of Task.
const (
	Train    = plan.Train
	Evaluate = plan.Evaluate
	Wait     = plan.Wait
	Done     = plan.Done
)

// Task answers a check-in. Its JSON is the gateway's answer.
type Task struct {
	// Kind is "train", "evaluate", "wait" or "done".
	Kind string `json:"task"`
	// ID is the same each time that a task to train or evaluate is given again.
	ID int64 `json:"id,omitempty"`
	// Round is the one to train for.
	Round int64 `json:"round,omitempty"`
	// Release is the one to train from or to evaluate, or else the newest.
	Release int64           `json:"release"`
	Config  json.RawMessage `json:"config,omitempty"`
	// Updates is what to send: "values", "deltas" or "gradients". AsValues names the
	// floating-point variables that are sent as values even so, as integers always are.
	Updates  string   `json:"updates,omitempty"`
	AsValues []string `json:"as_values,omitempty"`
	// Secure says that the update must be masked.
	Secure bool `json:"secure,omitempty"`
	// Expires is when another device gets this one's place. ExpiresIn is the seconds until
	// then, for a device whose clock is wrong.
	Expires   time.Time `json:"expires,omitzero"`
	ExpiresIn float64   `json:"expires_in,omitempty"`
	// Reason is a word for why the device must wait, and RetryAfter is for how many seconds.
	Reason     string  `json:"reason,omitempty"`
	Detail     string  `json:"detail,omitempty"`
	RetryAfter float64 `json:"retry_after,omitempty"`
}

// unselectedTasks bounds the tasks of a pipeline that does not select, so that its
// ledger does not grow with a large fleet.
const unselectedTasks = 1000

// Tasks is how many tasks are given out for a goal.
func (s Settings) Tasks(goal int) int {
	if s.Select == nil {
		return max(unselectedTasks, 2*goal)
	}
	// The allowance keeps 0.1 of 30 from being rounded up to 4.
	const allowance = 1e-9
	extra := float64(float64(goal) * *cmp.Or(s.Select.Extra, new(defaultExtra)))
	return goal + int(math.Ceil(extra-allowance))
}

// Timeout is how long a task is waited for.
func (s Settings) Timeout() time.Duration {
	if s.Select == nil {
		return defaultTimeout
	}
	return cmp.Or(s.Select.Timeout, defaultTimeout)
}

// ConfigFor gives the config of a round, or {} if there is none.
func (s Settings) ConfigFor(round int64) json.RawMessage {
	config := s.Config
	for _, change := range s.Schedule {
		if change.From <= round {
			config = merge(config, change.Config)
		}
	}
	var compact bytes.Buffer
	if json.Compact(&compact, config) != nil {
		return json.RawMessage("{}")
	}
	return compact.Bytes()
}

func merge(base, change json.RawMessage) json.RawMessage {
	var members, changed map[string]json.RawMessage
	if json.Unmarshal(base, &members) != nil || json.Unmarshal(change, &changed) != nil || members == nil || changed == nil {
		return change
	}
	for name, value := range changed {
		members[name] = merge(members[name], value)
	}
	// What was decoded always encodes.
	merged, _ := json.Marshal(members)
	return merged
}
