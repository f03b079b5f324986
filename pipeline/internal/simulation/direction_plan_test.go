package simulation

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/fedstreamer/streamer/pipeline/devices"
)

// directed is the variant in which devices do as the published plan says.
func directed(w *world) {
	p := &w.plan
	p.directed, p.windows, p.oddFirst, p.initial = true, false, false, w.vector()
	// A round takes tasks and plans too, and most updates should be ones that were asked for.
	p.steps, p.faultRate, p.traffic = 4*p.steps, p.faultRate/3, p.traffic/3
	if w.chance(0.1) {
		// The crew lengthens the schedule again.
		p.workers, p.steps = 2, p.steps/3
	}
}

// direction is the part of the settings that directs devices. A zero turns a rule off.
type direction struct {
	selects, where bool
	extra          float64
	timeout        time.Duration
	// The rate in the devices' config halves from that round on.
	slowerFrom int64

	every               int64
	reports, minReports int
	reportsDeadline     time.Duration
	holdout, maxWeight  float64

	// metric is accuracy or loss, and has a rule of promotion.
	metric         string
	bound, maxDrop float64
	rollBack       bool

	stopRounds   int64
	stopAccuracy float64
}

const (
	leastVersion = 12
	// These are the manual's, for a pipeline that does not select.
	unselectedTasks, unselectedTimeout = 1000, 10 * time.Minute
)

func (w *world) drawDirection(s *settings) {
	d := direction{timeout: unselectedTimeout, slowerFrom: pick[int64](w, 2, 5), stopRounds: pick[int64](w, 3, 6, 12)}
	if w.ledger != nil {
		d.stopRounds += w.ledger.round()
	}
	if d.selects = w.chance(0.7); d.selects {
		d.where, d.extra, d.timeout = w.chance(0.5), pick(w, 0, 0.5, 1), pick(w, 2300*time.Millisecond, 7*time.Second)
	}
	if w.chance(0.9) {
		d.every, d.reports, d.reportsDeadline = pick[int64](w, 1, 1, 2, 3), pick(w, 1, 2, 3), pick(w, 0, 700*time.Millisecond)
		d.minReports, d.holdout, d.maxWeight = 1+w.random.IntN(d.reports), pick(w, 0, 0.3), pick[float64](w, 0, 5)
		d.metric, d.stopAccuracy = pick(w, "", "accuracy", "accuracy", "accuracy", "loss"), pick(w, 0, 0, 0, 0.9)
		d.bound, d.maxDrop, d.rollBack = pick(w, 0, 0.5, 0.5), pick(w, 0, 0.15), w.chance(0.6)
	}
	s.direction, s.rounds.MinSeparation = d, pick[int64](w, 1, 2, 3)
	// The smallest fleet that is left to train must fill its rounds.
	s.rounds.Goal = min(s.rounds.Goal, 3)
	s.rounds.Min = min(s.rounds.Min, s.rounds.Goal)
}

func (d direction) devices() devices.Settings {
	s := devices.Settings{
		Config: json.RawMessage(`{"rate": 2}`), Schedule: []devices.Change{{From: d.slowerFrom, Config: json.RawMessage(`{"rate": 1}`)}},
		Stop: devices.Stop{Rounds: d.stopRounds},
	}
	if d.selects {
		s.Select = &devices.Selection{Extra: &d.extra, Timeout: d.timeout}
	}
	if d.where {
		s.Select.Where = fmt.Sprint("app_version >= ", leastVersion)
	}
	if d.every > 0 {
		s.Evaluation = &devices.Evaluation{
			Every: d.every, Goal: d.reports, Min: d.minReports, Deadline: d.reportsDeadline, Holdout: d.holdout, MaxWeight: d.maxWeight,
			Clamp: []devices.Range{{Metric: "accuracy", Max: 1}, {Metric: "loss", Max: 1}},
		}
	}
	if d.stopAccuracy > 0 {
		s.Stop.Metric, s.Stop.Reaches = "accuracy", d.stopAccuracy
	}
	if d.metric != "" {
		s.Promotion = d.promotion()
	}
	return s
}

func (d direction) promotion() *devices.Promotion {
	p := &devices.Promotion{Metric: d.metric}
	if d.metric == "loss" {
		p.Better = devices.Lower
	}
	if d.bound > 0 {
		p.Bound = &d.bound
	}
	if d.maxDrop > 0 {
		p.MaxDrop = &d.maxDrop
	}
	if d.rollBack {
		p.OnFailure = devices.Rollback
	}
	return p
}
