package main

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
)

// decisions is what an entry says of the devices.
type decisions struct {
	Given     []task
	Lapsed    []int64
	Answered  []int64
	Evaluated *evaluated
	Promoted  *struct{ Release int64 }
	Client    string `json:"client_id"`
}

type task struct {
	ID      int64
	Client  string `json:"client_id"`
	Kind    string `json:"task"`
	Release int64
}

type evaluated struct {
	Release        int64
	Cause, Verdict string
	Admitted       admittedRuns
	Metrics        map[string]float64
}

// place is what a task lets a device send once.
type place struct {
	client, kind string
	release      int64
}

// roster is the audit's own account of who may take part, and of what is stable.
type roster struct {
	goal    int
	updates map[position]*update
	reports map[position]report

	given map[int64]place
	// places has those that may still count, and is false for one whose task has lapsed.
	places      map[place]bool
	blocked     map[string]bool
	lastCounted map[string]int64

	rounds   []entry
	results  []*evaluated
	promoted []int64
	// owed is set from a failure until its rollback.
	owed              bool
	lapses, rollbacks int
}

func newRoster(goal int, updates map[position]*update, reports map[position]report) *roster {
	return &roster{
		goal: goal, updates: updates, reports: reports,
		given: map[int64]place{}, places: map[place]bool{}, blocked: map[string]bool{}, lastCounted: map[string]int64{},
	}
}

// apply gives an error that goes on from the entry's name.
func (r *roster) apply(e entry) error {
	if r.owed && e.Restored == nil && (e.Kind == "round" || e.Kind == "evaluation") {
		return errors.New("comes between a failure and its rollback")
	}
	switch e.Kind {
	case "tasks":
		return r.changeTasks(e)
	case "round":
		return r.closeRound(e)
	case "evaluation":
		return r.closeEvaluation(e.Evaluated)
	case "promotion":
		r.promoted = append(r.promoted, e.Promoted.Release)
	case "block", "unblock":
		r.blocked[e.Client] = e.Kind == "block"
		maps.DeleteFunc(r.places, func(p place, _ bool) bool { return p.client == e.Client })
	}
	return nil
}

func isHeldOut(client string) bool {
	sum := sha256.Sum256([]byte("holdout:" + client))
	return float64(binary.BigEndian.Uint64(sum[:])) < holdout*math.MaxUint64
}

func (r *roster) changeTasks(e entry) error {
	r.lapses += len(e.Lapsed)
	for _, id := range e.Lapsed {
		r.places[r.given[id]] = false
	}
	for _, id := range e.Answered {
		r.places[r.given[id]] = true
	}
	for _, t := range e.Given {
		p, goal := place{t.Client, t.Kind, t.Release}, r.goal
		if t.Kind == "evaluate" {
			goal = reportsGoal
		}
		r.given[t.ID], r.places[p] = p, true
		switch {
		case r.blocked[t.Client] || isHeldOut(t.Client) != (t.Kind == "evaluate") || (t.Kind == "train" && r.rests(t.Client, e.Round+1)):
			return fmt.Errorf("gives %v to a device that is blocked, resting or kept from it by the holdout", t)
		case r.taken(t.Kind, t.Release) > int(math.Ceil(float64(goal)*(1+extraTasks))):
			return fmt.Errorf("gives %v beyond the limit", t)
		}
	}
	return nil
}

func (r *roster) taken(kind string, release int64) (count int) {
	for p, out := range r.places {
		if out && p.kind == kind && p.release == release {
			count++
		}
	}
	return count
}

func (r *roster) rests(client string, round int64) bool {
	last, counted := r.lastCounted[client]
	return counted && round < last+separation
}

// use takes a place. A block has taken its client's away, so this also keeps those out.
func (r *roster) use(p place) error {
	if _, held := r.places[p]; !held {
		return fmt.Errorf("counts %s, who has no task left to %s release %d", p.client, p.kind, p.release)
	}
	delete(r.places, p)
	return nil
}

func (r *roster) closeRound(e entry) error {
	r.rounds = append(r.rounds, e)
	if e.Restored != nil {
		if !r.owed || int64(e.Restored.Round) != r.promoted[len(r.promoted)-1] {
			return errors.New("is a rollback that no failure calls for")
		}
		r.owed, r.rollbacks = false, r.rollbacks+1
	}
	for _, at := range e.positions() {
		u := r.updates[at]
		if u == nil || u.round != e.Round || r.rests(u.client, e.Round) {
			return fmt.Errorf("counts %v, which is for another round or from a device that rests", u)
		}
		if err := r.use(place{u.client, "train", e.Round - 1}); err != nil {
			return err
		}
		r.lastCounted[u.client] = e.Round
	}
	maps.DeleteFunc(r.places, func(p place, _ bool) bool { return p.kind == "train" })
	return nil
}

func (r *roster) closeEvaluation(result *evaluated) error {
	if result.Cause == "abandoned" {
		return nil
	}
	var sum, weight float64
	for _, at := range result.Admitted.positions() {
		report := r.reports[at]
		if report.release != result.Release {
			return fmt.Errorf("counts %v, which is for another release", report)
		}
		if err := r.use(place{report.client, "evaluate", report.release}); err != nil {
			return err
		}
		sum, weight = sum+report.weight*report.accuracy, weight+report.weight
	}
	mean, verdict := sum/weight, ""
	switch {
	case len(r.promoted) > 0 && r.promoted[len(r.promoted)-1] >= result.Release:
	case mean >= leastAccuracy:
		verdict, r.promoted = "passed", append(r.promoted, result.Release)
	default:
		verdict, r.owed = "failed", len(r.promoted) > 0
	}
	if near := math.Abs(mean-result.Metrics["accuracy"]) < 1e-12; !near || verdict != result.Verdict {
		return fmt.Errorf("has %v and %q, and the reports give %v and %q", result.Metrics, result.Verdict, mean, verdict)
	}
	r.results = append(r.results, result)
	return nil
}
