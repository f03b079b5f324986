package replayreport

import (
	"errors"
	"math"

	"github.com/fedstreamer/streamer/pipeline/rounds"
)

// Result is the summary for programs. Its JSON is what `replay --json` prints.
type Result struct {
	// Outcome is "matches", "differs", "trial", "no_ledger" or "failed".
	Outcome string `json:"outcome"`
	// Rounds counts those from First to Last that were computed.
	Rounds int   `json:"rounds"`
	First  int64 `json:"first,omitempty"`
	Last   int64 `json:"last,omitempty"`
	// DiffersAt is the first round that does not match the ledger.
	DiffersAt  int64       `json:"differs_at,omitempty"`
	Error      string      `json:"error,omitempty"`
	Changes    []string    `json:"changes,omitempty"`
	Recut      bool        `json:"recut"`
	Comparison *comparison `json:"comparison,omitempty"`
	Privacy    *cost       `json:"privacy,omitempty"`
}

type comparison struct {
	GreatestDistance *float64 `json:"greatest_distance"`
	Round            int64    `json:"round"`
	// TreatedDifferently is nil if it is withheld.
	TreatedDifferently *int `json:"treated_differently"`
}

type cost struct {
	Epsilon        *float64 `json:"epsilon"`
	Delta          float64  `json:"delta"`
	WithProduction *float64 `json:"epsilon_with_production"`
}

// Result sums up the rounds so far, given how the replay ended.
func (r *Report) Result(outcome error) Result {
	s := &r.summary
	result := Result{Rounds: s.rounds, First: s.first.Round, Last: s.last.Round, Changes: s.changes, Recut: s.recut}
	mismatch, differs := errors.AsType[*rounds.MismatchError](outcome)
	switch {
	case differs:
		result.Outcome, result.DiffersAt, result.Error = "differs", mismatch.Round, outcome.Error()
	case outcome != nil:
		result.Outcome, result.Error = "failed", outcome.Error()
	case s.rounds > 0 && s.first.Last == 0:
		result.Outcome = "no_ledger"
	case len(s.changes) > 0:
		result.Outcome = "trial"
	default:
		result.Outcome = "matches"
	}
	if s.compared > 0 {
		result.Comparison = &comparison{GreatestDistance: finite(s.farthest.distance), Round: s.farthest.round}
		if !s.withheld {
			result.Comparison.TreatedDifferently = new(s.differences)
		}
	}
	if c := s.cost; c != nil {
		result.Privacy = &cost{finite(c.Epsilon), c.Delta, finite(c.WithProduction)}
	}
	return result
}

// finite gives nil for a number that JSON cannot hold.
func finite(x float64) *float64 {
	if math.IsInf(x, 0) || math.IsNaN(x) {
		return nil
	}
	return &x
}
