package direct

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/internal/format/chunk"
	"github.com/fedstreamer/streamer/internal/format/plan"
	"github.com/fedstreamer/streamer/pipeline/internal/cut"
	"github.com/fedstreamer/streamer/pipeline/internal/evaluation"
	"github.com/fedstreamer/streamer/pipeline/internal/feed"
	"github.com/fedstreamer/streamer/pipeline/internal/fold"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// cursorsEvery is how often the ledger learns of reports of which none counted.
const cursorsEvery = time.Minute

// evaluator takes reports through the cutter, the fold and the committer. Without an
// evaluation in the settings, it has no feed and its cutter never has one open.
type evaluator struct {
	sideFeed
	d       *Director
	rule    *evaluation.Rule
	cutter  *cut.Evaluations
	folder  *fold.Folder
	backlog backlog
	// held has the records of the reports that count, so that retention cannot take them from an open evaluation.
	held map[recordID]*sources.Record
	// noted is the cutter's count as of the ledger's newest progress, which was at savedAt.
	noted   int
	savedAt time.Time
	// unsaved is set if a record has been read since.
	unsaved bool
}

type recordID struct {
	partition sources.Partition
	offset    int64
}

func idOf(at ledger.Position) recordID { return recordID{at.Partition.Value(), at.Offset} }

func (e *evaluator) open(d *Director) (err error) {
	e.d, e.cutter = d, new(cut.Evaluations)
	settings := d.env.Devices.Evaluation
	if settings == nil {
		return nil
	}
	e.rule, e.held = evaluation.New(&d.env.Devices, privacy.Of(d.env.Rule)), map[recordID]*sources.Record{}
	e.cutter = cut.NewEvaluations(*settings, e.allow)
	if e.folder, err = evaluation.NewFolder(d.env, e.cutter, e, fold.Start{}); err != nil {
		return err
	}
	e.tick()
	saved := d.history.Roster.Reports
	e.sideFeed, err = openSideFeed(d.committer.Context(), d.env, d.env.Reports, func(bounds map[sources.Partition]sources.Bounds) []ledger.Cursor {
		if slices.ContainsFunc(saved.Cursors, func(cursor ledger.Cursor) bool { return cursor.Offset > bounds[cursor.Partition].End }) {
			// The topic has been made again.
			saved = ledger.Reports{}
		}
		return saved.Cursors
	})
	if err != nil {
		return err
	}
	return e.readAgain(saved.Held)
}

func (e *evaluator) close() {
	e.sideFeed.close()
	if e.folder != nil {
		e.folder.Close()
	}
}

