package status

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/fedstreamer/streamer/internal/system/plural"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/schemas"
)

// Verdict says in words what a pipeline is waiting for.
type Verdict struct {
	Headline string `json:"headline"`
	// Problems need a person, and Notes only inform.
	Problems []string `json:"problems"`
	Notes    []string `json:"notes"`
	// Details spell out what the page shows as figures.
	Details []string `json:"details,omitempty"`
}

// String gives a line for each sentence.
func (v Verdict) String() string {
	return strings.Join(slices.Concat([]string{v.Headline}, v.Problems, v.Details, v.Notes), "\n") + "\n"
}

// Describe reads a status. A stopped one is taken to come from pipeline.Inspect.
func Describe(s pipeline.Status, now time.Time) Verdict {
	v := Verdict{Headline: headline(s, now), Problems: []string{}, Notes: []string{}}
	if s.Phase == pipeline.StandingBy {
		return v
	}
	if s.Windows != nil && s.Phase != pipeline.Recovering {
		windows := freshness{s, now}
		v.Problems, v.Details = append(v.Problems, windows.problems()...), windows.details()
	}
	if alarm := Alarm(s); alarm != "" {
		v.Problems = append(v.Problems, alarm)
	} else if total, reason, most := commonest(s.TotalRejected); total > 0 {
		v.Notes = append(v.Notes, fmt.Sprintf("%s rejected, %d of them as %s.", plural.Either(total, "update was", "updates were"), most, reason))
	}
	switch budget := s.Budget; {
	case budget.Exhausted:
		v.Problems = append(v.Problems, fmt.Sprintf("The privacy budget allows no further round: ε is %.4g, and the next would pass privacy.epsilon of %v.", budget.Spent, budget.Limit))
	case budget.Withholding:
		v.Problems = append(v.Problems, fmt.Sprintf("Windows show nothing until %s, since this period's privacy budget is spent.", budget.Renews.Format(time.RFC3339)))
	case !budget.Renews.IsZero():
		v.Notes = append(v.Notes, fmt.Sprintf("Of this period's privacy budget of %v, ε = %.4g is spent. It renews at %s.", budget.Limit, budget.Spent, budget.Renews.Format(time.RFC3339)))
	case budget.Limit > 0:
		v.Notes = append(v.Notes, fmt.Sprintf("Of the privacy budget of %v, ε = %.4g is spent.", budget.Limit, budget.Spent))
	}
	v.Notes = append(v.Notes, describeDevices(s)...)
	if lag := Lag(s); lag > 0 {
		v.Notes = append(v.Notes, plural.Either(lag, "record is", "records are")+" not read yet.")
	}
	if s.Waiting > 0 && s.Rounds.Mode != "window" {
		v.Notes = append(v.Notes, plural.Either(s.Waiting, "update waits", "updates wait")+" for a later round.")
	}
	if s.Unfinished > 0 {
		v.Notes = append(v.Notes, plural.Either(s.Unfinished, "update lacks", "updates lack")+" chunks.")
	}
	if s.Round > 1 {
		v.Notes = append(v.Notes, fmt.Sprintf("Round %d closed %s ago.", s.Round-1, roughly(now.Sub(s.LastClosed))))
	}
	return v
}

// usualAnswer is how long the helper may take before that is worth a headline.
const usualAnswer = time.Second

func headline(s pipeline.Status, now time.Time) string {
	rules := s.Rounds
	has := fmt.Sprintf("Round %d has %d of %s", s.Round, s.Admitted, plural.Count(rules.Goal, "update"))
	abandons := rules.OnShortfall == "abandon"
	switch {
	case s.Phase == pipeline.StandingBy:
		return "This process is a standby: it waits to become the owner."
	case !s.HelperAsked.IsZero() && now.Sub(s.HelperAsked) > usualAnswer:
		return fmt.Sprintf("The round waits for the helper, which was asked %s ago.", roughly(now.Sub(s.HelperAsked)))
	case s.Phase == pipeline.Recovering:
		return "This process is recovering from its checkpoint and the ledger."
	case s.Windows != nil:
		return freshness{s, now}.headline()
	case s.Phase == pipeline.Committing:
		return fmt.Sprintf("Round %d has closed with %s, and is being committed and released.", s.Round, plural.Count(s.Admitted, "update"))
	case stopHeadline(s) != "":
		return stopHeadline(s)
	case s.Admitted >= rules.Goal:
		return has + ", and waits only to be committed."
	case rules.Deadline == 0 || (rules.Min == rules.Goal && !abandons):
		return fmt.Sprintf("%s, and waits for %d more, however long they take.", has, rules.Goal-s.Admitted)
	case s.Admitted == 0:
		return fmt.Sprintf("%s. Its deadline of %s starts with the first.", has, roughly(rules.Deadline))
	case s.Admitted < rules.Min && !abandons:
		return fmt.Sprintf("%s, and needs %d more to reach the minimum of %d.", has, rules.Min-s.Admitted, rules.Min)
	}
	outcome := "closes"
	if s.Admitted < rules.Min {
		outcome = fmt.Sprintf("without %d more is abandoned", rules.Min-s.Admitted)
	}
	switch {
	case s.Deadline.IsZero():
		return fmt.Sprintf("%s, and %s at its deadline, %s after its first.", has, outcome, roughly(rules.Deadline))
	case s.Deadline.After(now):
		return fmt.Sprintf("%s, and %s at its deadline, in %s.", has, outcome, roughly(s.Deadline.Sub(now)))
	default:
		return has + ". Its deadline has passed, and it is reading what had arrived by then."
	}
}

// AllRejected is an alarm if updates were rejected and none was admitted or
// waits, and otherwise empty.
func AllRejected(kept int64, rejected map[schemas.Reason]int64) string {
	total, reason, most := commonest(rejected)
	if kept > 0 || total == 0 {
		return ""
	}
	return fmt.Sprintf("EVERY UPDATE WAS REJECTED: %d in all. The commonest reason is %s (%d).", total, reason, most)
}

// Alarm is AllRejected for a pipeline that goes on. The few stragglers of a
// closed round are no cause for one.
func Alarm(s pipeline.Status) string {
	total, _, _ := commonest(s.TotalRejected)
	if total == s.TotalRejected[schemas.ReasonLate]+s.TotalRejected[schemas.ReasonDuplicate] && total < int64(max(s.Rounds.Goal, s.Rounds.Min)) {
		return ""
	}
	return AllRejected(s.TotalAdmitted+int64(s.Admitted+s.Waiting), s.TotalRejected)
}

func commonest(rejected map[schemas.Reason]int64) (total int64, reason schemas.Reason, most int64) {
	for _, each := range slices.Sorted(maps.Keys(rejected)) {
		total += rejected[each]
		if rejected[each] > most {
			reason, most = each, rejected[each]
		}
	}
	return total, reason, most
}

// Lag counts the unread offsets.
func Lag(s pipeline.Status) (lag int64) {
	for _, partition := range s.Partitions {
		lag += partition.End - partition.Next
	}
	return lag
}

func roughly(d time.Duration) time.Duration {
	if d < time.Second {
		return max(d, 0).Round(time.Millisecond)
	}
	return d.Round(time.Second)
}
