package replayreport

import (
	"errors"
	"math"

	"github.com/fedstreamer/streamer/pipeline/replay"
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
	// Shortened is set if the rounds before First are out of reach.
	Shortened bool `json:"shortened,omitempty"`
	// DiffersAt is the first round that does not match the ledger.
	DiffersAt  int64         `json:"differs_at,omitempty"`
	Error      string        `json:"error,omitempty"`
	Changes    []string      `json:"changes,omitempty"`
	Recut      bool          `json:"recut"`
	Comparison *comparison   `json:"comparison,omitempty"`
	Edits      []replay.Edit `json:"config_differs,omitempty"`
	Results    *results      `json:"results,omitempty"`
	Privacy    *cost         `json:"privacy,omitempty"`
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
	BetweenValues  *float64 `json:"epsilon_between_values"`
	ExceedsBudget  bool     `json:"exceeds_budget"`
}

// Result sums up the rounds so far, given how the replay ended.
func (r *Report) Result(outcome error) Result {
	s := &r.summary
	result := Result{Rounds: s.computed, First: s.first.Round, Last: s.last.Round, Shortened: s.first.Shortened, Changes: s.Changes, Recut: s.recut}
	result.Edits = s.plan.Edits
	if s.comparesResults() {
		result.Results = &s.results
	}
	mismatch, differs := errors.AsType[*rounds.MismatchError](outcome)
	switch {
	case differs:
		result.Outcome, result.DiffersAt, result.Error = "differs", mismatch.Round, outcome.Error()
	case outcome != nil:
		result.Outcome, result.Error = "failed", outcome.Error()
	case s.Compare && s.results.Differing > 0:
		result.Outcome = "differs"
	case r.Verdict() != nil:
		result.Outcome, result.Error = "failed", r.Verdict().Error()
	case s.Compare:
		result.Outcome = "matches"
	case s.computed > 0 && s.first.Last == 0:
		result.Outcome = "no_ledger"
	case s.plan.Trial:
		result.Outcome = "trial"
	default:
		result.Outcome = "matches"
	}
	if s.compared > 0 {
		result.Comparison = &comparison{GreatestDistance: finite(s.farthest.distance), Round: s.farthest.round}
		if s.plan.Windows {
			result.Comparison.GreatestDistance = nil
		}
		if !s.withheld {
			result.Comparison.TreatedDifferently = new(s.differences)
		}
	}
	if c := s.cost; c != nil {
		result.Privacy = &cost{finite(c.Epsilon), c.Delta, finite(c.WithProduction), finite(c.BetweenValues), c.Exceeds != nil}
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