// readAgain judges the reports that an earlier term held.
func (e *evaluator) readAgain(held []*ledger.Admitted) error {
	ctx := e.d.committer.Context()
	stored, free := evaluation.StoredOrCopied(ctx, e.d.env)
	defer free()
	for _, partition := range held {
		for at := range partition.All() {
			record, err := stored(at)
			if errors.Is(err, feed.ErrGone) {
				err = e.folder.Reject(at, nil, 0, schemas.Reject(schemas.ReasonExpired, "retention removed the report before its evaluation closed"))
			} else if err == nil {
				e.held[idOf(at)] = record
				err = e.folder.Row(ctx, at, record)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// Counted implements fold.Observer. The cutter has nothing folded before an evaluation closes.
func (*evaluator) Counted(*schemas.Update) {}

// Rejected implements fold.Observer.
func (e *evaluator) Rejected(at ledger.Position, client []byte, release int64, why *schemas.Rejection) error {
	e.d.selector.Rejected(plan.Evaluate, client, release, why)
	return e.d.committer.NoteRejection(at, client, release, why)
}

func (e *evaluator) allow(at *ledger.Position, client []byte, release int64) error {
	if err := e.d.selector.AllowReport(at, client, release); err != nil {
		return err
	}
	if settings := e.rule.Privacy(); settings != nil {
		return capOf(e.d.history.Server.Budget.Account.Open(*settings), settings).Allow(at, &schemas.Update{ClientID: client}, false)
	}
	return nil
}

func capOf(charge *privacy.Charge, settings *privacy.Settings) cut.Cap {
	return cut.Cap{Charge: charge, Limit: settings.MaxParticipations}
}

// chargeAfter is that of a release after the open round and some open evaluations, so its cap counts those too.
func (e *evaluator) chargeAfter(settings privacy.Settings, releases ...int64) *privacy.Charge {
	charge := e.d.committer.Round.Account().Open(settings)
	for _, release := range releases {
		for client := range e.cutter.Reports(release) {
			charge.Add([]byte(client))
		}
		charge = charge.Settle().Open(settings)
	}
	return charge
}

func (e *evaluator) tick() { e.cutter.Tick(e.d.now, e.d.history.Roster.Pending, e.d.history.Tip.Round) }

// step reads some reports, and closes an evaluation if one is ready.
func (e *evaluator) step() (busy bool, err error) {
	if e.feed == nil {
		return false, nil
	}
	e.tick()
	if busy, err = e.each(e.take); err != nil {
		return false, err
	}
	release, cause := e.ready()
	if cause == "" {
		return busy, nil
	}
	return true, e.conclude(release, cause)
}

func (e *evaluator) ready() (release int64, cause ledger.Cause) {
	return e.cutter.Ready(&cut.Circumstances{
		ReadUpTo: e.readUpTo(), AtEnd: e.feed.AtEnd(), Ended: e.d.Halted(), Timeout: e.d.env.Devices.Timeout(), Return: e.d.pacer.allReturn(),
		HasTasks: func(release int64) bool {
			return slices.ContainsFunc(e.d.history.Roster.Tasks, func(task ledger.Task) bool {
				return task.Kind == plan.Evaluate && task.Release == release && task.State == ledger.Out && !e.has([]byte(task.Client), release)
			})
		},
	})
}

func (e *evaluator) take(head *feed.Reader) error {
	record, at, before := head.Record(), head.Position(), e.cutter.Noted
	e.unsaved = true
	_, isChunk, _ := chunk.Find(record.Headers)
	switch {
	case record.Fault != nil:
		return e.folder.Reject(at, record.Key, 0, record.Fault)
	case isChunk || len(record.Value) > plan.MaxReport:
		return e.folder.Reject(at, record.Key, 0, schemas.Reject(schemas.ReasonTooLarge, "a report is one record of at most %d bytes", plan.MaxReport))
	}
	record = evaluation.Copy(record)
	if _, _, err := e.folder.Record(e.d.committer.Context(), at, record, false); err != nil {
		return err
	}
	if e.cutter.Noted > before {
		e.held[idOf(at)] = record
	}
	return e.folder.Flush()
}

// conclude commits an evaluation, unless it turns out to have too few reports after all.
func (e *evaluator) conclude(release int64, cause ledger.Cause) error {
	result := &ledger.Evaluated{Release: release, Cause: cause}
	entry := &ledger.Entry{Kind: ledger.Evaluation, Direction: ledger.Direction{Evaluated: result}}
	if cause == ledger.Abandoned {
		result.Why = "too few devices reported"
	} else if removed, err := e.removeCapped(release); removed || err != nil {
		return err
	} else if err := e.fold(entry); err != nil {
		return err
	}
	for _, task := range e.d.history.Roster.Tasks {
		if task.Kind == plan.Evaluate && task.Release == release && result.Cause != ledger.Abandoned && e.has([]byte(task.Client), release) {
			entry.Settled = append(entry.Settled, task.ID)
		}
	}
	others := slices.DeleteFunc(slices.Clone(e.d.history.Roster.Pending), func(other int64) bool { return other == release })
	entry.Reports = e.progress(others)
	e.log(result)
	e.d.haltedAsOf = -1
	err := e.d.commit(entry)
	e.tick()
	return err
}

// removeCapped takes out the reports of devices that have reached the cap since they came.
func (e *evaluator) removeCapped(release int64) (removed bool, err error) {
	settings := e.rule.Privacy()
	if settings == nil || settings.MaxParticipations == 0 {
		return false, nil
	}
	check, reports := capOf(e.chargeAfter(*settings), settings), e.cutter.Reports(release)
	for _, client := range slices.Sorted(maps.Keys(reports)) {
		if why := check.Allow(new(reports[client]), &schemas.Update{ClientID: []byte(client)}, false); why != nil {
			if err := e.folder.Reject(reports[client], []byte(client), release, why); err != nil {
				return false, err
			}
			e.cutter.Remove(client, release)
			removed = true
		}
	}
	return removed, nil
}

// fold fills in an entry's result, its cost and its verdict.
func (e *evaluator) fold(entry *ledger.Entry) error {
	d, result := e.d, entry.Evaluated
	if !e.charge(entry) {
		result.Cause, result.Why = ledger.Abandoned, "the privacy budget does not allow it"
		return nil
	}
	result.Admitted, result.Rule = e.cutter.Positions(result.Release), e.rule.Settings()
	held := func(at ledger.Position) (*sources.Record, error) { return e.held[idOf(at)], nil }
	outcome, err := e.rule.Fold(d.committer.Context(), d.env, d.history.Tip.Pipeline, result.Release, result.Admitted, held)
	if err != nil {
		return err
	}
	result.Metrics, result.Stats = outcome.Metrics, outcome.Stats
	if entry.Privacy != nil {
		result.Stats["epsilon"] = privacy.Cost(entry.Privacy.Spent).Epsilon(e.rule.Privacy().Delta)
	}
	d.judge(result, outcome.Scarce)
	d.warnIfStopIsUnmeasured(result.Metrics)
	return nil
}

// charge reports whether the budget allows an evaluation, and adds its cost to the entry.
func (e *evaluator) charge(entry *ledger.Entry) bool {
	settings := e.rule.Privacy()
	if settings == nil {
		return true
	}
	charge := e.d.history.Server.Budget.Account.Open(*settings)
	for client := range e.cutter.Reports(entry.Evaluated.Release) {
		charge.Add([]byte(client))
	}
	spent := charge.Settle().Spent()
	if !settings.Allows(spent) {
		return false
	}
	entry.Privacy, entry.Participants = &ledger.Privacy{Spent: ledger.Cost(spent), Secret: e.d.env.Secret.Fingerprint()}, charge.Devices()
	return true
}

func (e *evaluator) log(result *ledger.Evaluated) {
	logger := e.d.env.Logger.With("release", result.Release)
	switch {
	case result.Cause == ledger.Abandoned:
		logger.Warn("gave up an evaluation", "why", result.Why)
	case result.Verdict == ledger.Failed:
		logger.Warn("a release failed its evaluation, and is not promoted", "why", result.Why)
	case result.Verdict == ledger.Passed:
		metric := e.d.env.Devices.Promotion.Metric
		logger.Info("promoted a release", "metric", metric, "value", result.Metrics[metric])
	default:
		logger.Info("evaluated a release", "clients", result.Stats["clients"])
	}
}

// hasProgress reports whether the ledger should learn what has been read.
func (e *evaluator) hasProgress() bool {
	return e.cutter.Noted != e.noted || (e.unsaved && e.d.now.Sub(e.savedAt) >= cursorsEvery)
}

// takeProgress is nil unless hasProgress, or tasks are being given that could make a rejected report count.
func (e *evaluator) takeProgress(givesTasks bool) *ledger.Reports {
	if !e.hasProgress() && (!givesTasks || !e.unsaved) {
		return nil
	}
	return e.progress(e.d.history.Roster.Pending)
}

// progress also lets go of the records that none of the open evaluations holds.
func (e *evaluator) progress(open []int64) *ledger.Reports {
	e.noted, e.savedAt, e.unsaved = e.cutter.Noted, e.d.now, false
	held := map[recordID]*sources.Record{}
	for _, release := range open {
		for _, at := range e.cutter.Reports(release) {
			held[idOf(at)] = e.held[idOf(at)]
		}
	}
	e.held = held
	return &ledger.Reports{Cursors: e.feed.Cursors(), Held: e.cutter.Positions(open...)}
}

func (e *evaluator) readUpTo() time.Time {
	if e.feed == nil {
		return e.d.now
	}
	return e.backlog.readUpTo(e.d.now, e.feed.Offsets)
}

// isAtEnd reports whether a finite run has nothing left to evaluate with.
func (e *evaluator) isAtEnd() bool {
	if e.feed == nil {
		return true
	}
	_, cause := e.ready()
	return e.feed.AtEnd() && cause == ""
}

func (e *evaluator) counts() map[int64]int {
	counts := map[int64]int{}
	for _, release := range e.d.history.Roster.Pending {
		counts[release] = len(e.cutter.Reports(release))
	}
	return counts
}

func (e *evaluator) has(client []byte, release int64) bool { return e.cutter.Has(client, release) }

func (e *evaluator) wanting() []int64 {
	e.tick()
	return e.cutter.Wanting()
}

func (e *evaluator) deadline() time.Time { return e.cutter.Deadline() }
