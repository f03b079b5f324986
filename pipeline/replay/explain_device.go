package replay

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/internal/format/plan"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/roster"
	"github.com/fedstreamer/streamer/pipeline/rounds"
)

// Device is what a ledger says of how one client was directed.
type Device struct {
	// Standing says why it would or would not be chosen now. It is empty if the pipeline
	// directs no device.
	Standing string `json:"standing,omitempty"`
	// Decisions has the newest, oldest first. Of declines in a row for one reason, it has the last.
	Decisions []Decision `json:"decisions"`
}

// Decision is a task that a device was given, or a reason why it had none.
type Decision struct {
	Time time.Time `json:"time"`
	// Round is the one that was open.
	Round int64 `json:"round"`
	// Kind is "train", "evaluate", "declined", "block" or "unblock".
	Kind string `json:"kind"`
	// Reason is the word that a declined device was told.
	Reason string `json:"reason,omitempty"`
	Detail string `json:"detail"`

	task int64
}

// ExplainDevice reads the ledger for the decisions about a client, and keeps the newest few.
func ExplainDevice(ctx context.Context, config Config, client string, keep int) (*Device, error) {
	d := deviceReader{Device: Device{Decisions: []Decision{}}, client: client, keep: keep}
	err := chainOf(config.Ledger, config.Logger).Follow(ctx, ledger.Tip{}, func(entry *ledger.Entry, tip ledger.Tip) (err error) {
		if entry.Kind == ledger.Round {
			if d.rules, err = entry.Settings(); err != nil {
				return err
			}
		}
		d.note(entry)
		d.roster, d.tip, d.newest = d.roster.After(entry, d.rules), tip, entry.Time
		return nil
	})
	d.Standing = d.standing()
	return &d.Device, err
}

type deviceReader struct {
	Device
	client string
	keep   int
	roster roster.Roster
	rules  rounds.Settings
	tip    ledger.Tip
	// newest is the time of the last entry.
	newest time.Time
}

func (d *deviceReader) note(entry *ledger.Entry) {
	add := func(decision Decision) {
		decision.Time, decision.Round = entry.Time, entry.Round+1
		// A blocked device is declined in every round, which would soon hide its tasks.
		if last := len(d.Decisions) - 1; last >= 0 && decision.Reason != "" && decision.Reason == d.Decisions[last].Reason {
			d.Decisions = d.Decisions[:last]
		}
		d.Decisions = append(d.Decisions[max(0, len(d.Decisions)+1-d.keep):], decision)
	}
	for _, task := range d.roster.Tasks {
		if task.Client == d.client {
			d.noteEnd(&task, entry)
		}
	}
	for _, task := range entry.Given {
		if task.Client == d.client {
			add(Decision{Kind: task.Kind, Detail: describeTask(&task, "no answer has counted"), task: task.ID})
		}
	}
	for _, decline := range entry.Declined {
		if decline.Client == d.client {
			add(Decision{Kind: "declined", Reason: decline.Reason, Detail: "not chosen: " + decline.Detail})
		}
	}
	if string(entry.Client) == d.client {
		add(Decision{Kind: string(entry.Kind), Detail: string(entry.Kind) + "ed by an operator"})
	}
}

func (d *deviceReader) noteEnd(task *ledger.Task, entry *ledger.Entry) {
	var end string
	switch {
	case slices.Contains(entry.Settled, task.ID) && task.Kind == plan.Evaluate:
		end = "its report counted"
	case slices.Contains(entry.Settled, task.ID) && entry.Cause == ledger.Abandoned:
		end = "its update came, and the round was abandoned"
	case slices.Contains(entry.Settled, task.ID) && entry.StaysMasked():
		end = "its update came, and the round was skipped as masked"
	case slices.Contains(entry.Settled, task.ID):
		end = fmt.Sprint("its update counted in round ", entry.Round)
	case slices.Contains(entry.Answered, task.ID):
		end = "it has answered"
	case slices.Contains(entry.Lapsed, task.ID) && entry.Time.Before(task.Expires):
		end = "it gave up, or what it sent was rejected"
	case slices.Contains(entry.Lapsed, task.ID):
		end = "the task expired"
	}
	if at := slices.IndexFunc(d.Decisions, func(decision Decision) bool { return decision.task == task.ID }); at >= 0 && end != "" {
		d.Decisions[at].Detail = describeTask(task, end)
	}
}

func describeTask(task *ledger.Task, end string) string {
	if task.Kind == plan.Train {
		return fmt.Sprintf("chosen to train for round %d: %s", task.Release+1, end)
	}
	return fmt.Sprintf("chosen to evaluate release %d: %s", task.Release, end)
}

func (d *deviceReader) standing() string {
	settings := d.roster.Settings()
	selector := roster.NewSelector(&d.roster, settings, d.rules, d.tip.Pipeline)
	selector.Open(d.tip.Round + 1)
	resting, _ := selector.Resting([]byte(d.client))
	holds := slices.IndexFunc(d.roster.Tasks, func(task ledger.Task) bool { return task.Client == d.client && task.State == ledger.Out })
	exhausted := slices.IndexFunc(d.roster.Tasks, func(task ledger.Task) bool { return task.Client == d.client && roster.IsExhausted(&task, d.newest) })
	switch last := len(d.Decisions) - 1; {
	case d.roster.IsBlocked(d.client):
		return "blocked: an operator has blocked it, and `streamer unblock` ends that"
	case holds < 0 && (d.roster.Reached != nil || (settings.Stop.Rounds > 0 && d.tip.Round >= settings.Stop.Rounds)):
		return "not chosen: training has reached its stop"
	case holds >= 0:
		return fmt.Sprintf("chosen: it has a task to %s until %s", d.roster.Tasks[holds].Kind, d.roster.Tasks[holds].Expires.Format(time.RFC3339))
	case exhausted >= 0:
		return "lapsed: it has let three tasks lapse, and has no other for that release until " + d.roster.Tasks[exhausted].Expires.Format(time.RFC3339)
	case last >= 0 && (d.Decisions[last].Reason == plan.Where || d.Decisions[last].Reason == plan.Capped):
		return fmt.Sprintf("%s, as of round %d", d.Decisions[last].Detail, d.Decisions[last].Round)
	case settings.Evaluation != nil && plan.IsHeldOut(d.client, settings.Evaluation.Holdout):
		return "held out: it is among evaluation.holdout, so it evaluates and is never chosen to train"
	case resting != "":
		return "resting: " + resting
	case settings.Select == nil && d.roster.LastTask == 0:
		return ""
	case settings.Select != nil && settings.Select.Where != "":
		return fmt.Sprintf("not chosen for round %d: it did not check in, the round was full when it did, or it does not meet devices.select.where, which is %s",
			d.tip.Round+1, settings.Select.Where)
	default:
		return fmt.Sprintf("not chosen for round %d: it did not check in, or the round was full when it did", d.tip.Round+1)
	}
}
