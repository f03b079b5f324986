package status

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/plan"
	"github.com/fedstreamer/streamer/internal/system/plural"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/schemas"
)

// Direction is what the server knows of a pipeline that directs devices, beside its status.
type Direction struct {
	// Finished counts the trainings whose updates this process has judged, and Wasted
	// those of them that did not count.
	Finished int64 `json:"finished"`
	Wasted   int64 `json:"wasted"`
	// ReportsGoal is evaluation.goal, or 0 with no evaluation.
	ReportsGoal int `json:"reports_goal,omitempty"`
	// Metrics has those that the config names.
	Metrics []string `json:"metrics,omitempty"`
	// These count what this process has seen.
	Promotions int64 `json:"promotions"`
	Failures   int64 `json:"failures"`
	Rollbacks  int64 `json:"rollbacks"`
}

func directs(s pipeline.Status) bool {
	return s.Phase != pipeline.StandingBy && !reflect.ValueOf(s.Devices).IsZero()
}

// isWaste reports whether a rejection cost a device its training. A duplicate is only a second copy.
func isWaste(reason schemas.Reason) bool { return reason != schemas.ReasonDuplicate }

// direction is nil unless the pipeline directs devices.
func (s *Server) direction(status pipeline.Status) *Direction {
	if !directs(status) {
		return nil
	}
	marked := s.charts.markedSoFar()
	d := &Direction{Promotions: marked[promoted], Failures: marked[failed], Rollbacks: marked[rolledBack], Metrics: configuredMetrics(s.devices)}
	for reason, count := range status.TotalRejected {
		if isWaste(reason) {
			d.Wasted += count
		}
	}
	d.Finished = d.Wasted + status.TotalAdmitted + int64(status.Admitted)
	if s.devices.Evaluation != nil {
		d.ReportsGoal = s.devices.Evaluation.Goal
	}
	return d
}

// stopHeadline is empty while training goes on.
func stopHeadline(s pipeline.Status) string {
	switch {
	case s.Devices.Done:
		return fmt.Sprintf("Training is done: it has reached its stop at round %d.", s.Round-1)
	case s.Devices.Halted == plan.Stopping:
		return fmt.Sprintf("Training has reached its stop at round %d, and waits for %s.", s.Round-1, plural.Count(len(s.Devices.Evaluations), "evaluation"))
	default:
		return ""
	}
}

func describeDevices(s pipeline.Status) (notes []string) {
	d := s.Devices
	if d.Training+d.Evaluating > 0 {
		notes = append(notes, fmt.Sprintf("%s out: %d to train and %d to evaluate.", plural.Either(d.Training+d.Evaluating, "task is", "tasks are"), d.Training, d.Evaluating))
	} else if d.TotalTasks > 0 && !d.Done {
		notes = append(notes, "No task is out.")
	}
	if len(d.Evaluations) > 0 {
		notes = append(notes, describeOpenEvaluations(s))
	}
	if result := d.Evaluated; result != nil && result.Verdict == failed {
		notes = append(notes, fmt.Sprintf("Release %d failed its evaluation: %s.", result.Release, result.Why))
	}
	if d.Stable != nil {
		notes = append(notes, fmt.Sprintf("Release %d is the stable one.", *d.Stable))
	}
	if d.Blocked > 0 {
		notes = append(notes, plural.Either(d.Blocked, "client is", "clients are")+" blocked.")
	}
	return notes
}

func describeOpenEvaluations(s pipeline.Status) string {
	var each []string
	for _, open := range s.Devices.Evaluations {
		text := fmt.Sprint("release ", open.Release)
		// Only an owner reads the reports.
		if s.Phase != pipeline.Stopped {
			text += " with " + plural.Count(open.Reports, "report")
		}
		each = append(each, text)
	}
	return fmt.Sprintf("%s open: %s.", plural.Either(len(each), "evaluation is", "evaluations are"), strings.Join(each, ", "))
}

// reasonsOf adds to the usual reasons those that only some pipelines give.
func reasonsOf(s pipeline.Status) []schemas.Reason {
	reasons := slices.AppendSeq(schemas.Reasons(), maps.Keys(s.TotalRejected))
	if directs(s) {
		reasons = append(reasons, schemas.ReasonNotSelected, schemas.ReasonResting, schemas.ReasonBlocked)
	}
	slices.Sort(reasons)
	return slices.Compact(reasons)
}
