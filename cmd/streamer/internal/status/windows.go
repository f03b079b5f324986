package status

import (
	"fmt"
	"strings"
	"time"

	"github.com/fedstreamer/streamer/internal/system/plural"
	"github.com/fedstreamer/streamer/pipeline"
)

// The example alerts have the same limits on lost rows.
const (
	tolerableLoss = 0.05
	fewRows       = 10
	// tolerableDelay allows for the time that a window takes to be folded.
	tolerableDelay = time.Minute
)

// freshness reads the status of windows at one moment.
type freshness struct {
	pipeline.Status
	now time.Time
}

func (f freshness) overdue() time.Duration { return f.now.Sub(f.Windows.FreshUntil) }

func (f freshness) isStale() bool { return f.overdue() > tolerableDelay }

// isReleasing holds while old windows keep closing, as when a history is loaded.
func (f freshness) isReleasing() bool {
	if f.Phase == pipeline.Stopped {
		return false
	}
	return f.Admitted > 0 || (f.Round > 1 && f.now.Sub(f.LastClosed) < f.Rounds.Idle+tolerableDelay)
}

// loss is a part of the last hour's rows.
type loss struct{ rows, of int64 }

func (l loss) isTooMuch() bool {
	return l.rows > fewRows && float64(l.rows) > tolerableLoss*float64(l.of)
}

func (l loss) percent() string { return percent(l.rows, l.of) }

func (f freshness) missed() loss {
	hour := f.Windows.LastHour
	return loss{hour.Late + hour.Early, hour.Read}
}

// lost adds the faulty rows. A long window shows all of its own at once, so they are
// also weighed against the rows that counted.
func (f freshness) lost() loss {
	hour := f.Windows.LastHour
	rows := hour.Late + hour.Early + hour.Faulty
	return loss{rows, max(hour.Read, rows+hour.Counted+int64(f.Admitted))}
}

func (f freshness) losesFaultyRows() bool {
	return f.Windows.LastHour.Faulty > 0 && f.lost().isTooMuch()
}

// headline must fit two lines of a phone.
func (f freshness) headline() string {
	next := f.Windows.Next
	switch {
	case Alarm(f.Status) != "":
		return "Every row is being rejected."
	case f.Budget.Exhausted:
		return "The privacy budget is spent."
	case f.Budget.Withholding:
		return "This period's privacy budget is spent."
	case f.isStale() && f.isReleasing():
		return fmt.Sprintf("Releasing old windows, %s behind.", briefly(f.overdue()))
	case f.isStale():
		return fmt.Sprintf("Results are %s overdue.", briefly(f.overdue()))
	case f.losesFaultyRows():
		return f.lost().percent() + " of rows are rejected."
	case f.missed().isTooMuch():
		return f.missed().percent() + " of rows miss their window."
	case f.Windows.Open == 0 && f.Round <= 1:
		return "Waiting for the first row."
	case next.Due.IsZero():
		return "Up to date, and waiting for rows."
	case next.Due.Sub(f.now) >= time.Second:
		return fmt.Sprintf("Up to date: next close in %s.", briefly(next.Due.Sub(f.now)))
	default:
		return "Up to date: a window is closing."
	}
}

func (f freshness) problems() (problems []string) {
	if f.isStale() && !f.isReleasing() && !f.Budget.Exhausted {
		problems = append(problems, fmt.Sprintf("A window should have closed by %s. %s", f.moment(f.Windows.FreshUntil), f.whyStale()))
	}
	rows := f.Windows.LastHour
	if f.losesFaultyRows() {
		problems = append(problems, fmt.Sprintf("In the last hour %s rejected as faulty, and %d as late or early. The log and `streamer explain` say why.",
			plural.Either(rows.Faulty, "row was", "rows were"), f.missed().rows))
	}
	if f.missed().isTooMuch() {
		problems = append(problems, fmt.Sprintf("Of %s read in the last hour, %d came late and %d early. Raise rounds.grace, or check the devices' clocks.",
			plural.Count(rows.Read, "row"), rows.Late, rows.Early))
	}
	return problems
}

func (f freshness) whyStale() string {
	next := f.Windows.Next
	switch {
	case f.Phase == pipeline.Stopped:
		return "Is `streamer run` running?"
	case Lag(f.Status) > 0:
		return "There is a backlog to read first."
	case next.Due.IsZero() || next.Due.After(f.now):
		return "None that is due has rows: are the devices sending?"
	default:
		return "The oldest stays open until most devices have passed it, or it gets no more rows."
	}
}

func (f freshness) details() (details []string) {
	w := f.Windows
	if !w.Watermark.IsZero() {
		details = append(details, fmt.Sprintf("The watermark is at %s.", f.moment(w.Watermark)))
	}
	if w.Open > 0 {
		kind := "window"
		if f.Rounds.Slide > 0 {
			kind = "pane"
		}
		details = append(details, fmt.Sprintf("%s open, with %s.", plural.Either(w.Open, kind+" is", kind+"s are"), plural.Count(f.Waiting, "row")))
	}
	if !w.Next.Due.IsZero() {
		details = append(details, fmt.Sprintf("The next to close ends at %s, and is due at %s.", f.moment(w.Next.End), f.moment(w.Next.Due)))
	}
	if len(w.WorstClocks) > 0 {
		worst, direction := w.WorstClocks[0], "ahead"
		if worst.Ahead < 0 {
			worst.Ahead, direction = -worst.Ahead, "behind"
		}
		details = append(details, fmt.Sprintf("%s wrong: that of %q is %s %s.",
			plural.Either(w.FastClocks+w.SlowClocks, "clock looks", "clocks look"), worst.ClientID, inUnits(worst.Ahead), direction))
	}
	return details
}

// moment spells a time in the windows' zone.
func (f freshness) moment(t time.Time) string {
	zone, err := time.LoadLocation(f.Rounds.Zone)
	if err != nil {
		zone = time.UTC
	}
	return t.In(zone).Format("2006-01-02 15:04:05 MST")
}

func percent(part, all int64) string {
	return fmt.Sprintf("%.0f%%", 100*float64(part)/float64(max(all, part)))
}

func briefly(d time.Duration) string { return inUnits(d.Seconds()) }

// inUnits spells some seconds in the two largest units, as in "3h 5m".
func inUnits(seconds float64) string {
	var parts []string
	left := int64(seconds + 0.5)
	for _, unit := range []struct {
		name    string
		seconds int64
	}{{"y", 365 * 86400}, {"d", 86400}, {"h", 3600}, {"m", 60}, {"s", 1}} {
		count := left / unit.seconds
		left %= unit.seconds
		begun := len(parts) > 0
		if count > 0 {
			parts = append(parts, fmt.Sprint(count, unit.name))
		}
		if begun {
			break
		}
	}
	if len(parts) == 0 {
		return "0s"
	}
	return strings.Join(parts, " ")
}
