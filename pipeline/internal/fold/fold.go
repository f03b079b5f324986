// Package fold leads from positions in the log to a round's result. Live rounds,
// windows, recovery, replay and workers all take the one path in Folder.offer, so
// they give the same bits. They differ only in the Judge that chooses the rows.
package fold

import (
	"context"
	"errors"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/internal/format/masking"
	"github.com/fedstreamer/streamer/internal/format/reading"
	"github.com/fedstreamer/streamer/internal/format/window"
	"github.com/fedstreamer/streamer/pipeline/internal/cut"
	"github.com/fedstreamer/streamer/pipeline/internal/feed"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// Plan says what a round starts from.
type Plan interface {
	// Start is given the round's first update, or nil by Folder.Begin.
	Start(first *schemas.Update) (Start, error)
	// Specs describes the model, and is nil while its schema is unknown.
	Specs() []schemas.Spec
}

// Start is what a round's sum begins with.
type Start struct {
	Round int64
	State executor.State
	Form  executor.Form
	// RowByRow forbids folding several rows at once.
	RowByRow bool
	// Inferred says that the first update gave the schema. If that update then fails
	// its checks, the next one gives it.
	Inferred bool
	// SchemaFrom is the client whose update gave the schema, if any did.
	SchemaFrom string
}

// Observer is told what becomes of rows.
type Observer interface {
	Counted(*schemas.Update)
	// Rejected ends the reading if it gives an error. Round is 0 if the row named none.
	Rejected(at ledger.Position, client []byte, round int64, why *schemas.Rejection) error
}

// Tracer follows each row through the fold, for a replay's comparison.
type Tracer interface {
	// Trace has a nil rejection for a row that counted.
	Trace(at ledger.Position, client []byte, why *schemas.Rejection)
	// Explain is told what the rule did to an update, such as "clipped".
	Explain(client []byte, treatment string)
}

// Folder folds one round at a time. One goroutine drives it.
type Folder struct {
	// Tracer is nil outside a replay. It must be set before the round's first row.
	Tracer Tracer

	site     Site
	log      feed.Log
	rereader *feed.Rereader
	value    decodedValue
	retired  retiredMemory
	reading  reading.Settings
	tabular  bool
	limits   Limits

	plan     Plan
	judge    cut.Judge
	observer Observer
	// sum is nil until the round's first update, and start is what it began with.
	sum   Sum
	start Start
	// at and verdict are of the row that is being offered.
	at      ledger.Position
	verdict cut.Verdict
}

// New gives a folder that reads a log. If tabular, its rows are measurements and
// not models.
func New(site Site, log feed.Log, settings reading.Settings, tabular bool) *Folder {
	f := &Folder{site: site, log: log, tabular: tabular}
	f.rereader = feed.NewRereader(log, f.Retire)
	f.SetReading(settings)
	return f
}

// SetReading drops any round in progress, and says how the next ones' rows are read.
func (f *Folder) SetReading(settings reading.Settings) {
	decoder, maxRun := f.site.Decoder(settings)
	decoder.SetTabular(f.tabular)
	if f.value.decoder != nil {
		f.dropSum()
	}
	f.reading, f.value = settings, decodedValue{decoder: decoder, siteMaxRun: maxRun}
}

// Open drops any round in progress, and starts another.
func (f *Folder) Open(plan Plan, judge cut.Judge, observer Observer) {
	f.dropSum()
	f.plan = plan
	f.Continue(judge, observer)
}

// Continue goes on with the round, within the limits of the model that its plan now has.
func (f *Folder) Continue(judge cut.Judge, observer Observer) {
	f.judge, f.observer = judge, observer
	f.setLimits(LimitsFor(f.plan.Specs(), f.tabular))
}

// Begin starts the sum without waiting for a first update.
func (f *Folder) Begin() error { return f.begin(nil) }

// BeginOnce is Begin, unless an update has started the sum.
func (f *Folder) BeginOnce() error {
	if f.sum != nil {
		return nil
	}
	return f.Begin()
}

// Unmask gives a secure round the sum of its masks, or nil.
func (f *Folder) Unmask(masks []byte) {
	if form, isSecure := f.start.Form.(masking.Form); isSecure {
		form.Unmask(masks)
	}
}

func (f *Folder) begin(first *schemas.Update) error {
	start, err := f.plan.Start(first)
	if err != nil {
		return err
	}
	if explainer, explains := start.Form.(executor.Explainer); explains && f.Tracer != nil {
		explainer.Explain(f.Tracer.Explain)
	}
	sum, err := f.site.Begin(start)
	if err != nil {
		return err
	}
	_, tabular := start.Form.(executor.Tabular)
	f.value.decoder.SetTabular(tabular)
	f.value.runsAllowed = tabular && !start.RowByRow && f.Tracer == nil
	f.sum, f.start = sum, start
	return nil
}

// Finish gives the round's result, and frees what it used.
func (f *Folder) Finish() (executor.Result, error) {
	defer f.dropSum()
	return f.sum.Finish()
}

// FinishWindow is Finish for a window, which may have had no row of its own.
func (f *Folder) FinishWindow(w window.Window) (executor.Result, error) {
	if err := f.BeginOnce(); err != nil {
		return executor.Result{}, err
	}
	if form, isTold := f.start.Form.(window.Form); isTold {
		form.SetWindow(w)
	} else if w.Widen != nil {
		// Such a form would show the rows of a window that the privacy budget withholds.
		return executor.Result{}, errors.New("rounds.slide and privacy.period need the forms of package analytics")
	}
	return f.Finish()
}

// Close frees everything.
func (f *Folder) Close() {
	f.rereader.Close()
	f.dropSum()
}

func (f *Folder) dropSum() {
	if f.sum != nil {
		f.sum.Close()
	}
	f.sum, f.start, f.value.runsAllowed = nil, Start{}, false
	f.freeRetired()
}

// offer offers the judge a value's rows, from a position to before row end, or to
// the value's last if that comes first. It stops early if the round closes, and
// gives the first row that was not offered and the number that the value has.
// The record is not used if the value is chunked.
//
// A value that cannot be read gives its error: a *schemas.Rejection, feed.ErrGone
// or feed.ErrNoRoom.
func (f *Folder) offer(ctx context.Context, at ledger.Position, end int, record *sources.Record) (next, rows int, err error) {
	if at.Chunks == nil {
		rows, err = f.decode(at, record.Key, record.Value, record.Timestamp)
	} else {
		rows, err = f.decodeChunked(ctx, at)
	}
	if err != nil {
		return 0, 0, err
	}
	f.at, end = at, min(end, rows)
	for f.at.Row < end {
		f.verdict = f.judge.Judge(&f.at, end, &f.value)
		if f.verdict.Rows == 0 {
			break
		}
		settled, err := f.carryOut(&f.at, &f.verdict)
		if err == nil && rows > 1 {
			err = f.FlushIfLarge()
		}
		if err != nil {
			return 0, 0, err
		}
		f.at.Row += settled
	}
	if at.Chunks != nil && rows <= 1 {
		// No other round can need the value, and it may be large.
		f.rereader.Drop(at)
	}
	return f.at.Row, rows, nil
}

// carryOut gives the number of rows that a verdict has settled.
func (f *Folder) carryOut(at *ledger.Position, verdict *cut.Verdict) (settled int, err error) {
	err = verdict.Rejection
	if verdict.Fold {
		err = f.add(at, verdict)
	}
	switch {
	case err != nil && verdict.Rows > 1:
		// Offering the rows one by one finds the one at fault.
		f.value.noRunsBefore = at.Row + verdict.Rows
		return 0, nil
	case verdict.Repeated && isRejection(err):
		return 1, nil
	case err != nil:
		return 1, f.Reject(*at, verdict.Update.ClientID, verdict.Update.Round, err)
	default:
		return verdict.Rows, nil
	}
}

func isRejection(err error) bool {
	_, is := errors.AsType[*schemas.Rejection](err)
	return is
}

func (f *Folder) add(at *ledger.Position, verdict *cut.Verdict) (err error) {
	update, first := verdict.Update, f.sum == nil
	if verdict.Rows > 1 {
		update, err = f.value.run(at.Row, verdict.Rows)
	}
	if err == nil && first {
		err = f.begin(update)
	}
	if err != nil {
		return err
	}
	if err := f.sum.Add(at, update, verdict.Discount); err != nil {
		if first && f.start.Inferred {
			f.dropSum()
		}
		return f.nameSchemaSource(err)
	}
	f.judge.Count(at, verdict)
	if f.Tracer != nil {
		f.Tracer.Trace(*at, update.ClientID, nil)
	}
	f.observer.Counted(update)
	return nil
}

// nameSchemaSource helps to find a client that set a wrong schema for all the others.
func (f *Folder) nameSchemaSource(err error) error {
	rejection, _ := errors.AsType[*schemas.Rejection](err)
	if rejection == nil || rejection.Reason != schemas.ReasonSchema || f.start.SchemaFrom == "" {
		return err
	}
	return schemas.Reject(rejection.Reason, "%s (with no model.init, client %q set the schema)", rejection.Detail, f.start.SchemaFrom)
}

// Reject tells the observer of a *schemas.Rejection, and hands any other error back.
func (f *Folder) Reject(at ledger.Position, client []byte, round int64, err error) error {
	rejection, rejected := errors.AsType[*schemas.Rejection](err)
	if !rejected {
		return err
	}
	if f.Tracer != nil {
		f.Tracer.Trace(at, client, rejection)
	}
	return f.observer.Rejected(at, client, round, rejection)
}
