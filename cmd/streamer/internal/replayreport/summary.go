package replayreport

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"
	"text/tabwriter"

	"github.com/fedstreamer/streamer/internal/system/plural"
	"github.com/fedstreamer/streamer/pipeline/replay"
)

// shownRounds is how many compared rounds a summary lists at each end.
const shownRounds = 10

// summary is a replay in words. Its memory does not follow the rounds.
type summary struct {
	Options
	plan        replay.Plan
	results     results
	first, last replay.Round
	computed    int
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
	s.computed++
	if s.computed == 1 {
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

// comparesResults reports whether there are two sides.
func (s *summary) comparesResults() bool { return s.plan.Last > 0 && (s.plan.Trial || s.Compare) }

func (s *summary) unit() string {
	if s.plan.Windows {
		return "window"
	}
	return "round"
}

func count(n int, unit string) string {
	if n == 1 {
		return "1 " + unit
	}
	return fmt.Sprintf("%d %ss", n, unit)
}

func roundsFrom(first, last int64) string { return plural.Range(first, last, "round") }

func (s *summary) text(outcome error) string {
	if s.computed == 0 && outcome != nil {
		return ""
	}
	var text strings.Builder
	text.WriteString(s.headline(outcome))
	if s.first.Shortened {
		fmt.Fprintf(&text, "Round %d is the oldest within reach: retention has removed updates that earlier ones need.\n", s.first.First)
	}
	s.writeEdits(&text)
	if s.recut {
		text.WriteString("Rounds were cut by record timestamps.\n")
	}
	switch {
	case s.compared > 0 && !s.plan.Windows:
		s.writeComparison(&text)
		text.WriteString("The recorded updates were trained from the old models, so this compares steps and not convergence.\n")
	case s.differences > 0:
		fmt.Fprintf(&text, "Rows treated differently: %d.\n", s.differences)
	}
	if s.comparesResults() && (outcome == nil || s.results.Differing > 0) {
		s.results.write(&text, s.unit(), s.Options)
	}
	if s.cost != nil {
		writeCost(&text, s.cost)
	}
	if s.Sinks != nil && s.computed > 0 {
		fmt.Fprintf(&text, "Released %s to %s.\n", count(s.computed, "round"), strings.Join(s.Sinks, " and "))
	}
	if s.Dir != "" {
		fmt.Fprintf(&text, "The releases are in %s, and the report is beside them.\n", filepath.Join(s.Dir, releasesFile))
	}
	return text.String()
}

func writeCost(text *strings.Builder, c *replay.Cost) {
	fmt.Fprintf(text, "These are new releases, with noise of their own. They cost a device up to ε = %.4g at δ = %v, or ε = %.4g together with production's.\n",
		c.Epsilon, c.Delta, c.WithProduction)
	fmt.Fprintf(text, "That is against sending zero. Between two values that it might have sent, the total is ε = %.4g.\n", c.BetweenValues)
	text.WriteString("The pipeline's budget does not count them.\n")
	if c.Exceeds != nil {
		fmt.Fprintf(text, "With them a device may be past the pipeline's ε = %v at δ = %v, so its guarantee does not cover anyone who sees these results.\n",
			c.Exceeds.Epsilon, c.Exceeds.Delta)
	}
}

func (s *summary) headline(outcome error) string {
	span := roundsFrom(s.first.Round, s.last.Round)
	if s.plan.Windows && s.recut && outcome == nil {
		// The trial's own rounds have other numbers.
		span = roundsFrom(s.plan.First, s.plan.Last)
	}
	switch {
	case s.computed == 0:
		return "With these settings the updates make no round.\n"
	case s.plan.Last == 0:
		return fmt.Sprintf("Computed %s. There is no ledger to check against.\n", span)
	case s.plan.Trial && len(s.Changes) > 0:
		return fmt.Sprintf("Replayed %s with %s.\n", span, strings.Join(s.Changes, ", "))
	case s.plan.Trial:
		return fmt.Sprintf("Replayed %s with the config as it is now.\n", span)
	case len(s.plan.Edits) > 0:
		return fmt.Sprintf("Replayed %s with the recorded settings, which give the ledger's digests.\n", span)
	default:
		return fmt.Sprintf("Replayed %s: every digest matches the ledger.\n", span)
	}
}

// shownEdits is how many changed settings a summary lists.
const shownEdits = 20

func (s *summary) writeEdits(text *strings.Builder) {
	if s.plan.NewerSyntax {
		text.WriteString("An older Streamer recorded these queries, and this one reads them in its newer syntax.\n")
	}
	edits := s.plan.Edits
	if len(edits) == 0 {
		return
	}
	text.WriteString("The config differs from what was recorded:\n")
	for _, edit := range edits[:min(len(edits), shownEdits)] {
		fmt.Fprintf(text, "  %s: %.200s → %.200s", edit.Key, cmp.Or(edit.Recorded, "unset"), cmp.Or(edit.Configured, "unset"))
		if edit.First != s.plan.First || edit.Last != s.plan.Last {
			fmt.Fprintf(text, " (%s)", roundsFrom(edit.First, edit.Last))
		}
		text.WriteString("\n")
	}
	if len(edits) > shownEdits {
		fmt.Fprintf(text, "  … and %d more\n", len(edits)-shownEdits)
	}
	if !s.plan.Trial && !s.Compare && s.Sinks == nil {
		text.WriteString("These changes were not tested. Add --compare to run the config as it is now.\n")
	}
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
