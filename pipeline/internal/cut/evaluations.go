package cut

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/internal/format/plan"
	"github.com/fedstreamer/streamer/pipeline/devices"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
)

// Evaluations cuts reports into the evaluations of releases. Several may be open, and
// they close in rising order. As a Judge it only notes where each report lies, since one
// that has counted may still be taken out again.
type Evaluations struct {
	rules devices.Evaluation
	allow func(at *ledger.Position, client []byte, release int64) error
	open  []*openEvaluation
	// newest is the newest release, and now the last tick.
	newest int64
	now    time.Time
	// Noted counts the reports that have counted or been taken out.
	Noted int
}

type openEvaluation struct {
	release int64
	reports map[string]ledger.Position
	// first is when the first report came, and heard when the last did or else the evaluation opened.
	first, heard time.Time
}

// NewEvaluations takes settings that have their defaults, and the check of who may report.
func NewEvaluations(rules devices.Evaluation, allow func(at *ledger.Position, client []byte, release int64) error) *Evaluations {
	return &Evaluations{rules: rules, allow: allow}
}

// Tick says which releases are being evaluated, in rising order, and which is the newest of all.
func (e *Evaluations) Tick(now time.Time, pending []int64, newest int64) {
	e.now, e.newest = now, newest
	e.open = slices.DeleteFunc(e.open, func(open *openEvaluation) bool { return !slices.Contains(pending, open.release) })
	for _, release := range pending[len(e.open):] {
		e.open = append(e.open, &openEvaluation{release: release, reports: map[string]ledger.Position{}, heard: now})
	}
}

func (e *Evaluations) find(release int64) *openEvaluation {
	for _, open := range e.open {
		if open.release == release {
			return open
		}
	}
	return nil
}

// Judge implements Judge.
func (e *Evaluations) Judge(at *ledger.Position, _ int, rows Rows) Verdict {
	report, err := rows.Row(at.Row)
	if err == nil {
		err = plan.CheckReport(report)
	}
	if err == nil {
		err = e.check(at, report.ClientID, report.Round)
	}
	if err != nil {
		return reject(report, err)
	}
	open := e.find(report.Round)
	open.reports[string(report.ClientID)], open.heard = *at, e.now
	if open.first.IsZero() {
		open.first = e.now
	}
	e.Noted++
	return Verdict{Rows: 1}
}

func (e *Evaluations) check(at *ledger.Position, client []byte, release int64) error {
	switch open := e.find(release); {
	case release > e.newest:
		return schemas.Reject(schemas.ReasonEarly, "there is no release %d yet; the newest is %d", release, e.newest)
	case open == nil:
		return schemas.Reject(schemas.ReasonLate, "release %d is not being evaluated", release)
	case e.Has(client, release):
		return schemas.Reject(schemas.ReasonDuplicate, "this client has reported on release %d already", release)
	case len(open.reports) >= e.rules.Goal:
		return schemas.Reject(schemas.ReasonLate, "the evaluation of release %d has all its reports", release)
	default:
		return e.allow(at, client, release)
	}
}

// Count implements Judge.
func (*Evaluations) Count(*ledger.Position, *Verdict) {}

// Has reports whether a client counts in the evaluation of a release.
func (e *Evaluations) Has(client []byte, release int64) bool {
	open := e.find(release)
	if open == nil {
		return false
	}
	_, has := open.reports[string(client)]
	return has
}

// Reports gives those of an open evaluation by client. It must not be changed.
func (e *Evaluations) Reports(release int64) map[string]ledger.Position {
	if open := e.find(release); open != nil {
		return open.reports
	}
	return nil
}

// Remove takes a client's report out again.
func (e *Evaluations) Remove(client string, release int64) {
	delete(e.find(release).reports, client)
	e.Noted++
}

// Wanting lists the releases that need more reports.
func (e *Evaluations) Wanting() (releases []int64) {
	for _, open := range e.open {
		if len(open.reports) < e.rules.Goal {
			releases = append(releases, open.release)
		}
	}
	return releases
}

// Positions lists the reports of some releases, in the order of folding.
func (e *Evaluations) Positions(releases ...int64) []*ledger.Admitted {
	var all []ledger.Position
	for _, release := range releases {
		all = slices.AppendSeq(all, maps.Values(e.Reports(release)))
	}
	slices.SortFunc(all, func(a, b ledger.Position) int { return cmp.Or(cmp.Compare(a.Offset, b.Offset), a.Row-b.Row) })
	positions := ledger.Positions{}
	for _, at := range all {
		positions.Add(&at, 1)
	}
	return positions.Take()
}

// Circumstances are what the closing of an evaluation depends on beside its reports.
type Circumstances struct {
	// ReadUpTo is when the reports had come that have all been read. AtEnd says that no more will.
	ReadUpTo time.Time
	AtEnd    bool
	// Ended says that training has, so only evaluations keep the pipeline running.
	Ended bool
	// HasTasks reports whether some device is evaluating a release.
	HasTasks func(release int64) bool
	// Timeout is how long a task is waited for, and Return how long until every device has checked in again.
	Timeout, Return time.Duration
}

// Ready gives the oldest evaluation and why it closes, or no cause if it stays open.
func (e *Evaluations) Ready(c *Circumstances) (release int64, cause ledger.Cause) {
	if len(e.open) == 0 {
		return 0, ""
	}
	oldest := e.open[0]
	cause = e.due(oldest, c)
	if cause != "" || !e.isGivenUp(oldest, c) {
		return oldest.release, cause
	}
	if len(oldest.reports) < e.rules.Min {
		return oldest.release, ledger.Abandoned
	}
	return oldest.release, ledger.Deadline
}

func (e *Evaluations) due(open *openEvaluation, c *Circumstances) ledger.Cause {
	switch {
	case len(open.reports) >= e.rules.Goal:
		return ledger.Goal
	case len(open.reports) < e.rules.Min:
		return ""
	case e.rules.Deadline > 0 && c.ReadUpTo.Sub(open.first) >= e.rules.Deadline:
		return ledger.Deadline
	case c.AtEnd:
		return ledger.End
	default:
		return ""
	}
}

// isGivenUp keeps an evaluation that devices do not finish from holding up the later ones, or the end.
func (e *Evaluations) isGivenUp(oldest *openEvaluation, c *Circumstances) bool {
	unattended := c.AtEnd || !c.HasTasks(oldest.release)
	isWaiting := func(later *openEvaluation) bool { return e.due(later, c) != "" && !c.ReadUpTo.Before(later.heard) }
	if unattended && slices.ContainsFunc(e.open[1:], isWaiting) {
		return true
	}
	if !c.Ended && e.newest < oldest.release+e.rules.Every {
		return false
	}
	// The second timeout is for the devices that get the places of those which dropped out.
	quiet := c.ReadUpTo.Sub(oldest.heard)
	return quiet >= 2*c.Timeout+e.rules.Deadline || (unattended && e.rules.Deadline > 0 && quiet >= max(e.rules.Deadline, c.Return))
}

// Deadline is zero unless the clock alone may close the oldest evaluation with enough reports.
func (e *Evaluations) Deadline() time.Time {
	if len(e.open) == 0 || e.rules.Deadline == 0 || len(e.open[0].reports) < e.rules.Min {
		return time.Time{}
	}
	return e.open[0].first.Add(e.rules.Deadline)
}
