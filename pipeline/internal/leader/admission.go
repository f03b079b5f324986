package leader

import (
	"bytes"
	"context"
	"fmt"
	"iter"
	"maps"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/internal/format/masking"
	"github.com/fedstreamer/streamer/pipeline/internal/cut"
	"github.com/fedstreamer/streamer/pipeline/internal/fold"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
)

// maxKnown bounds the verdicts on seals that are remembered.
const maxKnown = 100_000

// Past is what a leader needs of its earlier secure rounds. It never changes.
type Past struct {
	// Task is the hash of the newest round's. Answered is the newest round that had an answer under it.
	Task     []byte `json:"task,omitempty"`
	Answered int64  `json:"answered,omitempty"`
	// AnswersEnd is the position after the newest answer.
	AnswersEnd int64 `json:"answers_end,omitempty"`
	// Models has the digests of the models that the last few rounds began with, by round.
	Models map[int64][]byte `json:"models,omitempty"`
}

// After gives the past after a round, which keeps so many earlier models.
func (p Past) After(entry *ledger.Entry, keep int64) Past {
	m := entry.Masking
	if m == nil {
		return p
	}
	next := Past{Task: m.Task, Answered: p.AnsweredUnder(m.Task), AnswersEnd: p.AnswersEnd, Models: map[int64][]byte{entry.Round: m.Model}}
	if m.Answer != nil {
		next.Answered, next.AnswersEnd = entry.Round, m.Answer.End
	}
	for round, model := range p.Models {
		if round > entry.Round-keep {
			next.Models[round] = model
		}
	}
	return next
}

// AnsweredUnder gives the newest round that had an answer under a task, or 0.
func (p Past) AnsweredUnder(task []byte) int64 {
	if !bytes.Equal(p.Task, task) {
		return 0
	}
	return p.Answered
}

// Admission is a fold.Site that counts only the reports which the helper will take, so that no
// device can have a batch refused.
type Admission struct {
	fold.Site
	Options
	// known has the helper's verdicts, which are empty for seals that open.
	known map[masking.Digest]string

	// These are of the open round.
	round   int64
	model   masking.Digest
	reports []masking.Report
}

// Options are what an Admission needs of its term.
type Options struct {
	Context context.Context
	Helper  *Helper
	// Past is as of the newest round that has closed.
	Past *Past
	// Upcoming yields, once each, updates that are likely to be offered soon. It is nil if the helper is not to be asked.
	Upcoming iter.Seq[*schemas.Update]
	// CheckLedger fails if another process has taken over.
	CheckLedger func() error
}

// NewAdmission wraps the site that sums.
func NewAdmission(site fold.Site, options Options) *Admission {
	return &Admission{Site: site, Options: options, known: map[masking.Digest]string{}}
}

// Begin implements fold.Site.
func (a *Admission) Begin(start fold.Start) (fold.Sum, error) {
	sum, err := a.Site.Begin(start)
	a.round, a.model, a.reports = start.Round, digestOf(start.State), nil
	// A rest may have ended with the round before.
	maps.DeleteFunc(a.known, func(_ masking.Digest, problem string) bool { return problem == masking.ProblemResting })
	return admittingSum{sum, a}, err
}

func digestOf(state executor.State) masking.Digest {
	model := schemas.Model{}
	for _, leaf := range schemas.Flatten(state.Model()) {
		if tensor, is := leaf.Value.(schemas.Tensor); is {
			model[leaf.Path.String()] = tensor
		}
	}
	return masking.ModelDigest(model)
}

// Batch gives the open round's part of its entry, and the request for its masks.
func (a *Admission) Batch() (*ledger.Masking, *masking.Request) {
	return &ledger.Masking{Task: a.Helper.hash, Model: bytes.Clone(a.model[:])}, a.request(a.reports)
}

func (a *Admission) request(reports []masking.Report) *masking.Request {
	return a.Helper.Request(a.round, a.Past.AnsweredUnder(a.Helper.hash), reports)
}

type admittingSum struct {
	fold.Sum
	*Admission
}

func (s admittingSum) Add(at *ledger.Position, update *schemas.Update, discount float64) error {
	report, err := s.Helper.Task.ReportOf(update)
	if err != nil {
		return schemas.Reject(schemas.ReasonSchema, "this pipeline takes only updates that are masked for its task, and %v; give the client the task", err)
	}
	if at.Chunks != nil && at.Row > 0 {
		// Nothing looks ahead into chunks, so each row would cost a request of its own.
		return schemas.Reject(schemas.ReasonSchema, "a value that is sent in chunks may hold only one masked update")
	}
	if err := s.check(report); err != nil {
		return err
	}
	if err := s.Sum.Add(at, update, discount); err != nil {
		return err
	}
	s.reports = append(s.reports, report)
	return nil
}

func (a *Admission) check(report masking.Report) error {
	released, trainedFrom := a.model[:], report.Model()
	if report.Round != a.round {
		released = a.Past.Models[report.Round]
	}
	if !bytes.Equal(released, trainedFrom[:]) {
		return schemas.Reject(schemas.ReasonSchema, "it was not trained from release %d as this pipeline made it", report.Round-1)
	}
	if a.Upcoming == nil {
		return nil
	}
	if _, asked := a.known[report.Hash()]; !asked {
		if err := a.ask(report); err != nil {
			return err
		}
	}
	switch problem := a.known[report.Hash()]; problem {
	case "":
		return nil
	case masking.ProblemReused:
		return schemas.Reject(schemas.ReasonDuplicate, "%s", problem)
	case masking.ProblemCapped:
		return schemas.Reject(cut.ReasonCapped, "%s", problem)
	case masking.ProblemResting:
		return schemas.Reject(schemas.ReasonResting, "%s", problem)
	default:
		return schemas.Reject(schemas.ReasonMalformed, "%s", problem)
	}
}

// ask has the helper try a report's seal, and those that have been fetched behind it.
func (a *Admission) ask(first masking.Report) error {
	reports, firstHash := []masking.Report{first}, first.Hash()
	for update := range a.Upcoming {
		if report, err := a.Helper.Task.ReportOf(update); err == nil && report.Hash() != firstHash {
			reports = append(reports, report)
		}
		if len(reports) == masking.MaxSeals {
			break
		}
	}
	opened, err := a.Helper.open(a.Context, a.request(reports))
	if err != nil {
		return err
	}
	if opened.Newest > a.round {
		if err := a.CheckLedger(); err != nil {
			return err
		}
		return fmt.Errorf("the helper has answered round %d of this task, and the open round is %d: "+
			"a task serves one pipeline, so make a new one with a new helper key", opened.Newest, a.round)
	}
	if len(a.known) > maxKnown {
		clear(a.known)
	}
	for i, report := range reports {
		a.known[report.Hash()] = opened.Problems[i]
	}
	return nil
}

// Reports is a fold.Observer of admitted rows, which gathers their reports.
type Reports struct {
	fold.Strict
	Task *masking.Task
	All  []masking.Report
}

// Counted implements fold.Observer. The form has checked the report.
func (r *Reports) Counted(update *schemas.Update) {
	report, _ := r.Task.ReportOf(update)
	r.All = append(r.All, report)
}
