package replayreport

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"strings"
	"text/tabwriter"

	"github.com/fedstreamer/streamer/pipeline/replay"
	"github.com/fedstreamer/streamer/pipeline/rounds"
)

// shownRounds is how many compared rounds a summary lists at each end.
const shownRounds = 10

// summary is a replay in words. Its memory does not follow the rounds.
type summary struct {
	changes     []string
	first, last replay.Round
	rounds      int
	recut       bool
	withheld    bool
	cost        *replay.Cost

	compared, differences int
	earliest, latest      []comparedRound
	farthest              comparedRound
}

type comparedRound struct {
	round, clients               int64
	distance, stepDistance, step float64
	differences                  int
}

func (s *summary) add(round replay.Round) {
	s.rounds++
	if s.rounds == 1 {
		s.first = round
	}
	s.last, s.recut = round, s.recut || round.Recut
	s.cost = cmp.Or(round.Cost, s.cost)
	c := round.Comparison
	if c == nil {
		return
	}
	row := comparedRound{round.Round, round.Clients, c.Distance, c.StepDistance, c.ProductionStep, len(c.Differences)}
	s.compared, s.withheld = s.compared+1, c.Withheld
	s.differences += row.differences
	if s.compared == 1 || row.distance > s.farthest.distance {
		s.farthest = row
	}
	if len(s.earliest) < shownRounds {
		s.earliest = append(s.earliest, row)
	} else {
		s.latest = append(s.latest, row)
		s.latest = s.latest[max(0, len(s.latest)-shownRounds):]
	}
}

func (s *summary) text(outcome error, dir string) string {
	var text strings.Builder
	span := fmt.Sprintf("rounds %d to %d", s.first.Round, s.last.Round)
	if s.rounds == 1 {
		span = fmt.Sprint("round ", s.first.Round)
	}
	switch {
	case s.rounds == 0 && outcome != nil:
		return ""
	case s.rounds == 0:
		text.WriteString("With these settings the updates make no round.\n")
	case s.first.Last == 0:
		fmt.Fprintf(&text, "Computed %s. There is no ledger to check against.\n", span)
	case len(s.changes) == 0:
		fmt.Fprintf(&text, "Replayed %s: every digest matches the ledger.\n", span)
	default:
		fmt.Fprintf(&text, "Replayed %s with %s.\n", span, strings.Join(s.changes, ", "))
	}
	if s.first.Shortened {
		fmt.Fprintf(&text, "Round %d is the oldest within reach: retention has removed updates that earlier ones need.\n", s.first.First)
	}
	if s.recut {
		text.WriteString("Rounds were cut by record timestamps.\n")
	}
	if s.compared > 0 {
		s.writeComparison(&text)
	}
	if s.recut || len(s.changes) > 0 {
		text.WriteString("The recorded updates were trained from the old models, so this compares steps and not convergence.\n")
	}
	if c := s.cost; c != nil {
		fmt.Fprintf(&text, "These are new releases, with noise of their own. They cost a device up to ε = %.4g at δ = %v, or ε = %.4g together with production's.\n"+
			"The pipeline's budget does not count them.\n", c.Epsilon, c.Delta, c.WithProduction)
	}
	if dir != "" {
		fmt.Fprintf(&text, "The releases are in %s, and the report is beside them.\n", filepath.Join(dir, releasesFile))
	}
	return text.String()
}

func (s *summary) writeComparison(text *strings.Builder) {
	columns := tabwriter.NewWriter(text, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprint(columns, "\nround\tclients\tdistance from production\tdistance between steps\tproduction's step\tupdates treated differently\t\n")
	for i, row := range append(s.earliest, s.latest...) {
		if i == shownRounds && s.compared > 2*shownRounds {
			fmt.Fprint(columns, "…\t\t\t\t\t\t\n")
		}
		fmt.Fprintf(columns, "%d\t%d\t%.6g\t%.6g\t%.6g\t%s\t\n", row.round, row.clients, row.distance, row.stepDistance, row.step, treated(row.differences, s.withheld))
	}
	// A strings.Builder does not fail.
	_ = columns.Flush()
	fmt.Fprintf(text, "\nThe greatest distance is %.6g, in round %d. Updates treated differently: %s.\n",
		s.farthest.distance, s.farthest.round, treated(s.differences, s.withheld))
}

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
	result := Result{Rounds: s.rounds, First: s.first.Round, Last: s.last.Round, Shortened: s.first.Shortened, Changes: s.changes, Recut: s.recut}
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
