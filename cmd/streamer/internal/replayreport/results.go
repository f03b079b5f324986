package replayreport

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/fedstreamer/streamer/pipeline/replay"
)

// A summary lists only the first changes: this many as text, and as JSON.
const shownChanges, keptChanges = 40, 1000

// results sums up how a trial's results differ from production's.
type results struct {
	// Compared and Differing count windows or rounds.
	Compared  int `json:"compared"`
	Differing int `json:"differing"`
	// Partial has the bounds of the windows that were left out.
	Partial [][2]time.Time `json:"partial,omitempty"`
	// Unknown counts those on which the trial's effect cannot be known, and Why says it of the first.
	Unknown int    `json:"unknown,omitempty"`
	Why     string `json:"why_unknown,omitempty"`
	// Total counts the changes, of which First has the first.
	Total int      `json:"total_changes"`
	First []change `json:"changes,omitempty"`
}

func (r *results) add(result replay.Result) {
	if result.Partial {
		r.Partial = append(r.Partial, [2]time.Time{result.Window.Start, result.Window.End})
		return
	}
	r.Compared++
	if result.Unknown != "" {
		r.Unknown, r.Why = r.Unknown+1, cmp.Or(r.Why, result.Unknown)
	}
	if result.Differs() {
		r.Differing++
	}
	changes := changesOf(result)
	r.Total += len(changes)
	r.First = append(r.First, changes[:min(len(changes), keptChanges-len(r.First))]...)
}

func (r *results) write(text *strings.Builder, unit string, options Options) {
	heading := ""
	for _, change := range r.First[:min(len(r.First), shownChanges)] {
		if change.heading() != heading {
			heading = change.heading()
			fmt.Fprintf(text, "\n%s\n", heading)
		}
		fmt.Fprintf(text, "  %s\n", change.line())
	}
	switch hidden := r.Total - shownChanges; {
	case hidden > 0 && options.Dir != "":
		fmt.Fprintf(text, "… and %d more. %s has them all.\n", hidden, filepath.Join(options.Dir, changesFile))
	case hidden > 0:
		fmt.Fprintf(text, "… and %d more. --out DIR writes them all.\n", hidden)
	}
	if r.Total > 0 {
		text.WriteString("\n")
	}
	if len(r.Partial) > 0 {
		fmt.Fprintf(text, "Left out %s whose rows are not all among the selected records, the first from %s.\n",
			count(len(r.Partial), "window"), r.Partial[0][0].Format(time.RFC3339Nano))
	}
	within := ""
	if options.Tolerance > 0 {
		within = fmt.Sprint(", with a tolerance of ", options.Tolerance)
	}
	if r.Unknown > 0 {
		fmt.Fprintf(text, "The effect on %d of %s cannot be known: %s.\n", r.Unknown, count(r.Compared, unit), r.Why)
	}
	if r.Differing > 0 {
		fmt.Fprintf(text, "The results differ in %d of %s%s.\n", r.Differing, count(r.Compared, unit), within)
	} else if r.Compared > 0 && r.Unknown == 0 {
		fmt.Fprintf(text, "The results are the same in %s%s.\n", count(r.Compared, unit), within)
	}
}
