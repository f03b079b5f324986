package simulation

import (
	"slices"
	"time"
)

// decisions is the oracle's own reading of what an entry says of the devices.
type decisions struct {
	Given                     []task
	Declined                  []struct{ Reason string }
	Answered, Lapsed, Settled []int64
	Candidate                 *struct{}
	Evaluated                 *evaluated
	Promoted                  *struct{ Release int64 }
	Client                    string `json:"client_id"`
}

type task struct {
	ID      int64
	Client  string `json:"client_id"`
	Kind    string `json:"task"`
	Release int64
	Expires time.Time
}

type evaluated struct {
	Release             int64
	Cause, Verdict, Why string
	Admitted            admittedRuns
	Metrics, Stats      map[string]float64
}

func (e *entry) evaluates(release int64) bool {
	return e.Evaluated != nil && e.Evaluated.Release == release && e.Evaluated.Cause != "abandoned"
}

func (e *entry) promotes(release int64) bool {
	return (e.evaluates(release) && e.Evaluated.Verdict == "passed") || (e.Promoted != nil && e.Promoted.Release == release)
}

// hasPromotedAfter reports whether a later release than one has become stable.
func (l *ledgerTopic) hasPromotedAfter(release int64) bool {
	for later := release + 1; later <= l.round(); later++ {
		if slices.ContainsFunc(l.chain, func(e *entry) bool { return e.promotes(later) }) {
			return true
		}
	}
	return false
}
