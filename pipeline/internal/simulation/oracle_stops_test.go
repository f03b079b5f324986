package simulation

import (
	"errors"
	"maps"
	"regexp"
	"strconv"
	"strings"

	"github.com/fedstreamer/streamer/pipeline"
)

// stop is a process that ended with a documented error, and the world at that time.
type stop struct {
	*process
	round   int64
	deleted offsets
	// covered is the newest round with a checkpoint that it could have used, or -1.
	covered int64
}

func isUnreadDeleted(err error) bool {
	return strings.Contains(err.Error(), "unread updates were deleted")
}

// isGoneOnWorker tells a stop that the manual does not list: a worker has found
// that an update of the open round is deleted.
func isGoneOnWorker(err error) bool {
	return strings.Contains(err.Error(), "cannot fold") && strings.Contains(err.Error(), "no longer in the log")
}

var goneRound = regexp.MustCompile(`round (\d+) cannot be computed again`)

// noteStop fails unless the manual lists a process's error. Whether it had cause
// is judged at the end, when the oracle knows what each round needs.
func (w *world) noteStop(p *process) {
	if !errors.Is(p.err, pipeline.ErrBudgetSpent) && !errors.Is(p.err, pipeline.ErrUpdatesGone) && !isUnreadDeleted(p.err) && !isGoneOnWorker(p.err) {
		w.t.Errorf("violation: %s stopped: %v", p.name, p.err)
		return
	}
	s := stop{process: p, round: w.ledger.round(), deleted: maps.Clone(w.retention.deleted), covered: p.covered()}
	w.stops = append(w.stops, s)
	if strings.HasPrefix(p.name, "run") {
		w.operator.remedy(p.err)
	}
}

func (p *process) covered() int64 {
	covered := int64(-1)
	for _, listed := range p.listed {
		for _, saved := range listed {
			if saved.sound() && (p.target == nil || saved.round <= *p.target) {
				covered = max(covered, saved.round)
			}
		}
	}
	return covered
}

// checkStop lists all that may stop a pipeline, and when.
func (w *world) checkStop(s stop, counted [][]row, budget *account) {
	var justified bool
	switch {
	case errors.Is(s.err, pipeline.ErrBudgetSpent):
		w.counts["stop for a spent budget"]++
		justified = w.plan.private && s.settings.period == 0 && budget.spent[s.round]+budget.mostAfter(s.round, s.settings) > s.settings.allowance
	case errors.Is(s.err, pipeline.ErrUpdatesGone):
		w.counts["stop for a round that is gone"]++
		named := goneRound.FindStringSubmatch(s.err.Error())
		w.require(named != nil, "%s stopped, and names no round: %v", s.name, s.err)
		round, err := strconv.ParseInt(named[1], 10, 64)
		w.must(err)
		justified = round > s.covered && s.deleted.lacksAny(counted[round]) && !s.mustGoOn
		// Beside a rollback and a replay, only training that would undo its releases may fail for this.
		wouldUndo := !w.plan.windows && s.recalled < 0 && !s.settings.skipDeleted
		justified = justified && (wouldUndo || s.target != nil || s.sinks[0].name == "replay")
	case isGoneOnWorker(s.err):
		w.counts["stop for an update that a worker lost"]++
		justified = len(s.deleted) > 0 && !s.mustGoOn
	default:
		w.counts["stop for deleted offsets"]++
		for partition, before := range s.deleted {
			unread := s.resume != nil && s.resume.cursor(partition).Offset < before
			justified = justified || (unread && !s.settings.skipDeleted)
		}
	}
	w.require(justified, "%s stopped with no cause: %v", s.name, s.err)
}
